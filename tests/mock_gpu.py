"""Runs hpcnn's command line with a mock CuPy and a mock card: `python -m tests.mock_gpu MODE ARGUMENTS...`.

With "simulate", the kernels run in Numba's CUDA simulator. With "compile", the job's kernels are compiled to PTX
files, and it stops there.
"""

import os
import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np


class DeviceArray(np.ndarray):
    """As strict as CuPy about what passes between host and device."""

    def get(self):
        return np.array(self)

    def set(self, array):
        assert self.flags.c_contiguous and (array.shape, array.dtype) == (self.shape, self.dtype)
        np.copyto(self.view(np.ndarray), array)

    def __setitem__(self, place, value):
        assert isinstance(value, DeviceArray) or np.isscalar(value)
        super().__setitem__(place, value)


class Context(nullcontext):
    """Stands for a device and for a stream."""

    ptr, mem_info, recording = 0, (float(os.environ.get("MOCK_GPU_BYTES", "1e9")), 0), None

    def __init__(self, *_, **__):
        super().__init__()

    def begin_capture(self):
        Context.recording = []

    def end_capture(self):
        launches, Context.recording = Context.recording, None
        return SimpleNamespace(launch=lambda stream: [launch() for launch in launches])


def install(launch):
    """`launch(function, grid, threads, arguments)` takes the place of the GPU."""
    from numba import cuda

    from hpcnn.kernels import gpu
    from hpcnn.runtime import devices

    class Kernel:
        def __init__(self, function):
            self.function = function

        def __getitem__(self, configuration):
            def call(*arguments):
                def run():
                    launch(self.function, *configuration[:2], arguments)

                run() if Context.recording is None else Context.recording.append(run)

            return call

    runtime, memory = SimpleNamespace(getDeviceCount=lambda: 1), SimpleNamespace(OutOfMemoryError=MemoryError)
    sys.modules["cupy"] = SimpleNamespace(
        ndarray=DeviceArray,
        zeros=lambda shape, dtype: np.zeros(shape, dtype).view(DeviceArray),
        asarray=lambda array: np.array(array).view(DeviceArray),
        asnumpy=np.array,
        get_default_memory_pool=mock.Mock,
        cuda=SimpleNamespace(Device=Context, Stream=Context, runtime=runtime, memory=memory),
    )
    cuda.select_device = cuda.external_stream = lambda _: None
    cuda.as_cuda_array, gpu._compiled = lambda array, sync: array.view(np.ndarray), Kernel
    devices.survey = lambda: devices.Survey("node", (devices.Card(b"0", "Mock"),), "12.9")


def simulate():
    os.environ["NUMBA_ENABLE_CUDASIM"] = "1"
    from numba import cuda

    from hpcnn.kernels import gpu

    # Every thread is a Python thread, so blocks and tests are small.
    gpu.THREADS = int(os.environ.get("MOCK_GPU_THREADS", "8"))
    sys.setswitchinterval(1e-4)
    from hpcnn.dmc import gpu_propagator, self_test

    gpu_propagator._MOST_BLOCKS, gpu_propagator._GRAPH_STEPS, gpu_propagator._TRACE_STEPS = 3, 2, 5
    gpu_propagator.with_headroom = lambda count: count + 1
    self_test.WALKERS = 10
    if os.environ.get("MOCK_GPU_BROKEN"):
        gpu_propagator.Gpu.upload = lambda self, array: (array * (1.01 if array.dtype == "f4" else 1)).view(DeviceArray)
    install(lambda function, grid, threads, arguments: cuda.jit(function)[grid, threads](*arguments))


def compile_only():
    from numba import cuda, typeof

    def launch(function, grid, threads, arguments):
        ptx, _ = cuda.compile_ptx(function, tuple(map(typeof, arguments)), cc=(7, 0))
        if not Path(f"{function.__name__}.ptx").write_text(ptx) or function.__name__ == "branch":
            os._exit(0)

    device = SimpleNamespace(compute_capability=(7, 0))
    mock.patch("numba.cuda.dispatcher.get_current_device", return_value=device).start()
    install(launch)


if __name__ == "__main__":
    {"simulate": simulate, "compile": compile_only}[sys.argv[1]]()
    from hpcnn.cli import main

    sys.exit(main(sys.argv[2:]))
