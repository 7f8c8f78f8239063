"""What follows from a step's sums over all walkers: the reference energy, resampling, or a runaway.

The CPU calls these from Python, and the GPU from a kernel with one thread for each run.
"""

from hpcnn.dmc.physics import FIXED_ONE
from hpcnn.kernels.compiler import physics
from hpcnn.kernels.philox import Stream, philox

# A step's sums over one shard, or over all of them. OUTSIDE is the weight beyond a network's
# training region, and FAULTS is positive if a walker is not sound. A guided step adds up the weight whose
# move was REJECTED, and that whose move STRAYED from the starting structure.
COUNT, WEIGHT, EXCESS, SQUARES, OUTSIDE, FAULTS, REJECTED, STRAYED = range(8)
TALLY_SIZE = 8

_ALPHA = 0.5  # the feedback of Eq. 4, times the time step
_RESAMPLE_BELOW = 0.8  # effective sample size, as a share of the walkers
# Feedback never lets a healthy population change by this factor, give or take this many walkers.
_RUNAWAY, _SLACK = 4, 16
_COMB_BLOCK = 2**32 - 1  # a Philox block that no atom uses


@physics
def most_walkers(target: int) -> int:
    return _RUNAWAY * (target + _SLACK)


@physics
def is_healthy(size: float, weight: int, target: int) -> bool:
    return weight > 0 and max(0.0, target / _RUNAWAY - _SLACK) < size < most_walkers(target)


@physics
def next_energies(
    reference: float, weight: int, excess: int, size: float, target: int, time_step: float
) -> tuple[float, float]:
    """The reference energy, by Eq. 4 of DiRisio et al., and the mean potential or local energy."""
    mean_potential = reference + excess / weight / time_step
    return mean_potential - _ALPHA / time_step * (size - target) / target, mean_potential


@physics
def needs_comb(weight: int, squares: int, target: int) -> bool:
    return float(weight) * float(weight) < _RESAMPLE_BELOW * target * float(squares) * FIXED_ONE


@physics
def comb_chance(stream: Stream) -> int:
    """32 random bits that place the comb."""
    return philox(0, _COMB_BLOCK, stream)[0]
