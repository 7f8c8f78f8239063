"""The instructions of hpcnn.kernels.ptx and the warp's exchanges, for Numba's simulator, from the PTX manual."""

import threading

import numpy as np

_BARRIER, _POSTED = threading.Barrier(32, timeout=20), [None] * 32


def exchange(value):
    """This thread's number, and every thread's value."""
    lane = threading.current_thread().threadIdx.x
    _POSTED[lane] = value
    _BARRIER.wait()
    values = list(_POSTED)
    _BARRIER.wait()
    return lane, values


def shuffle(source):
    def method(self, mask, value, operand):
        lane, values = exchange(value)
        return values[source(lane, operand)]

    return method


WARP = {
    "syncwarp": lambda self: _BARRIER.wait(),
    "shfl_sync": shuffle(lambda lane, other: other),
    "shfl_up_sync": shuffle(lambda lane, distance: lane - distance if lane >= distance else lane),
    "shfl_xor_sync": shuffle(lambda lane, bits: lane ^ bits),
}


def constant(table):
    return lambda start: table[start:]


def unroll_loops():
    pass


def rolled(count):
    return count


def load_four(array, at):
    assert at % 4 == 0
    return tuple(array[at + n] for n in range(4))


def store_four(array, at, elements):
    assert at % 4 == 0
    array[at : at + 4] = elements


def over_one_plus_exp2(x):
    return np.float32(x / (1 + np.exp2(min(float(x), 200))))


def split(first, second):
    pair = np.array([first, second], np.float32)
    high = pair.astype(np.float16)
    return high.view(np.float32)[0], (pair - high).astype(np.float16).view(np.float32)[0]


def multiply_tiles(left, right, sums):
    lane, words = exchange((*left, *right))
    halves = np.array(words, np.float32).view(np.float16).astype(float).reshape(8, 4, 6, 2)
    a, b = np.empty((16, 16)), np.empty((16, 8))
    for word in range(4):
        a[word % 2 * 8 :][:8, word // 2 * 8 :][:, :8] = halves[:, :, word].reshape(8, 8)
    for word in range(2):
        b[word * 8 :][:8] = halves[:, :, 4 + word].reshape(8, 8).T
    product = a @ b
    return tuple(np.float32(sums[n] + product[lane // 4 + n // 2 * 8, lane % 4 * 2 + n % 2]) for n in range(4))
