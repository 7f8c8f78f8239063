"""From a B3LYP energy to the raw heat of formation at 298.15 K, by atomisation.

The method and the atoms' data are those of Curtiss et al., J. Chem. Phys. 106, 1063 (1997), without spin-orbit terms.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hpcnn.heat.record import Record
from hpcnn.units import CM1_PER_HARTREE, ENERGY_UNITS_PER_HARTREE

KCAL_MOL_PER_HARTREE = ENERGY_UNITS_PER_HARTREE["kcal/mol"]
_THERMAL_CM1 = 0.695034800 * 298.15
_KCAL_MOL_PER_CM1 = KCAL_MOL_PER_HARTREE / CM1_PER_HARTREE


class Atom(NamedTuple):
    multiplicity: int
    heat_at_0_k: float  # kcal/mol
    element_warming: float  # H(298.15) - H(0) in the standard state, kcal/mol
    # GFN2-xTB's vibrational enthalpy is too low. Fitted to the B3LYP frequencies of Das, Chakraborty and Ramakrishnan.
    xtb_shortfall: float  # kcal/mol
    b3lyp_hartree: tuple[float, float]  # with fitted densities, in each basis set
    exact_hartree: float  # in the large one, with exact integrals, as in a log
    xtb_hartree: float


ATOMS = {
    "H": Atom(2, 51.63, 1.01, 0.069, (-0.502178, -0.502178), -0.502156, -0.393483),
    "C": Atom(3, 169.98, 0.25, 0.128, (-37.857269, -37.857474), -37.857471, -1.795111),
    "N": Atom(4, 112.53, 1.04, 0.187, (-54.600727, -54.600727), -54.600723, -2.609452),
    "O": Atom(3, 58.99, 1.04, 0.296, (-75.089889, -75.090924), -75.090913, -3.769421),
    "F": Atom(2, 18.47, 1.05, 0.218, (-99.760597, -99.761696), -99.761680, -4.619340),
    "S": Atom(3, 65.66, 1.05, 0.137, (-398.133132, -398.134559), -398.134497, -3.148271),
    "Cl": Atom(2, 28.59, 1.10, 0.175, (-460.166913, -460.168436), -460.168406, -4.482525),
}


def thermal_enthalpy(frequencies_cm1: Sequence[float], atoms: int) -> float:
    """kcal/mol above the minimum, for an ideal gas of rigid rotors and harmonic oscillators, with the ZPE."""
    halves = np.maximum(frequencies_cm1, 1e-3) / 2
    rotations = 3 * atoms - 3 - len(halves)
    vibrations = (halves / np.tanh(halves / _THERMAL_CM1)).sum()
    return float(vibrations + (5 + rotations) / 2 * _THERMAL_CM1) * _KCAL_MOL_PER_CM1


def raw_heat(record: Record, basis: int = -1, logged_hartree: float | None = None) -> float:
    """kcal/mol, in one of BASIS_SETS, or from a log's energy in the last."""
    atoms = [ATOMS[element] for element in record.elements]
    if logged_hartree is None:
        binding = record.b3lyp_hartree[basis] - sum(atom.b3lyp_hartree[basis] for atom in atoms)
    else:
        binding = logged_hartree - sum(atom.exact_hartree for atom in atoms)
    thermal = thermal_enthalpy(record.frequencies_cm1, len(atoms))
    thermal += sum(atom.xtb_shortfall for atom in atoms) * (record.level == "xtb")
    return binding * KCAL_MOL_PER_HARTREE + thermal + sum(atom.heat_at_0_k - atom.element_warming for atom in atoms)
