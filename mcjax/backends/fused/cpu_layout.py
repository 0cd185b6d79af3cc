"""Copying arrays into the layouts that a CPU kernel works on, and back."""

from dataclasses import dataclass

import numpy as np

_CACHE_LINE = 64


def aligned_bytes(count: int) -> np.ndarray:
    """Fresh memory that begins with a cache line, so that no vector straddles two needlessly."""
    room = np.empty(count + _CACHE_LINE, np.uint8)
    start = -room.ctypes.data % _CACHE_LINE
    return room[start : start + count]


def padded(array: np.ndarray, runs: int) -> np.ndarray:
    """Spare lanes repeat the last run, so they meet no value that it does not."""
    if len(array) == runs:
        return array
    return array.take(np.arange(runs), axis=0, mode="clip")


@dataclass(frozen=True)
class RunsFirst:
    """The layout of an array that stays in memory. It is the caller's, so one copy is enough.

    Attributes:
        stride_bytes: From the start of one run's part to that of the next.
    """

    stride_bytes: int

    def copy_in(self, array: np.ndarray, runs: int) -> np.ndarray:
        room = aligned_bytes(runs * self.stride_bytes)
        copy = self._in_use(room, runs, array)
        copy[: len(array)] = array
        copy[len(array) :] = array[-1]
        return room

    def copy_out(self, advanced: np.ndarray, like: np.ndarray) -> np.ndarray:
        return self._in_use(advanced, len(like), like)

    def _in_use(self, room: np.ndarray, runs: int, like: np.ndarray) -> np.ndarray:
        """A view of the first runs' elements, without the gaps between them."""
        rows = room[: runs * self.stride_bytes].reshape(runs, self.stride_bytes)
        return rows[:, : like[0].nbytes].view(like.dtype).reshape(runs, *like.shape[1:], copy=False)


@dataclass(frozen=True)
class RunsLast:
    """The layout (scalars, runs), from which a vector of runs is one load.

    Attributes:
        scalar_bytes: Where that is twice an array's item size, pairs of words are joined.
    """

    scalar_bytes: int

    def copy_in(self, array: np.ndarray, runs: int) -> np.ndarray:
        rows = padded(array, runs).reshape(runs, array.size // len(array))
        if array.itemsize != self.scalar_bytes:
            rows = np.ascontiguousarray(rows).view(f"u{self.scalar_bytes}")
        return np.array(rows.T, order="C")

    def copy_out(self, advanced: np.ndarray, like: np.ndarray) -> np.ndarray:
        rows = advanced.T[: len(like)]
        if rows.dtype != like.dtype:
            rows = np.ascontiguousarray(rows).view(like.dtype)
        return rows.reshape(like.shape)
