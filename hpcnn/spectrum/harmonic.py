"""Harmonic frequencies and normal modes, more exact than those that DMC needs for its estimates."""

import msgspec
import numpy as np

from hpcnn.analysis.harmonic import Energies, frequencies, hessian, vibrations
from hpcnn.draft import Source
from hpcnn.errors import InputError
from hpcnn.results import MoleculeResult, columns
from hpcnn.spectrum.request import load_surface, read_input
from hpcnn.units import ANGSTROM_PER_BOHR, CM1_PER_HARTREE, ELECTRON_MASSES_PER_AMU

_NEWTON_STEPS, _GRADIENT_STEP, _LONGEST_MOVE = 4, 0.01, 0.1  # the last two in bohr
_ATOMS_SHOWN, _LEAST_SHARE_SHOWN = 4, 0.05
_LINEAR_BOHR = 0.02
_ROUGH_CM1 = 5.0

Rows = tuple[tuple[float, ...], ...]


class Mode(msgspec.Struct, frozen=True, kw_only=True):
    frequency_cm1: float
    error_cm1: float  # its change with the step of the finite differences
    reduced_mass_amu: float
    displacements: Rows  # (atoms, 3), Cartesian, of unit length in all
    shares: tuple[float, ...]  # each atom's part of the kinetic energy


class HarmonicResult(MoleculeResult, frozen=True, kw_only=True):
    masses_amu: tuple[float, ...]
    minimum_angstrom: Rows
    zpe_cm1: float
    zpe_error_cm1: float
    modes: tuple[Mode, ...]  # rising

    def rows(self) -> dict[str, str]:
        return super().rows() | {"Harmonic ZPE": f"{self.zpe_cm1:.2f} cm-1"}

    def details(self) -> list[str]:
        table = [
            (
                str(n),
                f"{one.frequency_cm1:.2f}",
                f"{one.error_cm1:.2f}",
                f"{one.reduced_mass_amu:.4f}",
                self._moving(one),
            )
            for n, one in enumerate(self.modes, 1)
        ]
        return ["", *columns([("Mode", "cm-1", "Error", "Mass, amu", "Kinetic energy"), *table], text=(0, 4))]

    def _moving(self, mode: Mode) -> str:
        largest = np.argsort(-np.round(mode.shares, 2), kind="stable")[:_ATOMS_SHOWN]
        shown = [atom for atom in largest if mode.shares[atom] >= min(_LEAST_SHARE_SHOWN, mode.shares[largest[0]])]
        return ", ".join(f"{self.atoms[atom]}({atom + 1}) {mode.shares[atom]:.0%}" for atom in shown)


def harmonic(source: Source) -> HarmonicResult:
    """The normal modes at the minimum nearest to the geometry in a TOML file, or in a dictionary of the same tables."""
    potential, system, energies = load_surface(read_input(source), source)
    masses_amu = system.molecule.masses_amu
    masses = masses_amu * ELECTRON_MASSES_PER_AMU
    minimum = _polish(energies, system.minimum, system.force_constants, masses)
    short, middle, long = (_hessian(energies, minimum, scale) for scale in (1, 2**0.5, 2))
    # Richardson's extrapolation to a step of zero, from two pairs of steps.
    force_constants, check = (4 * short - long) / 3, 2 * middle - long
    found, directions = frequencies(force_constants, masses), _directions(force_constants, masses)
    inertias = np.einsum("mai,mai,a->ma", directions, directions, masses_amu)
    checked = np.sqrt(abs(_curvatures(check, directions)) / (inertias.sum(axis=1) * ELECTRON_MASSES_PER_AMU))
    modes = tuple(
        Mode(
            frequency_cm1=float(found[n] * CM1_PER_HARTREE),
            error_cm1=float(abs(found[n] - checked[n]) * CM1_PER_HARTREE),
            reduced_mass_amu=float(inertias[n].sum()),
            displacements=tuple(map(tuple, directions[n].tolist())),
            shares=tuple((inertias[n] / inertias[n].sum()).tolist()),
        )
        for n in range(len(found))
    )
    return HarmonicResult(
        atoms=system.molecule.symbols,
        potential=system.potential,
        masses_amu=tuple(masses_amu.tolist()),
        minimum_angstrom=tuple(map(tuple, (minimum * ANGSTROM_PER_BOHR).tolist())),
        zpe_cm1=sum(mode.frequency_cm1 for mode in modes) / 2,
        zpe_error_cm1=sum(mode.error_cm1 for mode in modes) / 2,
        modes=modes,
        notes=_notes(modes, minimum, is_network=hasattr(potential, "model")),
    )


def _directions(force_constants: np.ndarray, masses: np.ndarray) -> np.ndarray:
    """(modes, atoms, 3), each of unit length."""
    moves = vibrations(force_constants, masses, np.inf)
    return moves / np.sqrt((moves**2).sum(axis=(1, 2), keepdims=True))


def _curvatures(force_constants: np.ndarray, directions: np.ndarray) -> np.ndarray:
    flat = directions.reshape(len(directions), len(force_constants))
    return ((flat @ force_constants) * flat).sum(axis=1)


def _polish(energies: Energies, geometry: np.ndarray, force_constants: np.ndarray, masses: np.ndarray) -> np.ndarray:
    """Newton's steps along the modes. A stretch that is 1 cm-1 from its minimum is 20 cm-1 off in frequency."""
    directions = _directions(force_constants, masses)
    steps = _GRADIENT_STEP * np.multiply.outer([-2, -1, 1, 2], directions).reshape(-1, *geometry.shape)
    for _ in range(_NEWTON_STEPS):
        slopes = [1, -8, 8, -1] @ energies(geometry + steps).reshape(4, len(directions)) / (12 * _GRADIENT_STEP)
        moves = np.clip(slopes / _curvatures(force_constants, directions), -_LONGEST_MOVE, _LONGEST_MOVE)
        geometry = geometry - np.tensordot(moves, directions, 1)
    return geometry


def _hessian(energies: Energies, geometry: np.ndarray, scale: float) -> np.ndarray:
    """With `scale` times the usual step."""
    found = hessian(lambda x: energies(scale * x), geometry / scale) / scale**2
    if not np.isfinite(found).all():
        raise InputError("The potential returned NaN or infinity near the minimum.")
    return found


def _notes(modes: tuple[Mode, ...], minimum: np.ndarray, *, is_network: bool) -> tuple[str, ...]:
    extents = np.linalg.matrix_rank(minimum - minimum.mean(axis=0), _LINEAR_BOHR)
    expected, notes = minimum.size - (0, 5, 6, 6)[extents], []
    if len(modes) < expected:
        notes.append(
            f"{expected - len(modes)} of the {expected} vibrations are missing: they are imaginary, or below about "
            "1% of the highest frequency, where they cannot be told from free motion."
        )
    if any(mode.error_cm1 > _ROUGH_CM1 for mode in modes):
        notes.append("Some frequencies depend on the step of the finite differences: the surface is rough or kinked.")
    if is_network:
        notes.append("A network is fitted to energies. Its source's frequencies may differ by more than these errors.")
    return tuple(notes)
