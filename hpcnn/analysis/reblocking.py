"""Error bars for correlated series, which come as (independent runs, samples)."""

from typing import NamedTuple

import numpy as np

_LADDER_RATIO = 2**0.5
_DRIFT_SIGMAS = 4.5


class Blocking(NamedTuple):
    length: int  # samples in a block
    inefficiency: float  # samples for each independent one


def choose_blocks(series: np.ndarray, least_inefficiency: float = 1.0) -> Blocking:
    """The shortest block with length^3 > 2 n inefficiency^2 (Lee et al., Phys. Rev. E 83, 066706).

    If the series is too short for any, the longest block that it allows.
    """
    runs, samples = series.shape
    longest = samples if runs > 1 else max(1, samples // 4)
    sums = _running_sums(series)
    uncorrelated = _variance_of_mean(sums, 1)
    length = 1
    while True:
        measured = _variance_of_mean(sums, length) / uncorrelated if uncorrelated else 1.0
        inefficiency = max(measured, least_inefficiency)
        if length == longest or length**3 > 2 * series.size * inefficiency**2:
            return Blocking(length, inefficiency)
        length = min(longest, int(length * _LADDER_RATIO) + 1)


def standard_error(series: np.ndarray, blocking: Blocking) -> float:
    """The error of the overall mean, scaled so that two of them cover the truth 95% of the time."""
    length, inefficiency = blocking
    variance = _variance_of_mean(_running_sums(series), length)
    if length < series.shape[1]:
        # Blocks miss the correlation across their edges; this is that share, for an exponential decay.
        variance /= 1 - min(0.5, (inefficiency - 1 / inefficiency) / (2 * length))
    # Student's t at two sigma, to first order.
    return float(np.sqrt(variance) * (1 + 1.25 / (series.size / length - 1)))


def drifting_samples(series: np.ndarray, least_inefficiency: float = 1.0) -> int:
    """The longest opening stretch that differs from the rest by more than chance, or 0.

    The noise is judged from the second half alone, which a transient has not inflated.
    """
    samples = series.shape[1]
    settled = series[:, samples // 2 :]
    if settled.shape[1] < 4 * least_inefficiency:
        return 0
    noise = standard_error(settled, choose_blocks(settled, least_inefficiency)) * np.sqrt(settled.shape[1])
    for head in (samples >> halvings for halvings in range(1, 9) if samples >> halvings):
        step = abs(series[:, :head].mean() - series[:, head:].mean())
        significant = step > _DRIFT_SIGMAS * noise * np.sqrt(1 / head + 1 / (samples - head))
        moves_the_mean = step * head / samples > 0.5 * noise / np.sqrt(samples)
        if significant and moves_the_mean:
            return head
    return 0


def _running_sums(series: np.ndarray) -> np.ndarray:
    sums = np.zeros((len(series), series.shape[1] + 1))
    np.cumsum(series - series.mean(), axis=1, out=sums[:, 1:])
    return sums


def _variance_of_mean(sums: np.ndarray, length: int) -> float:
    """From overlapping blocks. They share one mean, so runs that disagree raise the variance."""
    size = len(sums) * (sums.shape[1] - 1)
    # Blocks closer than a sixteenth of their length add nothing but work.
    stride = max(1, length // 16)
    block_sums = sums[:, length::stride] - sums[:, :-length:stride]
    return float(np.mean(block_sums**2) / (length * (size - length)))
