"""What the threads of a block do together. A block is one warp, so they need no barriers to speak of."""

from typing import Any

from numba import cuda

THREADS = 32
_ALL = 2**THREADS - 1

on_device = cuda.jit(device=True, forceinline=True)


@on_device
def scan(value: Any) -> tuple[Any, Any]:
    """The sums of an integer over the threads before this one, and over all of them."""
    thread, running = cuda.threadIdx.x, value
    for distance in (1, 2, 4, 8, 16):
        earlier = cuda.shfl_up_sync(_ALL, running, distance)
        running += earlier if thread >= distance else 0
    return running - value, cuda.shfl_sync(_ALL, running, THREADS - 1)


@on_device
def total(value: Any) -> Any:
    for distance in (1, 2, 4, 8, 16):
        value += cuda.shfl_xor_sync(_ALL, value, distance)
    return value
