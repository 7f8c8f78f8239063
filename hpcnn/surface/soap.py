"""The SOAP optimiser of Vyas et al. (2024): Adam in the eigenbasis of each matrix's gradient covariances."""

from collections.abc import Iterable
from typing import Any

import torch

_MOMENTUM, _MEMORY, _REFRESH_STEPS = 0.95, 0.99, 40


class Soap(torch.optim.Optimizer):
    """For parameters that are matrices."""

    def __init__(self, parameters: Iterable[torch.Tensor], lr: float) -> None:
        super().__init__(parameters, {"lr": lr})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for matrix in group["params"]:
                matrix.sub_(_direction(matrix.grad, self.state[matrix]), alpha=group["lr"])


def _direction(gradient: torch.Tensor, state: dict[str, Any]) -> torch.Tensor:
    if not state:
        state.update(step=torch.zeros((), dtype=torch.int64), mean=torch.zeros_like(gradient))
        state["square"] = torch.zeros_like(gradient)
        for side, size in zip(("left", "right"), gradient.shape, strict=True):
            state[side] = gradient.new_zeros(size, size)
    state["step"] += 1
    step = int(state["step"])
    state["left"].addmm_(gradient, gradient.T, beta=_MEMORY, alpha=1 - _MEMORY)
    state["right"].addmm_(gradient.T, gradient, beta=_MEMORY, alpha=1 - _MEMORY)
    if step % _REFRESH_STEPS == 0 or step <= 8:
        _refresh_bases(state)
    left, right = state["left_basis"], state["right_basis"]
    rotated = left.T @ gradient @ right
    state["mean"].lerp_(rotated, 1 - _MOMENTUM)
    state["square"].lerp_(rotated.square_(), 1 - _MEMORY)
    ratio = state["mean"] / state["square"].sqrt().add_(1e-15)
    return left @ ratio.mul_((1 - _MEMORY**step) ** 0.5 / (1 - _MOMENTUM**step)) @ right.T


def _refresh_bases(state: dict[str, Any]) -> None:
    """Move to the present eigenvectors, and carry both moments over to them."""
    turns = []
    for side in ("left", "right"):
        basis = torch.linalg.eigh(state[side].double()).eigenvectors.to(state[side].dtype).contiguous()
        turns.append(state.get(f"{side}_basis", basis).T @ basis)
        state[f"{side}_basis"] = basis
    state["mean"] = turns[0].T @ state["mean"] @ turns[1]
    state["square"] = turns[0].T.square() @ state["square"] @ turns[1].square()
