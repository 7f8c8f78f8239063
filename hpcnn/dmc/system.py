"""The molecule on its potential: where walkers start, and the checks that catch a wrong set-up."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from hpcnn.analysis import harmonic
from hpcnn.analysis.bonds import bonds
from hpcnn.dmc.settings import DmcSettings
from hpcnn.errors import InputError
from hpcnn.molecule import Molecule, identify
from hpcnn.units import ANGSTROM_PER_BOHR, CM1_PER_HARTREE, ELECTRON_MASSES_PER_AMU, ENERGY_UNITS_PER_HARTREE

if TYPE_CHECKING:
    from hpcnn.potentials.base import Potential

# As shares of the harmonic zero-point energy.
LARGEST_TIME_STEP_BIAS = 0.005
_DEEPEST_DIP = 0.005
_HIGHEST_START = 3.0
_NEAR_BOUND = 0.8  # of the way from the minimum to a network's lowest possible energy
# H2 has the highest frequency of any molecule, 4,401 cm-1.
_HIGHEST_FREQUENCY_CM1 = 8000.0
# In hartree/bohr^2. The stiffest direction has 2.9 in N2 and 3.3 in NO+ or NO2+.
_STIFFEST = 5.0
_SOFTEST = 0.15  # for a molecule with bonds; NO+ in hartree, read as eV, has 0.12
_UNIT_NAMES = {"ev": "eV", "kj/mol": "kJ/mol"}
_FARTHEST_BOHR = 3.0  # beyond this the search has run away, and frequencies say nothing of the unit
_PROBES, _FARTHEST_PROBE = 256, 0.4
# In bohr. Beyond these, a soft mode's harmonic width says little about its real one.
_HARMONIC_REACH, _HARMONIC_REACH_OF_A_MODEL = 0.3, 1.0


@dataclass(frozen=True, kw_only=True)
class System:
    """Atoms are in the order of the geometry file; `order` lists them as the potential wants them."""

    molecule: Molecule
    order: np.ndarray
    potential: str
    citation: str
    zero_hartree: float  # the source surface's value at its minimum
    floor_hartree: float  # an energy below this is a hole
    minimum: np.ndarray
    force_constants: np.ndarray
    # Energies at fixed geometries recognise the surface again, wherever its files have moved.
    probe_geometries: np.ndarray
    probe_energies: np.ndarray

    def masses(self, settings: DmcSettings, step: int) -> np.ndarray:
        """In atomic units, during the given step."""
        masses = self.molecule.masses_amu * ELECTRON_MASSES_PER_AMU
        return masses * settings.mass_ramp.factors(step) if settings.mass_ramp else masses

    def rest_masses(self) -> np.ndarray:
        """In atomic units and the potential's order, without any ramp."""
        return self.molecule.masses_amu[self.order] * ELECTRON_MASSES_PER_AMU

    def harmonic_reach(self) -> float:
        """How far, in bohr, a starting walker may be moved on the word of the force constants."""
        return _HARMONIC_REACH_OF_A_MODEL if self.molecule.is_model else _HARMONIC_REACH

    def elements(self) -> tuple[str, ...]:
        """In the potential's order."""
        return tuple(self.molecule.elements[atom] for atom in self.order)

    def recognises(self, energies: np.ndarray) -> bool:
        """Whether these are its own energies at the probe geometries."""
        return np.allclose(energies, self.probe_energies, rtol=1e-6, atol=0.02 / CM1_PER_HARTREE, equal_nan=True)

    def modes(self) -> np.ndarray:
        """The harmonic frequencies, at the molecule's own masses."""
        return harmonic.frequencies(self.force_constants, self.molecule.masses_amu * ELECTRON_MASSES_PER_AMU)

    def frequencies(self, settings: DmcSettings, step: int) -> np.ndarray:
        return harmonic.frequencies(self.force_constants, self.masses(settings, step))


def atom_order(molecule: Molecule, elements: tuple[str, ...], name: str) -> np.ndarray:
    """Atoms of one element keep their order. If that is wrong, the energy of the geometry shows it."""
    if Counter(molecule.elements) != Counter(elements):
        raise InputError(
            f"The potential {name} takes the atoms {' '.join(elements)}, "
            f"but the geometry has {' '.join(molecule.symbols)}."
        )
    order = np.empty(len(molecule.elements), dtype=np.int64)
    order[np.argsort(elements, kind="stable")] = np.argsort(molecule.elements, kind="stable")
    return order


