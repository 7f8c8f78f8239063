"""The SOAP optimiser of Vyas et al. (2024): Adam in the eigenbasis of each matrix's gradient covariances."""

from typing import Any

import torch

from hpcnn.surface.replay import Replayed

_MOMENTUM, _MEMORY, _REFRESH_STEPS = 0.95, 0.99, 40
_LARGEST_ON_HOST = 256  # LAPACK diagonalises matrices up to this size sooner than a GPU does


class Soap(torch.optim.Optimizer):
    """For parameters that are matrices. Their gradients and the state are only ever changed in place."""

    def __init__(self, parameters: list[torch.Tensor], lr: float) -> None:
        super().__init__(parameters, {"lr": lr})
        self._matrices, self._rate = parameters, parameters[0].new_zeros(())
        self._observe = Replayed(self._update_covariances, parameters[0].is_cuda)
        self._descend = Replayed(self._update_matrices, parameters[0].is_cuda)
        for matrix in parameters:
            state = self.state[matrix]
            state.update(step=torch.tensor(0), mean=torch.zeros_like(matrix), square=torch.zeros_like(matrix))
            for side, size in zip(("left", "right"), matrix.shape, strict=True):
                state[side], state[f"{side}_basis"] = matrix.new_zeros(size, size), torch.eye(size).to(matrix)

    def step(self, closure: None = None) -> None:  # type: ignore[override]
        self._observe()
        for state in self.state.values():
            step = int(state["step"].add_(1))
            if step % _REFRESH_STEPS == 0 or step <= 8:
                _refresh_bases(state)
        self._rate.fill_(self.param_groups[0]["lr"] * (1 - _MEMORY**step) ** 0.5 / (1 - _MOMENTUM**step))
        self._descend()

    def _update_covariances(self) -> None:
        for matrix in self._matrices:
            state, gradient = self.state[matrix], _gradient(matrix)
            state["left"].addmm_(gradient, gradient.T, beta=_MEMORY, alpha=1 - _MEMORY)
            state["right"].addmm_(gradient.T, gradient, beta=_MEMORY, alpha=1 - _MEMORY)

    def _update_matrices(self) -> None:
        for matrix in self._matrices:
            state = self.state[matrix]
            left, right = state["left_basis"], state["right_basis"]
            rotated = left.T @ _gradient(matrix) @ right
            state["mean"].lerp_(rotated, 1 - _MOMENTUM)
            state["square"].lerp_(rotated.square_(), 1 - _MEMORY)
            ratio = state["mean"] / state["square"].sqrt().add_(1e-15)
            matrix.addmm_(left @ ratio.mul_(self._rate), right.T, alpha=-1)


def _gradient(matrix: torch.Tensor) -> torch.Tensor:
    assert matrix.grad is not None
    return matrix.grad


def _refresh_bases(state: dict[str, Any]) -> None:
    """Move to the present eigenvectors, and carry both moments over to them."""
    turns = []
    for side in ("left", "right"):
        covariance = state[side].double()
        covariance = covariance.cpu() if len(covariance) <= _LARGEST_ON_HOST else covariance
        basis = torch.linalg.eigh(covariance).eigenvectors.to(state[side])
        turns.append(state[f"{side}_basis"].T @ basis)
        state[f"{side}_basis"].copy_(basis)
    state["mean"].copy_(turns[0].T @ state["mean"] @ turns[1])
    state["square"].copy_(turns[0].T.square() @ state["square"] @ turns[1].square())
