"""Sums and differences of DMC energies with their errors: isotope shifts, dissociation energies and the like."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import combinations
from numbers import Real
from pathlib import Path
from typing import NamedTuple

import msgspec

from hpcnn.dmc.result import with_error
from hpcnn.errors import InputError
from hpcnn.results import Result, columns
from hpcnn.units import CM1_PER_HARTREE, ENERGY_UNITS_PER_HARTREE
from hpcnn.wave.runs import Run

# The built-in surfaces that serve several molecules: the scale that each is on, and what to add to it in cm-1.
# MB-pol's monomer is the Partridge-Schwenke surface plus a constant.
_MBPOL_MONOMER_CM1 = 0.44739574026257
_SCALES = {
    "ps-h2o": ("MB-pol", _MBPOL_MONOMER_CM1),
    "nn-ps-h2o": ("MB-pol", _MBPOL_MONOMER_CM1),
    "nn-mbpol-dimer": ("MB-pol", 0.0),
    "qtip4pf": ("q-TIP4P/F", 0.0),
}


class Term(msgspec.Struct, frozen=True, kw_only=True):
    coefficient: float
    file: str
    atoms: tuple[str, ...]
    potential: str
    zpe_cm1: float
    zpe_error_cm1: float
    minimum_cm1: float  # the potential's minimum on the common scale
    converged: bool


class Difference(Result, frozen=True, kw_only=True):
    kind: str
    value_cm1: float
    error_cm1: float
    zpe_part_cm1: float
    minima_part_cm1: float
    time_step_bias_cm1: float | None  # estimated, and not removed; None if a run has no estimate
    converged: bool
    independent: bool
    terms: tuple[Term, ...]

    def rows(self) -> dict[str, str]:
        rows = {
            "From the minima": f"{self.minima_part_cm1:.2f} cm-1",
            "From the ZPEs": f"{with_error(self.zpe_part_cm1, self.error_cm1)} cm-1",
        }
        if self.time_step_bias_cm1:
            rows["Time-step bias"] = f"{self.time_step_bias_cm1:+.2f} cm-1 (estimated, not removed)"
        per_cm1 = ENERGY_UNITS_PER_HARTREE["kj/mol"] / CM1_PER_HARTREE
        molar = with_error(self.value_cm1 * per_cm1, self.error_cm1 * per_cm1)
        value = f"{with_error(self.value_cm1, self.error_cm1)} cm-1, or {molar} kJ/mol"
        return rows | {self.kind.capitalize(): value + ("" if self.converged else "  NOT CONVERGED")}

    def details(self) -> list[str]:
        table = [
            (
                f"{one.coefficient:+g}",
                one.file,
                f"{' '.join(one.atoms)} on {one.potential}",
                with_error(one.zpe_cm1, one.zpe_error_cm1),
                f"{one.minimum_cm1:.2f}",
            )
            for one in self.terms
        ]
        return ["", *columns([("", "File", "Molecule", "ZPE, cm-1", "Minimum, cm-1"), *table], text=(1, 2))]


class _Part(NamedTuple):
    coefficient: float
    run: Run


def difference(*terms: tuple[float, str | Path], common_zero: bool = False, zpe_only: bool = False) -> Difference:
    """The sum of coefficient x energy over the terms, as in `difference((2, "h2o.h5"), (-1, "dimer.h5"))`.

    An energy is the potential's minimum plus the zero-point energy, or with `zpe_only` the second alone.
    `common_zero` vouches that different potentials measure their energies from the same point.
    """
    if common_zero and zpe_only:
        raise InputError("Give --common-zero or --zpe-only, not both: zero-point energies need no common zero.")
    parts = _read(terms)
    kind = _kind(parts)
    if not (common_zero or zpe_only):
        _check_zeros(parts)
    listed = tuple(
        Term(
            coefficient=coefficient,
            file=str(run.path),
            atoms=run.result.atoms,
            potential=run.result.potential,
            zpe_cm1=run.result.zpe_cm1,
            zpe_error_cm1=run.result.zpe_error_cm1,
            minimum_cm1=0.0 if zpe_only else _minimum_cm1(run, parts),
            converged=run.result.converged,
        )
        for coefficient, run in parts
    )
    # However runs with one seed are correlated, the error of their sum is at most the sum of their errors.
    groups = _grouped(parts, lambda run: run.randomness)
    error = math.hypot(*(sum(abs(c) * run.result.zpe_error_cm1 for c, run in group) for group in groups))
    zpe = math.fsum(one.coefficient * one.zpe_cm1 for one in listed)
    minima = math.fsum(one.coefficient * one.minimum_cm1 for one in listed)
    biases = [(c, run.header.result.remaining_bias_cm1 if run.header else None) for c, run in parts]
    known = [c * bias for c, bias in biases if bias is not None]
    bias = sum(known) if len(known) == len(parts) else None
    return Difference(
        kind="difference in ZPE" if zpe_only else kind,
        value_cm1=zpe + minima,
        error_cm1=error,
        zpe_part_cm1=zpe,
        minima_part_cm1=minima,
        time_step_bias_cm1=bias,
        converged=all(one.converged for one in listed),
        independent=len(groups) == len(parts),
        terms=listed,
        notes=tuple(_notes(parts, groups, abs(bias or 0) > error)),
    )


def _read(terms: Iterable[tuple[float, str | Path]]) -> list[_Part]:
    """A file that is named twice becomes one term, since its errors add up in full."""
    parts: dict[Path, _Part] = {}
    for term in terms:
        if not (isinstance(term, tuple | list) and len(term) == 2 and isinstance(term[0], Real)):
            raise InputError(f'A term is a coefficient and a file, as in (2, "h2o.h5"), not {term!r}.')
        coefficient, run = float(term[0]), Run.read(term[1])
        if not run.result.complete:
            raise InputError(f"The job in {run.path} has failed or is unfinished, so it has no energy to compare.")
        if run.result.zpe_cm1 is None or run.result.zpe_error_cm1 is None:
            raise InputError(f"{run.path} has no zero-point energy with an error bar; hpcnn show says why.")
        earlier = parts.get(key := run.path.resolve())
        parts[key] = _Part(coefficient + (earlier.coefficient if earlier else 0), run)
    for coefficient, run in parts.values():
        if not coefficient or not math.isfinite(coefficient):
            raise InputError(
                f"{run.path} has a coefficient of {coefficient:g} in all. It cannot be set against itself."
            )
    if len(parts) < 2:
        raise InputError("A difference needs at least two different files.")
    return list(parts.values())


def _kind(parts: list[_Part]) -> str:
    """Either all the atoms balance, or molecules are compared with their own isotopologues."""
    if surplus := _surplus(parts, lambda run: run.elements):
        raise InputError(
            f"The atoms do not balance: {surplus} is left over. Give coefficients, as in 2 monomer.h5 - dimer.h5."
        )
    like_with_like = not any(_surplus(group, lambda run: run.elements) for group in _grouped(parts, _formula))
    if not (surplus := _surplus(parts, _isotopes)):
        is_dissociation = sum(c < 0 for c, _ in parts) == 1 and sum(c for c, _ in parts) > 0
        return "D0" if is_dissociation else "difference"
    if not like_with_like:
        raise InputError(f"The isotopes do not balance: {surplus} is left over. Use runs with the same masses.")
    return "isotope shift"


def _check_zeros(parts: list[_Part]) -> None:
    """An unknown zero cancels only if the atoms balance among the runs that share it."""
    groups = _grouped(parts, _scale)
    remedy = "If they do measure from one zero, add --common-zero. --zpe-only leaves the minima out."
    if unbalanced := [group[0].run for group in groups if _surplus(group, lambda run: run.elements)]:
        names = " and ".join(f"{run.path} ({run.result.potential})" for run in unbalanced)
        raise InputError(f"Nothing relates the zeros of the potentials in {names}. {remedy}")
    for (_, first), (_, second) in (pair for group in groups for pair in combinations(group, 2)):
        if first.result.potential not in _SCALES and first.differs_in_surface(second):
            raise InputError(f"The potentials in {first.path} and {second.path} have one name, but differ. {remedy}")


def _scale(run: Run) -> Hashable:
    """A user's surface is taken to be one and the same only for one molecule: names such as model.h5 recur."""
    if not run.header:
        return run.path
    return (
        _SCALES[run.result.potential][0] if run.result.potential in _SCALES else (run.result.potential, _formula(run))
    )