def prepare_system(molecule: Molecule, potential: "Potential") -> tuple["Potential", System]:
    """The potential for this molecule, measured from its minimum, and the checked system."""
    potential = potential.for_molecule(molecule)
    system = build_system(
        molecule, potential, find_zero=not potential.knows_minimum, check_unit=potential.unit_is_assumed
    )
    return replace(potential, zero_hartree=system.zero_hartree), system


def build_system(molecule: Molecule, potential: "Potential", *, find_zero: bool, check_unit: bool) -> System:
    """`find_zero` is for a potential that does not know its own minimum."""
    order = atom_order(molecule, potential.elements, potential.name)

    def energies(geometries: np.ndarray) -> np.ndarray:
        return potential.energies(geometries[:, order])

    def energy(geometry: np.ndarray) -> float:
        return _finite(energies(geometry[None]), potential, "the geometry given")[0]

    given = energy(molecule.geometry)
    at_minimum = not find_zero and given < 1 / CM1_PER_HARTREE
    minimum = molecule.geometry if at_minimum else harmonic.relax(energies, molecule.geometry)
    minimum = np.where(np.arange(3) < molecule.dimensions, minimum, 0.0)
    zero = energy(minimum) if find_zero else 0.0
    force_constants = harmonic.hessian(
        lambda x: _finite(energies(x), potential, "geometries near the minimum"),
        minimum,
        may_be_free=not molecule.is_model,
    )
    usual_masses = _usual_masses(molecule)
    modes = harmonic.frequencies(force_constants, usual_masses)
    if check_unit and np.abs(minimum - molecule.geometry).max() < _FARTHEST_BOHR:
        check_energy_unit(molecule, force_constants, potential.name, "hartree")
    highest_start = max(_HIGHEST_START * modes.sum() / 2, 5000 / CM1_PER_HARTREE)
    if given - zero > highest_start and not molecule.is_model:
        raise _far_from_minimum(molecule, energies, zero, potential)
    widths = np.minimum(0.3, (usual_masses * modes.max(initial=1e-3)) ** -0.5)[:, None]
    generator = np.random.default_rng(0)
    probes = minimum + widths * generator.standard_normal((_PROBES, *minimum.shape))
    # Those moves suit the stiffest mode, and would not see a change along a soft one.
    for probe, move in zip(probes, harmonic.vibrations(force_constants, usual_masses, _FARTHEST_PROBE), strict=False):
        probe += 2 * move
    return System(
        molecule=molecule,
        order=order,
        potential=potential.name,
        citation=potential.citation,
        zero_hartree=potential.zero_hartree + zero,
        floor_hartree=-deepest_dip(potential, modes),
        minimum=minimum,
        force_constants=force_constants,
        probe_geometries=probes,
        probe_energies=energies(probes) - zero,
    )


def deepest_dip(potential: "Potential", modes: np.ndarray) -> float:
    """How far below the minimum an energy must lie to be in a hole."""
    dip = max(_DEEPEST_DIP * modes.sum() / 2, 10 * potential.fitting_error_hartree, 1 / CM1_PER_HARTREE)
    model = getattr(potential, "model", None)
    # A network whose output is bounded shows a hole only by coming near that bound.
    return min(dip, _NEAR_BOUND * -model.lowest()) if model and model.lowest() < 0 else dip


def surface_differences(stored: System, potential: "Potential") -> Iterator[str]:
    """How `potential` differs from the one that a stored system was built on."""
    name = potential.name
    if (atom_order(stored.molecule, potential.elements, name) != stored.order).any():
        old, new = " ".join(stored.elements()), " ".join(potential.elements)
        yield f"the potential takes the atoms {old} in the file and {new} in the input"
        return
    energies = replace(potential, zero_hartree=stored.zero_hartree).energies(stored.probe_geometries[:, stored.order])
    if not stored.recognises(energies):
        gap = np.abs(energies - stored.probe_energies).max() * CM1_PER_HARTREE
        renamed = f"{stored.potential} in the file and {name} in the input" if name != stored.potential else "changed"
        yield f"the potential is {renamed} (energies differ by up to {gap:.3g} cm-1)"


