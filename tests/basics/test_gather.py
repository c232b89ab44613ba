import numpy as np
import pytest

from dumpscope.process.memory import AddressSpace


@pytest.mark.parametrize("byte_order", "<>")
def test_many_words_at_once_are_those_that_single_reads_give(byte_order):
    """Once other loops are compiled, one such reads them. The pieces are unaligned, and the last ends with the file."""
    pytest.importorskip("numba")
    data = np.random.default_rng(1).bytes(1000)
    memory = AddressSpace(data, [100, 700, 1500], [300, 7, 500], [3, 400, 500], byte_order=byte_order)
    addresses = np.r_[np.arange(-50, 2100), np.iinfo(np.int64).min, np.iinfo(np.int64).max]
    expected = [(memory.unpack("q", address) or [0])[0] for address in addresses.tolist()]
    assert memory.gather(addresses).tolist() == expected
    assert memory.gather(addresses.reshape(2, -1).T).T.ravel().tolist() == expected
