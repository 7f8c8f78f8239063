"""One GPU, as the rest of hpcnn sees it. CuPy owns its arrays and its stream, and numba-cuda compiles for it."""

import functools
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
from numba import cuda

from hpcnn.errors import JobError

DeviceArray: TypeAlias = Any

# In a block. Each carries one walker at a time.
THREADS = 64

on_device = cuda.jit(device=True, forceinline=True)
_compiled = functools.cache(cuda.jit)


class Gpu:
    """All work must be issued inside `active`."""

    def __init__(self, index: int) -> None:
        import cupy

        self.cupy, self._device = cupy, cupy.cuda.Device(index)
        with self._device:
            cuda.select_device(index)
            self._stream = cupy.cuda.Stream(non_blocking=True)
            self._launch_stream = cuda.external_stream(self._stream.ptr)

    @contextmanager
    def active(self) -> Iterator[None]:
        try:
            with self._device, self._stream, warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*Grid size")  # the kernels that total a step are small by design
                yield
        except self.cupy.cuda.memory.OutOfMemoryError as error:
            raise JobError(f"The GPU ran out of memory ({error}). Use more GPUs or fewer walkers.") from error

    def free_bytes(self) -> int:
        self.cupy.get_default_memory_pool().free_all_blocks()
        return self._device.mem_info[0]

    def zeros(self, shape: Any, dtype: Any) -> DeviceArray:
        return self.cupy.zeros(shape, dtype)

    def upload(self, array: np.ndarray) -> DeviceArray:
        return self.cupy.asarray(array)

    def bind(
        self, function: Callable[..., None], grid: tuple[int, ...], threads: int, *arguments: Any
    ) -> Callable[[], None]:
        """A launch that can be repeated, or recorded, at little cost."""
        views = [
            cuda.as_cuda_array(one, sync=False) if isinstance(one, self.cupy.ndarray) else one for one in arguments
        ]
        return lambda: _compiled(function)[grid, threads, self._launch_stream](*views)

    def record(self, launches: list[Callable[[], None]]) -> Callable[[], None]:
        """A CUDA graph of the launches. Each must have run before, for nothing can be loaded while recording."""
        self._stream.begin_capture()
        try:
            for launch in launches:
                launch()
        finally:
            graph = self._stream.end_capture()
        return lambda: graph.launch(self._stream)