def check_settings(system: System, settings: DmcSettings) -> None:
    """Refuse settings that do not suit this molecule."""
    ramp, atoms = settings.mass_ramp, len(system.order)
    for key in ("initial_factor", "final_factor") if ramp else ():
        factors = getattr(ramp, key)
        if isinstance(factors, list) and len(factors) != atoms:
            raise InputError(f"dmc.mass_ramp.{key} has {len(factors)} factors for {atoms} atoms.")
    modes = system.frequencies(settings, settings.steps)
    bias, zpe = -harmonic.time_step_bias(modes, settings.time_step), modes.sum() / 2
    if bias > LARGEST_TIME_STEP_BIAS * zpe:
        # The bias is at most dtau^2 sum(omega^3) / 48.
        longest = np.sqrt(48 * LARGEST_TIME_STEP_BIAS * zpe / (modes**3).sum())
        raise InputError(
            f"dmc.time_step = {settings.time_step:g} would lower the zero-point energy by about "
            f"{bias * CM1_PER_HARTREE:.0f} cm-1 ({bias / zpe:.1%}); the limit is {LARGEST_TIME_STEP_BIAS:.1%}. "
            f"Use {0.95 * longest:.2g} or less."
        )


def _finite(values: np.ndarray, potential: "Potential", where: str) -> np.ndarray:
    if not np.isfinite(values).all():
        raise InputError(
            f"The potential {potential.name} returned {'NaN' if np.isnan(values).any() else 'infinity'} at {where}."
        )
    return values


def _usual_masses(molecule: Molecule) -> np.ndarray:
    """Those of the elements, so that a check judges the surface alone."""
    masses = molecule.masses_amu if molecule.is_model else [identify(element)[2] for element in molecule.elements]
    return np.array(masses) * ELECTRON_MASSES_PER_AMU


def check_energy_unit(molecule: Molecule, force_constants: np.ndarray, name: str, assumed: str) -> None:
    """Heavy atoms can hide a wrong unit from the frequencies, but not from the force constants."""
    highest = harmonic.frequencies(force_constants, _usual_masses(molecule)).max(initial=0) * CM1_PER_HARTREE
    stiffness, sizes = np.linalg.eigvalsh(force_constants).max(), ENERGY_UNITS_PER_HARTREE
    if highest > _HIGHEST_FREQUENCY_CM1 or stiffness > _STIFFEST:
        fault, others = "stiffer than any molecule", [unit for unit in sizes if sizes[unit] > sizes[assumed]]
    elif stiffness < _SOFTEST and bonds(molecule.elements, molecule.geometry).any():
        fault, others = "too soft for covalent bonds", [unit for unit in sizes if sizes[unit] < sizes[assumed]]
    else:
        return
    if others:
        # Most molecules' stiffness is near 1.
        likely = min(others, key=lambda unit: abs(np.log(max(stiffness, 1e-9) * sizes[assumed] / sizes[unit])))
        likely, assumed = (_UNIT_NAMES.get(unit, unit) for unit in (likely, assumed))
        raise InputError(
            f"Read as {assumed}, the potential {name} has its highest vibration at {highest:,.0f} cm-1 and is {fault}. "
            f'Its energies may be in {likely}: state potential.energy_unit = "{likely}", or "{assumed}" if the '
            "surface really is like that."
        )


def unit_remark(system: System, assumed: str) -> str:
    """For the log, where a chemist will notice a wrong unit that no check can."""
    modes = ", ".join(f"{mode * CM1_PER_HARTREE:.0f}" for mode in system.modes()[::-1][:6]) or "zero"
    return f"Energies are read as {_UNIT_NAMES.get(assumed, assumed)}, which makes the highest frequencies {modes} cm-1"


def _far_from_minimum(
    molecule: Molecule, energies: harmonic.Energies, zero: float, potential: "Potential"
) -> InputError:
    given, shrunk = energies(np.stack([molecule.geometry, molecule.geometry * ANGSTROM_PER_BOHR])) - zero
    if shrunk < given / 10:
        cause = "It fits at 0.529 times its size: the file seems to be in bohr and must be in angstrom"
        cause += "." if potential.citation else ', or the potential wants potential.length_unit = "angstrom".'
    else:
        cause = (
            f"Check that it is in angstrom, that the potential expects its atoms in the order "
            f"{' '.join(potential.elements)} (potential.atoms sets this for a function or a library), and that the "
            "surface has no hole nearby."
        )
    return InputError(
        f"The geometry lies {given * CM1_PER_HARTREE:,.0f} cm-1 above the minimum of {potential.name}. {cause}"
    )
