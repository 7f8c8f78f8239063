"""A training step is a hundred tiny kernels. A GPU runs them in a fraction of the time that PyTorch takes to ask."""

import gc
from collections.abc import Callable

import torch


class Replayed:
    """Work that always reads and writes the same tensors. On a GPU, calls after the first replay a CUDA graph."""

    def __init__(self, work: Callable[[], None], on_gpu: bool) -> None:
        self._work, self._on_gpu = work, on_gpu
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self) -> None:
        if self._graph:
            self._graph.replay()
            return
        self._work()
        if self._on_gpu:
            gc.collect()  # an earlier fit's graphs must not be destroyed during the recording
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph, stream=torch.cuda.Stream()):  # which records without running
                self._work()
