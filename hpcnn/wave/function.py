"""The wave function that DMC output files sample, and what can be asked of it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hpcnn.analysis.eckart import EckartFrame
from hpcnn.analysis.wavefunction import (
    Quantity,
    Series,
    Snapshot,
    evaluate,
    joint_projection,
    mean_and_width,
    moments,
)
from hpcnn.errors import InputError
from hpcnn.molecule import read_xyz
from hpcnn.units import CM1_PER_HARTREE, ELECTRON_MASSES_PER_AMU
from hpcnn.wave import export, results
from hpcnn.wave.naming import Atoms, Coordinate
from hpcnn.wave.quantities import Property, broken_bonds, resolve
from hpcnn.wave.runs import Reading, cautions, molecule_of, pooled_snapshots, read_runs

_REARRANGED = 0.01  # of the probability


class WaveFunction:
    """Psi squared, from the snapshots of one DMC file, or of several independent runs of one molecule.

    `reference` is an XYZ file whose structure sets the bonds and the Eckart frame, in place of the minimum.
    """

    def __init__(self, *paths: str | Path, reference: str | Path | None = None) -> None:
        self._runs = read_runs(paths)
        self.molecule, self.notes = molecule_of(self._runs[0]), cautions(self._runs)
        self._has_reference = bool(reference or self._runs[0].header)
        if reference:
            given = read_xyz(Path(reference))
            if given.elements != self.molecule.elements:
                wanted = " ".join(self.molecule.elements)
                raise InputError(f"{reference} must list the atoms {wanted}, in that order, as {paths[0]} does.")
            self.molecule = replace(self.molecule, geometry=given.geometry)

    def snapshots(self) -> Iterator[Snapshot]:
        return pooled_snapshots(self._runs)

    def coordinate(self, name: str) -> Coordinate:
        """The function behind a name such as "O-H"."""
        return Atoms(self.molecule).coordinate(name)

    def align(self, x: ArrayLike) -> np.ndarray:
        """(n, atoms, 3) in bohr, in the Eckart frame: x, y and z are the reference's axes a, b and c."""
        walkers = np.asarray(x, dtype=np.float64)
        if walkers.shape[1:] != self.molecule.geometry.shape:
            raise InputError(f"Walkers must have the shape (n, {len(self.molecule.symbols)}, 3), not {walkers.shape}.")
        return self._frame.align(walkers)

    def average(self, *quantities: str | Quantity, each: bool = False, eckart: bool = False) -> results.Averages:
        """Means and widths, by default of every kind of distance and bonded angle. `each` keeps equivalents apart."""
        wanted = self._resolve(quantities or Atoms(self.molecule).usual_names(), eckart)
        if not wanted:
            raise InputError("One atom has no distances or angles. Name a function of your own, as file.py:function.")
        # Mirror images are equally likely, and 179 degrees is next to -179, so a signed mean would say nothing.
        unsigned = [isinstance(one, Coordinate) and one.kind == "dihedral" for one in wanted]

        def values(x: np.ndarray) -> np.ndarray:
            found = [evaluate(one, x) for one in wanted]
            return np.hstack([abs(one) if fold else one for one, fold in zip(found, unsigned, strict=True)])

        reading = Reading(self._runs)
        series = Series(reading, lambda snapshot: moments(snapshot, values))
        at_reference, averages, start = self._at_reference(values), [], 0
        for one, fold in zip(wanted, unsigned, strict=True):
            for name, members in [(name, [name]) for name in one.members] if each else [(one.name, one.members)]:
                own = slice(start, start := start + len(members))
                mean, width = mean_and_width(series, series.values[:, 0, own], series.values[:, 1, own])
                averages.append(
                    results.Average(
                        name=f"|{name}|" if fold else name,
                        unit=one.unit,
                        members=tuple(members),
                        value=mean.value,
                        error=mean.error,
                        width=width.value,
                        width_error=width.error,
                        at_reference=None if at_reference is None else float(at_reference[own].mean()),
                    )
                )
        return results.Averages(averages=tuple(averages), **self._common(reading, wanted, eckart))

    def project(
        self, *quantities: str | Quantity, bins: Any = 40, limits: ArrayLike | None = None, eckart: bool = False
    ) -> results.Distribution:
        """The distribution of one quantity, or the map of two.

        `bins` is a number, or one for each axis. `limits` is (low, high), or one such pair for each axis.
        """
        if len(quantities) not in (1, 2):
            raise InputError(f"A projection needs one quantity or two, such as O-H, and there are {len(quantities)}.")
        wanted, reading = self._resolve(quantities, eckart), Reading(self._runs)
        first, last = wanted[0], wanted[-1]
        pairs = None
        if len(wanted) == 2 and isinstance(first, Coordinate) and isinstance(last, Coordinate):
            pairs = first.pairing(last)
        edges, density, error, outside = joint_projection(reading, wanted, _bins(wanted, bins, limits), pairs)
        axes = tuple(
            results.Axis(name=one.name, unit=one.unit, members=tuple(one.members), edges=along.tolist())
            for one, along in zip(wanted, edges, strict=True)
        )
        common = self._common(reading, wanted, eckart)
        return results.Distribution(
            axes=axes, density=density.tolist(), error=error.tolist(), outside=outside, **common
        )

    def rotational_constants(self) -> results.RotationalConstants:
        """Averaged over the vibrations, in the Eckart frame."""
        frame, reading = self._frame, Reading(self._runs)

        def values(x: np.ndarray) -> np.ndarray:
            x = frame.align(x)
            constants = np.hstack([frame.effective_constants(x), frame.rigid_constants(x)]) * CM1_PER_HARTREE
            return np.column_stack([frame.is_rearranged(x), constants])

        series = Series(reading, lambda snapshot: moments(snapshot, values)[0])
        rearranged, *found = map(series.estimate, series.values.T)
        common, count = self._common(reading, [], eckart=False), len(frame.axes)
        if is_floppy := rearranged.value > _REARRANGED:
            common["notes"] += (f"{_floppy(rearranged.value)} The effective constants assume that it does.",)
        constants = tuple(
            results.Constant(
                axis=axis,
                reference_cm1=float(frame.equilibrium_constants()[n] * CM1_PER_HARTREE),
                effective_cm1=None if is_floppy else found[n].value,
                effective_error_cm1=None if is_floppy else found[n].error,
                rigid_cm1=found[count + n].value,
                rigid_error_cm1=found[count + n].error,
            )
            for n, axis in enumerate(frame.axes)
        )
        return results.RotationalConstants(constants=constants, rearranged_share=rearranged.value, **common)

    def write_xyz(
        self,
        path: str | Path,
        *,
        count: int | None = 1000,
        resample: bool = False,
        eckart: bool = False,
        overwrite: bool = False,
    ) -> int:
        """`count` walkers, or all if it is None, with their weights. `resample` draws walkers of equal weight."""
        place = self._frame.align if eckart else np.asarray
        return export.write_walkers(
            Path(path), self.molecule.symbols, self.snapshots, place, count, resample, overwrite
        )

    @cached_property
    def _frame(self) -> EckartFrame:
        if len(self.molecule.symbols) < 2:
            raise InputError("One atom has no Eckart frame and no rotational constants.")
        if not self._has_reference:
            raise InputError(
                "An Eckart frame needs a reference structure, and PyVibDMC does not store one. Give an XYZ file of "
                f"the minimum, with the atoms {' '.join(self.molecule.elements)}, as --reference."
            )
        return EckartFrame(self.molecule.geometry, self.molecule.masses_amu * ELECTRON_MASSES_PER_AMU)

    def _resolve(self, quantities: Sequence[str | Quantity], eckart: bool) -> list[Coordinate | Property]:
        return [resolve(one, self.molecule, self._frame.align if eckart else np.asarray) for one in quantities]

    def _at_reference(self, values: Quantity) -> np.ndarray | None:
        try:
            with np.errstate(all="ignore"):
                return values(self.molecule.geometry[None])[0] if self._has_reference else None
        except InputError:  # a user's function may be singular there, and nowhere else
            return None

    def _common(self, reading: Reading, wanted: list[Coordinate | Property], eckart: bool) -> dict[str, Any]:
        notes = self.notes + reading.cautions() + broken_bonds(wanted, self.molecule, reading.last)
        if eckart:
            share = moments(reading.last, lambda x: self._frame.is_rearranged(self._frame.align(x)))[0, 0]
            notes += [_floppy(share)] * bool(share > _REARRANGED)
        atoms, potential = self.molecule.symbols, self._runs[0].result.potential
        return {"atoms": atoms, "potential": potential, "snapshots": len(reading.ancestors), "notes": tuple(notes)}


