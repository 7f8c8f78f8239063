"""Error bars for correlated series, which come as (independent runs, samples)."""

from typing import NamedTuple

import numpy as np

_LADDER_RATIO = 2**0.5
_DRIFT_SIGMAS = 4.5


class Blocking(NamedTuple):
    length: int  # samples in a block
    inefficiency: float  # samples for each independent one


class Variance(NamedTuple):
    value: float
    degrees_of_freedom: float

    @property
    def error(self) -> float:
        """Widened by Student's t, to first order, so that two errors cover the truth 95% of the time."""
        return self.value**0.5 * (1 + 1.25 / self.degrees_of_freedom)


def choose_blocks(series: np.ndarray, least_inefficiency: float = 1.0) -> Blocking:
    """The shortest block with length^3 > 2 n inefficiency^2 (Lee et al., Phys. Rev. E 83, 066706).

    If the series is too short for any, the longest block that it allows.
    """
    runs, samples = series.shape
    longest = samples if runs > 1 else max(1, samples // 4)
    sums = _running_sums(series)
    uncorrelated = _block_variance(sums, 1)
    length = 1
    while True:
        measured = _block_variance(sums, length) / uncorrelated if uncorrelated else 1.0
        inefficiency = max(measured, least_inefficiency)
        if length == longest or length**3 > 2 * series.size * inefficiency**2:
            return Blocking(length, inefficiency)
        length = min(longest, int(length * _LADDER_RATIO) + 1)


def variance_of_mean(series: np.ndarray, blocking: Blocking) -> Variance:
    length, inefficiency = blocking
    variance = _block_variance(_running_sums(series), length)
    freedom = series.size / length - 1
    if length < series.shape[1]:
        # Blocks miss the correlation across their edges; this is that share, for an exponential decay.
        variance /= 1 - min(0.5, (inefficiency - 1 / inefficiency) / (2 * length))
        # Overlap adds up to half as many degrees of freedom again (Meketon and Schmeiser, 1984).
        freedom *= 1 + 0.5 * (1 - 1 / length) * (1 - length / series.shape[1])
    return Variance(variance, freedom)


def block_variances(series: np.ndarray, lengths: np.ndarray) -> list[float]:
    """The variance of the mean if blocks of each length were independent."""
    sums = _running_sums(series)
    return [_block_variance(sums, length) for length in lengths.tolist()]


def drifting_samples(series: np.ndarray, least_inefficiency: float = 1.0) -> int:
    """The longest opening stretch that differs from the rest by more than chance, or 0.

    The noise is judged from the second half alone, which a transient has not inflated.
    """
    samples = series.shape[1]
    settled = series[:, samples // 2 :]
    if settled.shape[1] < 4 * least_inefficiency:
        return 0
    noise = variance_of_mean(settled, choose_blocks(settled, least_inefficiency)).error * np.sqrt(settled.shape[1])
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


def _block_variance(sums: np.ndarray, length: int) -> float:
    """From overlapping blocks. They share one mean, so runs that disagree raise the variance."""
    size = len(sums) * (sums.shape[1] - 1)
    # Blocks closer than a sixteenth of their length add nothing but work.
    stride = max(1, length // 16)
    block_sums = sums[:, length::stride] - sums[:, :-length:stride]
    return float(np.mean(block_sums**2) / (length * (size - length)))
