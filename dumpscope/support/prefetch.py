"""Lets a hot loop ask for memory some steps before it reads it, so that its cache misses overlap."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from dumpscope.support.compiled import HotLoop
from dumpscope.support.ranges import Array

AHEAD = 16  # steps: enough to hide a miss, and about as many misses as a core can wait for at once
NEXT_PAGE = 512  # words: the processor reads ahead by itself, but only as far as the end of a page


class _Prefetch(HotLoop):
    """numba has no such function, so the compiled form is LLVM's `llvm.prefetch`, written out."""

    @cached_property
    def _compiled(self) -> Callable[..., Any]:
        from llvmlite import ir
        from numba import extending, types

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
            index = context.cast(builder, arguments[1], signature.args[1], types.intp)
            address = builder.bitcast(builder.gep(data, [index]), ir.IntType(8).as_pointer())
            for_reading, into_every_cache, as_data = (ir.IntType(32)(flag) for flag in (0, 3, 1))
            operands = [address, for_reading, into_every_cache, as_data]
            shape = ir.FunctionType(ir.VoidType(), [each.type for each in operands])
            builder.call(builder.module.declare_intrinsic("llvm.prefetch", [address.type], shape), operands)
            return context.get_dummy_value()

        compiled: Callable[..., Any] = extending.intrinsic(lambda _, array, index: (types.void(array, index), emit))
        return compiled


@_Prefetch
def prefetch(array: Array, index: int) -> None:
    """Only a hint: it changes nothing, and an index out of bounds is harmless."""
