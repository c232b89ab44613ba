import numpy as np
import pytest

from dumpscope.process.memory import AddressSpace
from dumpscope.support import compiled


@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize(("dtype", "layout"), [(None, "q"), (np.uint32, "I"), (np.int16, "h"), (np.uint64, "q")])
def test_values_read_at_once_are_those_that_single_reads_give(byte_order, dtype, layout):
    """Many, a few and one are each read in their own way. The pieces are unaligned, and the last ends with the file."""
    pytest.importorskip("numba")
    data = np.random.default_rng(1).bytes(1000)
    memory = AddressSpace(data, [100, 700, 1500], [300, 7, 500], [3, 400, 500], byte_order=byte_order)
    addresses = np.r_[np.arange(-50, 2100), np.iinfo(np.int64).min, np.iinfo(np.int64).max]
    expected = [(memory.unpack(layout, address) or [0])[0] for address in addresses.tolist()]
    assert compiled.compiles(compiled.ALWAYS)
    assert memory.gather(addresses, dtype).tolist() == expected
    assert memory.gather(addresses.reshape(2, -1).T, dtype).T.ravel().tolist() == expected
    for size in (1, 8):
        assert np.concatenate([memory.gather(few, dtype) for few in addresses.reshape(-1, size)]).tolist() == expected
