"""Swish layers with their own back-propagation, into fixed buffers.

Autograd allocates every intermediate afresh, and on a CPU the page faults cost as much as the arithmetic.
"""

from itertools import pairwise

import torch


class Layers:
    """Each matrix has its biases as its last column. Values have a column for each point of the batch."""

    def __init__(self, sizes: list[int], batch: int, seed: int, device: str) -> None:
        generator = torch.Generator().manual_seed(seed)
        self.matrices = [
            (torch.randn(outputs, inputs + 1, generator=generator) / (inputs + 1) ** 0.5).to(device)
            for inputs, outputs in pairwise(sizes)
        ]
        for matrix in self.matrices:
            matrix.grad = torch.zeros_like(matrix)
        self._inputs = [torch.ones(size + 1, batch, device=device) for size in sizes[:-1]]
        self._sums = [torch.empty(size, batch, device=device) for size in sizes[1:]]

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        """(batch, features) to (batch,). The next call overwrites the result."""
        self._inputs[0][:-1] = inputs.T
        for depth, matrix in enumerate(self.matrices):
            if depth:
                torch.ops.aten.silu.out(self._sums[depth - 1], out=self._inputs[depth][:-1])
            torch.mm(matrix, self._inputs[depth], out=self._sums[depth])
        return self._sums[-1][0]

    def backward(self, slopes: torch.Tensor) -> None:
        """Fill the matrices' gradients, from the loss's derivative by each output of the last `forward`."""
        slopes = slopes[None]
        for depth in reversed(range(len(self.matrices))):
            matrix, inputs = self.matrices[depth], self._inputs[depth]
            torch.mm(slopes, inputs.T, out=matrix.grad)
            if depth:  # these inputs are no longer needed, so their buffer takes the slopes
                slopes = torch.mm(matrix[:, :-1].T, slopes, out=inputs[:-1])
                torch.ops.aten.silu_backward.grad_input(slopes, self._sums[depth - 1], grad_input=slopes)
