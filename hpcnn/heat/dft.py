"""B3LYP through PySCF: energies in the paper's two basis sets, natural bond orders, gradients and Hessians."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from pyscf import dft, gto, lo, scf

from hpcnn.errors import InputError
from hpcnn.heat import closed_shell
from hpcnn.heat.closed_shell import FITTING_BASIS, FUNCTIONAL
from hpcnn.heat.record import BASIS_SETS

_ENERGY_GRID, _GEOMETRY_GRID = 1, 3  # PySCF's levels
_MOST_CYCLES = 60


class Electrons(NamedTuple):
    energies: tuple[float, ...]  # hartree, in each of BASIS_SETS
    bond_orders: np.ndarray  # (atoms, atoms): Wiberg's indices among natural atomic orbitals
    charges: np.ndarray  # natural


def build(elements: Sequence[str], geometry: np.ndarray, multiplicity: int, basis: str) -> gto.Mole:
    atoms = list(zip(elements, geometry, strict=True))
    return gto.M(atom=atoms, unit="bohr", basis=basis, spin=multiplicity - 1, verbose=0)


def solver(molecule: gto.Mole, grid_level: int = _ENERGY_GRID) -> Any:
    field = dft.KS(molecule, xc=FUNCTIONAL).density_fit(FITTING_BASIS)
    field.grids.level, field.max_cycle, field.chkfile = grid_level, _MOST_CYCLES, None
    return field


def converged(field: Any, density: np.ndarray | None = None) -> Any:
    field.kernel(density)
    if not field.converged:
        field = field.newton().run(field.mo_coeff, field.mo_occ)
    if not field.converged:
        raise InputError(f"its SCF did not converge in B3LYP/{field.mol.basis}")
    return field


def electrons(elements: Sequence[str], geometry: np.ndarray, multiplicity: int, *, fast: bool = True) -> Electrons:
    """The small basis comes first, and gives the large one its start. PySCF's own solver is the fallback."""
    molecules = [build(elements, geometry, multiplicity, basis) for basis in BASIS_SETS]
    grid, energies = solver(molecules[0]).grids.build(), []
    spins: list[np.ndarray] = []  # the occupied orbitals of each
    for molecule in molecules:
        spins = [scf.addons.project_mo_nr2nr(molecules[0], one, molecule) for one in spins]
        if fast and multiplicity == 1 and (solution := closed_shell.solve(molecule, grid, *spins[:1])):
            energy, spins = solution.energy, [solution.occupied] * 2
        else:
            energy, spins = _solve_slowly(molecule, spins)
        energies.append(energy)
    return Electrons(tuple(energies), *_natural_analysis(molecules[-1], _densities(spins)))


def _densities(spins: list[np.ndarray]) -> np.ndarray:
    return np.array([one @ one.T for one in spins])


def _solve_slowly(molecule: gto.Mole, spins: list[np.ndarray]) -> tuple[float, list[np.ndarray]]:
    guess = _densities(spins) if molecule.spin else _densities(spins).sum(axis=0)
    field = converged(solver(molecule).set(conv_tol=1e-6), guess if spins else None)
    if not molecule.spin:
        return float(field.e_tot), [field.mo_coeff[:, field.mo_occ > 0]] * 2
    return float(field.e_tot), [one[:, filled > 0] for one, filled in zip(field.mo_coeff, field.mo_occ, strict=True)]


def _natural_analysis(molecule: gto.Mole, densities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    holder = scf.hf.RHF(molecule)
    holder.make_rdm1 = lambda: densities.sum(axis=0)
    dual = holder.get_ovlp() @ lo.orth_ao(holder, "nao", pre_orth_ao=None)
    natural, starts = dual.T @ densities @ dual, molecule.aoslice_by_atom()[:, 2]
    orders = np.add.reduceat(np.add.reduceat(2 * np.square(natural).sum(axis=0), starts), starts, axis=1)
    np.fill_diagonal(orders, 0)
    return orders, molecule.atom_charges() - np.add.reduceat(natural.sum(axis=0).diagonal(), starts)


class Surface:
    """The paper's level for geometries and frequencies."""

    def __init__(self, elements: Sequence[str], multiplicity: int) -> None:
        self._elements, self._multiplicity = elements, multiplicity
        self._density: np.ndarray | None = None

    def _solve(self, geometry: np.ndarray) -> Any:
        molecule = build(self._elements, geometry, self._multiplicity, BASIS_SETS[0])
        field = converged(solver(molecule, _GEOMETRY_GRID), self._density)
        self._density = field.make_rdm1()
        return field

    def slope(self, geometry: np.ndarray) -> tuple[float, np.ndarray]:
        field = self._solve(geometry)
        return field.e_tot, field.nuc_grad_method().set(grid_response=True).kernel()

    def hessian(self, geometry: np.ndarray) -> np.ndarray:
        return self._solve(geometry).Hessian().kernel().swapaxes(1, 2).reshape(geometry.size, geometry.size)
