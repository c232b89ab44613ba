"""Compiles a loop to an object file, and runs such a file without numba, whose start-up would take half a second.

The call follows `CPUCallConv` in numba/core/callconv.py, and an array `ArrayModel` in numba/core/datamodel/models.py:

    status = loop(&results, &exception, each word of each argument...)
    array:   | 0 | 0 | length | item size | data | length | stride |
"""

import ctypes
import operator
from collections.abc import Callable, Hashable
from functools import cache, partial
from typing import Any, get_args

import numpy as np

_RETURNED, _RETURNED_NONE = 0, -2  # any other status is an exception
# From numpy's ndarraytypes.h. `array.ctypes.data` gives the same address, but would be most of a call's cost.
_DATA_FIELD, _CONTIGUOUS_ALIGNED_WRITEABLE = object.__basicsize__, 0x501
_word_at = ctypes.c_ssize_t.from_address


def flattened(value: Any, words: list[int]) -> Hashable:
    """Adds the words that pass a value, and gives all that numba's choice of its type depends on."""
    if isinstance(value, np.ndarray):
        (length,), (stride,), data = value.shape, value.strides, _word_at(id(value) + _DATA_FIELD).value
        words += 0, 0, length, value.itemsize, data, length, stride
        return value.dtype, value.flags.num & _CONTIGUOUS_ALIGNED_WRITEABLE
    if isinstance(value, tuple):
        return getattr(value, "_fields", ()), *[flattened(part, words) for part in value]
    words.append(int(value) if isinstance(value, np.bool_) else operator.index(value))
    return "integer"


def compile_loop(
    name: str, function: Callable[..., Any], arguments: tuple[Any, ...], returned: Any, is_tight: bool
) -> bytes:
    """An object file for this processor, and for arguments of the types that these have. It exports only `name`."""
    import numba
    from llvmlite import binding

    def type_of(value: Any) -> Any:
        if isinstance(value, tuple):
            return numba.types.BaseTuple.from_types([type_of(part) for part in value], type(value))
        if not isinstance(value, np.ndarray):
            return numba.int64
        return _unwrapped_array()(numba.typeof(value)) if is_tight else numba.typeof(value)

    several = numba.types.UniTuple(numba.int64, len(get_args(returned)))
    result = numba.void if returned is type(None) else several if len(several) else numba.int64
    signature = result(*map(type_of, arguments))
    # These leave out all that would call into Python or numba. With `_nrt`, each call between loops would also count
    # references to every array that it passes, atomically: https://github.com/numba/numba/issues/2350
    loop = numba.njit(signature, _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)(function)
    module = binding.parse_assembly(loop.inspect_llvm(signature.args))
    # A function that the engine cannot find would end the process.
    if needed := [each.name for each in module.functions if each.is_declaration and not each.name.startswith("llvm.")]:
        raise TypeError(f"{function.__name__} is no hot loop: it calls {', '.join(needed)}")
    module.get_function(loop.overloads[signature.args].fndesc.mangled_name).name = name
    for each in (*module.functions, *module.global_variables):
        if not each.is_declaration and each.name != name:
            each.linkage = "internal"
    code: bytes = _target_machine().emit_object(module)
    return code


@cache
def _unwrapped_array() -> Any:
    """A numba type of array that takes every index as unsigned, and so has no test for a negative one."""
    from numba import extending, types

    class Unwrapped(types.Array):
        def __init__(self, plain: Any) -> None:
            self.plain = plain
            super().__init__(plain.dtype, 1, plain.layout, not plain.mutable, f"unwrapped {plain}", plain.aligned)

    def unsigned(operation: Callable[..., Any], context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (array_type, index_type, *value_type), (array, index, *value) = signature.args, arguments
        index = context.cast(builder, index, index_type, types.intp)
        plain = context.get_function(operation, signature.return_type(array_type.plain, types.uintp, *value_type))
        return plain(builder, (array, index, *value))

    extending.register_model(Unwrapped)(extending.models.ArrayModel)
    extending.lower_builtin(operator.getitem, Unwrapped, types.Integer)(partial(unsigned, operator.getitem))
    extending.lower_builtin(operator.setitem, Unwrapped, types.Integer, types.Any)(partial(unsigned, operator.setitem))
    return Unwrapped


class Loaded:
    """ctypes lets go of the interpreter's lock during each call."""

    def __init__(self, name: str, code: bytes, word_count: int, returned: Any) -> None:
        from llvmlite import binding

        _engine().add_object_file(binding.ObjectFileRef.from_data(code))
        _engine().finalize_object()
        prototype = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, *[ctypes.c_int64] * word_count)
        self._function, self._returned = prototype(_engine().get_function_address(name)), returned
        self._several = len(get_args(returned))

    def __call__(self, words: list[int]) -> Any:
        results, exception = (ctypes.c_int64 * max(self._several, 1))(), ctypes.c_void_p()
        if self._function(results, ctypes.byref(exception), *words) not in (_RETURNED, _RETURNED_NONE):
            raise ArithmeticError("a compiled loop divided by zero, or failed a check of its bounds")
        if self._returned is type(None):
            return None
        return tuple(results) if self._several else self._returned(results[0])


@cache
def target() -> tuple[str, str, str, str]:
    """What machine code is made for: LLVM's names for the system, the processor and its features, and its loader."""
    from llvmlite import __version__, binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    try:
        features = binding.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on every system
        features = ""
    return binding.get_process_triple(), binding.get_host_cpu_name(), features, __version__


@cache
def _engine() -> Any:
    """It owns the code of all loops. Starting one takes longer than loading a loop into it."""
    from llvmlite import binding

    return binding.create_mcjit_compiler(binding.parse_assembly(""), _target_machine())


def _target_machine() -> Any:
    """With the settings of `JITCPUCodegen` in numba/core/codegen.py. An engine takes over the one that it is given."""
    from llvmlite import binding

    triple, model, features, _ = target()
    relocation = "static" if triple.startswith("x86") else "default"
    return binding.Target.from_triple(triple).create_target_machine(model, features, opt=3, reloc=relocation, jit=True)
