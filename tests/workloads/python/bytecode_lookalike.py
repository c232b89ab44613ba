#!/usr/bin/env python3
"""A function's bytecode ends in a buffer's address, as it can by chance where it covers part of an old pointer."""

import ctypes

import truth

BUFFER_BYTES = 30_000_000

libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p


def never_called():
    return print(1, 2, 3, 4, 5, 6, 7, 8)


def make_handle():
    """It leads to the buffer through a second block, and so by a weaker path than a word in an object would."""
    buffer, handle = libc.malloc(BUFFER_BYTES), libc.malloc(64)
    ctypes.memset(buffer, 1, BUFFER_BYTES)
    ctypes.c_void_p.from_address(handle).value = buffer
    code = never_called.__code__
    last_word = (id(code) + type(code).__basicsize__ + len(code.co_code) - 8) & ~7
    ctypes.c_void_p.from_address(last_word).value = buffer
    return ctypes.c_void_p(handle)


HANDLE = make_handle()
truth.stop("bytecode_lookalike", [], buffer_bytes=BUFFER_BYTES)
