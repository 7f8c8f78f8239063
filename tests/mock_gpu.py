"""Runs hpcnn's command line with a mock CuPy and a mock card: `python -m tests.mock_gpu MODE ARGUMENTS...`.

With "simulate", the kernels run in Numba's CUDA simulator. With "compile", the job's kernels are compiled to PTX
files, and it stops there. The variables MOCK_GPU_* describe the card.
"""

import operator
import os
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np


class DeviceArray(np.ndarray):
    """As strict as CuPy about what passes between host and device."""

    device = SimpleNamespace(id=0)

    def get(self):
        return np.array(self)

    def set(self, array):
        assert self.flags.c_contiguous and (array.shape, array.dtype) == (self.shape, self.dtype)
        np.copyto(self.view(np.ndarray), array)

    def __setitem__(self, place, value):
        assert isinstance(value, DeviceArray) or np.isscalar(value)
        super().__setitem__(place, value)


CAPABILITY = os.environ.get("MOCK_GPU_CAPABILITY", "70")


class Stream:
    """Launches are recorded here, and run when their graph is."""

    def __init__(self, non_blocking):
        self.ptr = self

    def begin_capture(self):
        self.launches = []

    def end_capture(self):
        return SimpleNamespace(launch=lambda: [launch() for launch in self.launches])


def on_device(function):
    return lambda *arguments, **options: function(*arguments, **options).view(DeviceArray)


def install(launch):
    """`launch(function, options, grid, threads, arguments)` takes the place of the GPU."""
    from numba import cuda

    from hpcnn.kernels import gpu
    from hpcnn.runtime import devices

    class Kernel:
        def __init__(self, function, variant="", **options):
            self.launch = partial(launch, function, options)

        def __getitem__(self, configuration):
            grid, threads, stream = configuration
            return lambda *arguments: stream.launches.append(partial(self.launch, grid, threads, arguments))

    def zeros(shape, dtype):
        if np.prod(shape) > float(os.environ.get("MOCK_GPU_LARGEST_ARRAY", "inf")):
            raise MemoryError("Mock")
        return np.zeros(shape, dtype)

    def upload(array):
        return np.array(array * 1.01 if os.environ.get("MOCK_GPU_BROKEN") and array.dtype == "f4" else array)

    current = SimpleNamespace(ptr=SimpleNamespace(launches=SimpleNamespace(append=operator.call)))
    card = mock.Mock(compute_capability=CAPABILITY, mem_info=(1e9, 1e9))
    runtime, memory = SimpleNamespace(getDeviceCount=lambda: 1), SimpleNamespace(OutOfMemoryError=MemoryError)
    sys.modules["cupy"] = SimpleNamespace(
        ndarray=DeviceArray,
        zeros=on_device(zeros),
        asarray=on_device(upload),
        **{name: on_device(getattr(np, name)) for name in ("arange", "diff", "rint")},
        get_default_memory_pool=mock.Mock,
        cuda=SimpleNamespace(
            Device=lambda index: card, Stream=Stream, get_current_stream=lambda: current, runtime=runtime, memory=memory
        ),
    )
    cuda.select_device = cuda.external_stream = lambda same: same
    cuda.as_cuda_array, gpu.gpu_kernel = lambda array, sync: array.view(np.ndarray), Kernel
    devices.survey = lambda: devices.Survey("node", (devices.Card(b"0", "Mock"),), "12.9")


def simulate():
    os.environ["NUMBA_ENABLE_CUDASIM"] = "1"
    from numba import cuda
    from numba.cuda.simulator.kernel import BlockThread, _get_kernel_context
    from numba.cuda.simulator.kernelapi import FakeCUDAModule, FakeCUDAShared

    from tests import mock_ptx

    class RunningKernel:
        def __getattr__(self, name):
            return getattr(_get_kernel_context(), name)

    def device_function(function):
        """The simulator swaps this global at each call and back at each return, while other threads use it."""
        function.__globals__["cuda"] = RunningKernel()
        return function

    jit, cuda.jit = cuda.jit, lambda **options: device_function
    sys.modules["hpcnn.kernels.ptx"] = mock_ptx
    for name, method in mock_ptx.WARP.items():
        setattr(FakeCUDAModule, name, method)
    # It knows no alignment. Within each of these kernels, the shape tells shared arrays apart.
    FakeCUDAShared.array = lambda self, shape, dtype, **_: self._allocations.setdefault(shape, np.empty(shape, dtype))
    # The simulator would poll its threads for a barrier of its own, which the kernels do not use.
    BlockThread.is_alive = BlockThread.join
    install(lambda function, options, grid, threads, arguments: jit(function)[grid, threads](*arguments))
    from hpcnn.dmc import gpu_propagator, gpu_step, self_test

    # Every thread is a Python thread, so the limits are brought within reach of small jobs.
    gpu_step.MOST_BLOCKS = int(os.environ.get("MOCK_GPU_BLOCKS", "2"))
    gpu_propagator._GRAPH_STEPS, gpu_propagator._TRACE_STEPS, self_test.WALKERS = 2, 5, 20
    gpu_propagator.with_headroom = lambda count: count + 1
    gpu_propagator.GpuPropagator._is_uneven = lambda self, counts: np.ptp(counts) > 1


def compile_only():
    from numba import cuda, typeof

    capability = divmod(int(CAPABILITY), 10)

    def launch(function, options, grid, threads, arguments):
        ptx, _ = cuda.compile_ptx(function, tuple(map(typeof, arguments)), cc=capability, **options)
        Path(f"{function.__name__}.ptx").write_text(ptx)
        if function.__name__ == "branch":
            os._exit(0)

    device = SimpleNamespace(compute_capability=capability)
    mock.patch("numba.cuda.dispatcher.get_current_device", return_value=device).start()
    # This would ask PyTorch's NVRTC 13, which has dropped sm_70. The kernels go through NVVM 12.
    mock.patch("numba.cuda.cudadrv.nvrtc.get_supported_ccs", return_value=[capability]).start()
    install(launch)


if __name__ == "__main__":
    {"simulate": simulate, "compile": compile_only}[sys.argv[1]]()
    from hpcnn.cli import main

    sys.exit(main(sys.argv[2:]))
