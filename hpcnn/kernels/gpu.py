"""One GPU, as the rest of hpcnn sees it. CuPy owns its arrays and streams, and numba-cuda compiles for it."""

import warnings
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numba_cuda
import numpy as np
from numba import cuda

from hpcnn.errors import JobError
from hpcnn.kernels.compiler import cached

type DeviceArray = Any

# numba-cuda 0.30 looks this name up when it first compiles, and NumPy 2.5 has dropped it.
vars(np).setdefault("row_stack", np.vstack)


class Launch(NamedTuple):
    kernel: Any
    grid: tuple[int, ...]
    threads: int
    arguments: tuple[Any, ...]


def gpu_kernel(function: Callable[..., None], variant: str = "", **options: Any) -> Any:
    """As `compiler.kernel`, for the GPU."""
    # Link-time optimisation has nothing to link here, and would compile twice.
    return cached(
        partial(cuda.jit, lto=False, **options), cuda.config, function, f"{variant} {options} {numba_cuda.__version__}"
    )


class Gpu:
    """Becomes the current device. All work goes to CuPy's current stream, as does that of a user's potential."""

    def __init__(self, index: int) -> None:
        import cupy

        self.cupy, self._device = cupy, cupy.cuda.Device(index)
        self._device.use()
        cuda.select_device(index)
        self.capability = divmod(int(self._device.compute_capability), 10)

    def free_bytes(self) -> int:
        self.cupy.get_default_memory_pool().free_all_blocks()
        return self._device.mem_info[0]

    def zeros(self, shape: Any, dtype: Any) -> DeviceArray:
        try:
            return self.cupy.zeros(shape, dtype)
        except self.cupy.cuda.memory.OutOfMemoryError as error:
            raise JobError(f"The GPU ran out of memory. Use more GPUs or fewer walkers. ({error})") from error

    def upload(self, array: np.ndarray) -> DeviceArray:
        return self.cupy.asarray(array)

    def launch(self, launch: Launch, stream: Any = None) -> None:
        arguments = (
            cuda.as_cuda_array(one, sync=False) if isinstance(one, self.cupy.ndarray) else one
            for one in launch.arguments
        )
        target = cuda.external_stream((stream or self.cupy.cuda.get_current_stream()).ptr)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*Grid size")  # the kernels that total a step are small by design
            launch.kernel[launch.grid, launch.threads, target](*arguments)

    def record(self, launches: Iterable[Launch]) -> Callable[[], None]:
        """A CUDA graph, which starts far sooner than numba-cuda's launches. The caller keeps the arrays alive."""
        stream = self.cupy.cuda.Stream(non_blocking=True)
        stream.begin_capture()
        try:
            for launch in launches:
                self.launch(launch, stream)
        finally:
            graph = stream.end_capture()
        return graph.launch