def _floppy(share: float) -> str:
    return (
        f"In {share:.0%} of the probability an atom is nearer to another's place than to its own, so one structure's "
        "Eckart frame does not fit this molecule."
    )


def _bins(wanted: list[Coordinate | Property], bins: Any, limits: ArrayLike | None) -> list[Any]:
    """For each axis, its edges or the number of bins to spread over the values."""
    counts = np.ravel(bins)
    if (
        counts.dtype.kind not in "iu"
        or len(counts) not in (1, len(wanted))
        or not 0 < counts.min() <= counts.max() <= 1e5
    ):
        raise InputError(f"bins must be a whole number from 1 to 100,000, or one for each axis, not {bins!r}.")
    ends: list[Any] = [
        (-180, 180) if isinstance(one, Coordinate) and one.kind == "dihedral" else None for one in wanted
    ]
    if limits is not None:
        flat = np.ravel(limits).astype(float)
        if len(flat) != 2 * len(wanted) or not np.isfinite(flat).all() or (flat[::2] >= flat[1::2]).any():
            raise InputError(f"The limits must be a low and a high number for each axis, not {limits!r}.")
        ends = flat.reshape(-1, 2).tolist()
    axes = zip(ends, np.broadcast_to(counts, len(wanted)).tolist(), strict=True)
    return [count if pair is None else np.linspace(pair[0], pair[1], count + 1) for pair, count in axes]
