"""What is settled before and between a job's steps: the guide, a pilot's measurements, and the time steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import numpy as np

from hpcnn.dmc.guide import Guide


class Stage(NamedTuple):
    """Steps up to `stop` at one time step. Those up to `settled` are left out of averages."""

    settled: int
    stop: int
    time_step: float


class Pilot(msgspec.Struct, frozen=True):
    """What a short run showed, in atomic units."""

    energy: float
    error: float
    noise: float  # the variance of the mean energy, times walkers, times imaginary time
    correlation_time: float
    spread: float  # of the local energy, if there is a guide
    rejected_share: float


class Standing(msgspec.Struct, frozen=True):
    time_step: float  # the unit of all that the job chooses
    rounds: int = 0
    seconds: float = 0.0
    finished: bool = False
    guided: bool = True
    note: str = ""
    unguided: Pilot | None = None
    latest: Pilot | None = None


@dataclass(frozen=True)
class Preparation:
    """The state after a round of short runs. A job with neither a guide nor a target has none."""

    standing: Standing
    walkers: np.ndarray  # (n, atoms, 3), equally weighted, in the order of the geometry file
    guide: Guide | None = None

    @property
    def pilot(self) -> Pilot:
        assert self.standing.latest
        return self.standing.latest


def counted_steps(stages: Sequence[Stage]) -> dict[float, np.ndarray]:
    """For each time step, longest first, the indices of the traces that count."""
    return {
        time_step: np.concatenate([np.arange(one.settled, one.stop) for one in stages if one.time_step == time_step])
        for time_step in sorted({one.time_step for one in stages if one.settled < one.stop}, reverse=True)
    }
