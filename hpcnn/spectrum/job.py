"""The levels job from input to result."""

from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np

from hpcnn.dmc.estimate import WIDER_REGION
from hpcnn.dmc.system import System
from hpcnn.draft import Source
from hpcnn.errors import InputError
from hpcnn.spectrum.request import load_surface, read_input
from hpcnn.spectrum.result import Level, LevelsResult
from hpcnn.units import ANGSTROM_PER_BOHR, CM1_PER_HARTREE, ELECTRON_MASSES_PER_AMU

if TYPE_CHECKING:
    from hpcnn.analysis.levels import Spectrum
    from hpcnn.potentials.base import Potential

MOST_LEVELS = 100
_LEAST_WEIGHT_OF_A_GUESS = 0.1


def levels(source: Source, *, count: int = 10) -> LevelsResult:
    """The lowest `count` J = 0 levels of the triatomic in a TOML file, or in a dictionary of the same tables."""
    if not isinstance(count, Integral) or not 1 <= count <= MOST_LEVELS:
        raise InputError(f"The count of levels must be a whole number from 1 to {MOST_LEVELS}, not {count!r}.")
    draft = read_input(source)
    molecule = draft.molecule
    if len(molecule.symbols) != 3:
        raise InputError(
            f"Levels are found for three atoms only, and the geometry has {len(molecule.symbols)}. "
            "hpcnn dmc gives the zero-point energy of any molecule."
        )
    from hpcnn.analysis.levels import solve  # brings in SciPy, which a mistake in the input should not have to wait for

    potential, system, energies = load_surface(draft, source)
    masses = molecule.masses_amu * ELECTRON_MASSES_PER_AMU
    model = getattr(potential, "model", None) if potential.outside_error_hartree else None
    outside = (lambda x: model.outside(x[:, system.order])) if model else None
    spectrum = solve(energies, system.minimum, masses, count, system.floor_hartree, outside)
    return _result(system, spectrum, potential)


def _in_region(spectrum: "Spectrum", potential: "Potential") -> np.ndarray:
    """DMC's rule, in which a level's error is the basis's or the network's."""
    from hpcnn.analysis.levels import TOLERANCE

    shifts = spectrum.outside_shares * potential.outside_error_hartree
    in_region = shifts <= np.maximum(spectrum.errors, max(TOLERANCE, potential.fitting_error_hartree)) / 3
    if not in_region[0]:
        raise InputError(
            f"There are no levels: {spectrum.outside_shares[0]:.2g} of the ground state lies outside the region where "
            f"{potential.name} was trained, which could shift it by {shifts[0] * CM1_PER_HARTREE:.2g} cm-1, more than "
            f"a third of its error. {WIDER_REGION}"
        )
    return in_region


def _result(system: System, spectrum: "Spectrum", potential: "Potential") -> LevelsResult:
    from hpcnn.analysis.levels import SOUND_WEIGHT, TOLERANCE

    energies, converged = spectrum.energies * CM1_PER_HARTREE, spectrum.errors < TOLERANCE
    assigned = converged & (spectrum.weights > SOUND_WEIGHT)
    in_region = _in_region(spectrum, potential)
    found = tuple(
        Level(
            energy_cm1=float(energies[n]),
            excitation_cm1=float(energies[n] - energies[0]),
            error_cm1=float(spectrum.errors[n] * CM1_PER_HARTREE),
            converged=bool(converged[n]),
            quanta=tuple(spectrum.quanta[n].tolist()) if spectrum.weights[n] > _LEAST_WEIGHT_OF_A_GUESS else None,
            weight=float(spectrum.weights[n]),
            assigned=bool(assigned[n]),
            outside_share=float(spectrum.outside_shares[n]) if potential.outside_error_hartree else None,
            in_region=bool(in_region[n]),
            bonds_angstrom=tuple((spectrum.mean_geometries[n, :2] * ANGSTROM_PER_BOHR).tolist()),
            angle_degrees=float(np.degrees(spectrum.mean_geometries[n, 2])),
        )
        for n in range(len(energies))
    )
    notes = list(spectrum.notes)
    if not converged.all():
        notes.append(
            f"Levels that are not converged still moved by more than {TOLERANCE * CM1_PER_HARTREE:g} cm-1 in the "
            "largest basis, and may be wrong by more than they moved. They may be unbound, the surface may be rough, "
            "or the bonds and the angle strongly coupled. hpcnn dmc needs no basis for the zero-point energy."
        )
    if not in_region.all():
        notes.append(
            "Levels that reach outside the network's training region could be shifted by more than a third of their "
            f"error, or of the network's. {WIDER_REGION}"
        )
    if np.any(converged & in_region & ~assigned):
        notes.append(
            f"A doubtful assignment describes at most {SOUND_WEIGHT:.0%} of its level, as in a resonance or with a "
            "second well. The energy is not in doubt."
        )
    return LevelsResult(
        atoms=system.molecule.symbols,
        potential=system.potential,
        linear=spectrum.molecule.linear,
        modes=_mode_names(system.molecule.symbols, spectrum),
        basis_sizes=spectrum.basis_sizes,
        converged=bool((converged & in_region).all()),
        zpe_cm1=found[0].energy_cm1,
        levels=found,
        notes=tuple(notes),
    )


def _mode_names(symbols: tuple[str, ...], spectrum: "Spectrum") -> tuple[str, str, str]:
    if spectrum.molecule.symmetric:
        return "symmetric stretch", "bend", "antisymmetric stretch"
    first, centre, second = (
        symbols[atom] + f"({atom + 1})" * (symbols.count(symbols[atom]) > 1) for atom in spectrum.molecule.atoms
    )
    return f"{centre}-{first} stretch", "bend", f"{centre}-{second} stretch"
