"""The error of the mean of a few snapshots, which may be correlated."""

import numpy as np

from hpcnn.analysis.reblocking import Variance, choose_blocks, variance_of_mean


def standard_error(series: np.ndarray) -> float:
    """For (independent runs, samples), with at least eight samples in all.

    Reblocking finds slow correlations under fast noise, but ten samples leave it no room for long blocks.
    An exponential decay fitted to neighbouring samples has the opposite merits, so the larger error is taken.
    """
    if not np.ptp(series):
        return 0.0
    return max(variance_of_mean(series, choose_blocks(series)).error, _autoregressive_variance(series).error)


def _autoregressive_variance(series: np.ndarray) -> Variance:
    offsets, size = series - series.mean(), series.size
    variance = float(np.mean(offsets**2))
    measured = float(np.sum(offsets[:, 1:] * offsets[:, :-1])) / (size * variance)
    # Subtracting the mean lowers the correlation by about (1 + 3 rho) / n, and each run lacks one pair.
    memory = min(max((size * measured + 1) / max(size - 3 - len(series), size / 2), 0), 0.999)
    # Without these bounds, chance alone would widen some errors from ten independent samples sixfold.
    inefficiency = min((1 + memory) / (1 - memory), size / 3, series.shape[1])
    return Variance(variance * inefficiency / (size - inefficiency), max(size / inefficiency - 1, 4))