def _minimum_cm1(run: Run, parts: list[_Part]) -> float:
    if not run.header:
        return 0.0  # PyVibDMC's energy includes it
    # Compared only with other monomers, the built-in one keeps its published zero.
    in_a_cluster = len({_formula(other) for _, other in parts}) > 1
    shift = _SCALES.get(run.result.potential, ("", 0.0))[1] * in_a_cluster
    return run.header.system.zero_hartree * CM1_PER_HARTREE + shift


def _notes(parts: list[_Part], groups: list[list[_Part]], is_biased: bool) -> Iterator[str]:
    for _, run in parts:
        if not run.result.converged:
            yield f"{run.path} is not converged; hpcnn show says why."
        if not run.header:
            yield f"{run.path} is from PyVibDMC: its energy is above the potential's zero, with its biases left in."
    for group in groups:
        if len(group) > 1:
            yield (
                f"{' and '.join(str(run.path) for _, run in group)} drew the same random numbers, so their errors "
                "were added in full, not in quadrature. Give each run its own dmc.seed."
            )
    if is_biased:
        yield "The time-step bias exceeds the error bar. Lower dmc.time_step."


def _formula(run: Run) -> tuple[str, ...]:
    return tuple(sorted(run.elements))


def _isotopes(run: Run) -> list[str]:
    """Tables of masses differ in their later digits."""
    return [f"{element}({mass:.3f})" for element, mass in zip(run.elements, run.masses_amu, strict=True)]


def _grouped(parts: list[_Part], key: Callable[[Run], Hashable]) -> list[list[_Part]]:
    groups = defaultdict(list)
    for part in parts:
        groups[key(part.run)].append(part)
    return list(groups.values())


def _surplus(parts: list[_Part], atoms: Callable[[Run], Iterable[str]]) -> str:
    """Empty if the atoms balance."""
    totals: dict[str, float] = defaultdict(float)
    for coefficient, run in parts:
        for atom, count in Counter(atoms(run)).items():
            totals[atom] += coefficient * count
    return ", ".join(f"{total:+g} {atom}" for atom, total in totals.items() if abs(total) > 1e-9)
