"""Two ways to catch compiled code outside its buffers: fenced memory, and checked indices."""

import contextlib
import ctypes
import mmap
from unittest import mock

import numpy as np

from bwcro_jax.compiler.codegen.memory import Buffer
from bwcro_jax.compiler.ir import UINT32

_JUNK = 0xA5


def fenced(array, at_end=True):
    """A copy that touches a page which cannot be read or written. A stray access is a crash."""
    page = mmap.PAGESIZE
    room = array.nbytes + -array.nbytes % page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    memory[:] = _JUNK
    for fence in (memory[:page], memory[-page:]):
        address = ctypes.c_void_p(fence.ctypes.data)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), 0) == 0
    start = page + (room - array.nbytes if at_end else 0)
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def junk(size):
    return np.full(size, _JUNK, np.uint8)


@contextlib.contextmanager
def checking_indices():
    """Code that is compiled and run inside tests each axis of each index, in idle lanes too.

    That finds what a fence cannot: a step from one buffer into the next, or along the stack.
    """
    strayed, unchecked = np.zeros(1, np.uint8), Buffer._offset
    flag = f"store volatile i8 1, ptr inttoptr (i64 {strayed.ctypes.data} to ptr)"

    def offset(buffer, index):
        for position, size in zip(index, buffer.shape, strict=True):
            if isinstance(position, int):
                assert 0 <= position < size, "an index is out of range"
                continue
            with buffer.asm.when(position.bits_as(UINT32) >= size, rarely=True):
                buffer.asm.lines.append(flag)
        return unchecked(buffer, index)

    with mock.patch.object(Buffer, "_offset", offset):
        yield
    assert not strayed[0], "an index is out of range"
