"""Restricted B3LYP, on PySCF's integrals, grids and functionals, in a fraction of the time of its own solver.

The energy and its gradient need the Fock operator only on the occupied orbitals (Manzer et al., J. Chem. Phys. 143,
024113, 2015), so the rest is built once, and only steers. Integrals and grid values are kept, in float32.
"""

import tempfile
from typing import NamedTuple

import numpy as np
from pyscf import df, dft, gto, lib, scf
from scipy import linalg

FUNCTIONAL, FITTING_BASIS = "b3lypg", "def2-universal-jkfit"  # Gaussian's B3LYP, whatever PySCF is set to
_SMALLEST_OVERLAP = 1e-6
# Rounding is magnified in nearly dependent functions. This lifts them clear of the occupied levels.
_GUARD_HARTREE = 3e-5
_DAMPING = 2e-5  # and this keeps it out of the fitted densities
_TOLERANCE_HARTREE_AN_ORBITAL, _MOST_CYCLES = 1e-6, 25
_GRID_BLOCK, _FITTING_BLOCK = 512, 32
_LARGEST_IN_MEMORY = 2**32


class Solution(NamedTuple):
    energy: float  # hartree
    occupied: np.ndarray  # (functions, orbitals)


def solve(molecule: gto.Mole, grid: dft.Grids, guess: np.ndarray | None = None) -> Solution | None:
    """`guess` roughly spans the occupied orbitals. Returns None if they do not converge."""
    overlap, core, count = molecule.intor_symmetric("int1e_ovlp"), scf.hf.get_hcore(molecule), molecule.nelectron // 2
    values, vectors = linalg.eigh(overlap)
    basis = (vectors / np.sqrt(np.abs(values)))[:, values > _SMALLEST_OVERLAP]
    terms = _FittedRepulsion(molecule), _ExchangeCorrelation(molecule, grid)
    if guess is None:
        atomic = scf.hf.init_guess_by_minao(molecule)
        start = (atomic.mo_coeff * np.sqrt(atomic.mo_occ / 2))[:, atomic.mo_occ > 0]
    else:
        occupied = linalg.polar(basis.T @ (overlap @ guess))[0]
        start = basis @ occupied
    fock = basis.T @ (core + sum(term.matrix(start) for term in terms) + _GUARD_HARTREE * np.eye(len(core))) @ basis
    if guess is None:
        occupied = np.linalg.eigh(fock)[1][:, :count]
    mixer = lib.diis.DIIS(incore=True)
    mixer.space = 10
    for _ in range(_MOST_CYCLES):
        orbitals = basis @ occupied
        energies, actions = zip(*(term.acting_on(orbitals) for term in terms), strict=True)
        kinetic_and_nuclear = core @ orbitals
        energy = molecule.energy_nuc() + 2 * np.vdot(orbitals, kinetic_and_nuclear) + sum(energies)
        action = basis.T @ (kinetic_and_nuclear + sum(actions))
        change = action - fock @ occupied
        change = (change - occupied @ (occupied.T @ change) / 2) @ occupied.T
        fock = fock + change + change.T
        gain = np.vdot(occupied, action) - np.linalg.eigvalsh(fock)[:count].sum()  # from diagonalising, in this field
        if gain < _TOLERANCE_HARTREE_AN_ORBITAL * count:
            return Solution(float(energy), orbitals)
        commutator = action @ occupied.T
        occupied = np.linalg.eigh(mixer.update(fock, commutator - commutator.T))[1][:, :count]
    return None


def _storage(*shape: int) -> np.ndarray:
    """Large arrays are backed by a temporary file, so that the system can page them out."""
    if 4 * np.prod(shape) <= _LARGEST_IN_MEMORY:
        return np.empty(shape, np.float32)
    with tempfile.TemporaryFile() as file:
        return np.asarray(np.memmap(file, np.float32, "w+", shape=shape))


class _FittedRepulsion:
    """Coulomb repulsion, and the functional's share of exact exchange."""

    def __init__(self, molecule: gto.Mole) -> None:
        fitting = df.make_auxmol(molecule, FITTING_BASIS)
        self._metric = linalg.cho_factor(fitting.intor_symmetric("int2c2e") + _DAMPING * np.eye(fitting.nao))
        self._share = dft.libxc.hybrid_coeff(FUNCTIONAL)
        self._integrals = _storage(molecule.nao, fitting.nao, molecule.nao)
        shells, starts = molecule.nbas, fitting.ao_loc
        table = gto.conc_env(molecule._atm, molecule._bas, molecule._env, fitting._atm, fitting._bas, fitting._env)
        options = gto.moleintor.make_cintopt(*table, "int3c2e")
        for first, last in lib.prange(0, fitting.nbas, _FITTING_BLOCK):
            span = 0, shells, 0, shells, first, last
            packed = df.incore.aux_e2(molecule, fitting, aosym="s2ij", cintopt=options, shls_slice=span).T
            for index, triangle in enumerate(packed, starts[first]):
                self._integrals[:, index] = lib.unpack_tril(triangle)

    def _fit(self, values: np.ndarray) -> np.ndarray:
        """The second solution takes the damping out again, except where the metric is nearly singular."""
        first = linalg.cho_solve(self._metric, values, check_finite=False)
        return first + _DAMPING * linalg.cho_solve(self._metric, first, check_finite=False)

    def matrix(self, orbitals: np.ndarray) -> np.ndarray:
        """Coulomb repulsion alone."""
        density = (2 * orbitals @ orbitals.T).astype(np.float32)
        charges = (self._integrals @ density[:, :, None]).sum(axis=(0, 2), dtype=np.float64)
        weights = self._fit(charges)
        matrix = np.array([weights @ row for row in self._integrals])  # in float64, since the terms cancel
        return (matrix + matrix.T) / 2

    def acting_on(self, orbitals: np.ndarray) -> tuple[float, np.ndarray]:
        (size, count), single = orbitals.shape, orbitals.astype(np.float32)
        half = (self._integrals.reshape(-1, size) @ single).reshape(size, -1)  # (m|P i)
        pairs, (rows, columns) = (half.T @ single).reshape(-1, count, count), np.tril_indices(count)
        packed, own = pairs[:, rows, columns].astype(np.float64), rows == columns
        fitted = self._fit(packed)
        charges, weights = 2 * packed[:, own].sum(axis=1), 2 * fitted[:, own].sum(axis=1)
        energy = charges @ weights / 2 - self._share * np.einsum("pk,pk->k", packed, fitted) @ np.where(own, 1, 2)
        coulomb = np.array([weights @ row.reshape(len(weights), -1) for row in half])  # in float64, as above
        exchange = half @ lib.unpack_tril(fitted).astype(np.float32).reshape(half.shape[1], -1)
        return energy, coulomb - self._share * exchange


class _ExchangeCorrelation:
    """The part of the functional that is summed over a grid."""

    def __init__(self, molecule: gto.Mole, grid: dft.Grids) -> None:
        self._blocks: list[_Block] = []
        for first, last in lib.prange(0, len(grid.weights), _GRID_BLOCK):
            points, weights = grid.coords[first:last], grid.weights[first:last]
            values = molecule.eval_gto("GTOval_sph_deriv1", points).transpose(0, 2, 1).astype(np.float32)
            near = np.flatnonzero(np.square(values[0]) @ np.abs(weights) > 1e-16)
            self._blocks.append(_Block(near, _flushed(values[:, near]), weights))

    def matrix(self, orbitals: np.ndarray) -> np.ndarray:
        matrix = np.zeros((len(orbitals),) * 2)
        for block in self._blocks:
            field = block.field(orbitals)[2]
            field[0] /= 2
            matrix[np.ix_(block.near, block.near)] += block.values[0] @ np.einsum("xg,xmg->mg", field, block.values).T
        return matrix + matrix.T

    def acting_on(self, orbitals: np.ndarray) -> tuple[float, np.ndarray]:
        total, action = 0.0, np.zeros_like(orbitals)
        for block in self._blocks:
            energy, on_grid, field = block.field(orbitals)
            factors = field[:, None] * on_grid[0]
            factors[0] = np.einsum("xg,xig->ig", field, on_grid)
            action[block.near] += (block.values @ factors.transpose(0, 2, 1)).sum(axis=0)
            total += energy
        return total, action


class _Block(NamedTuple):
    near: np.ndarray  # the functions that reach these points
    values: np.ndarray  # theirs, and their gradients: (4, functions, points)
    weights: np.ndarray

    def field(self, orbitals: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """The energy, the orbitals on the grid, and the weighted derivatives by the density and its gradient."""
        on_grid = orbitals[self.near].astype(np.float32).T @ self.values
        density = np.einsum("ig,xig->xg", on_grid[0], on_grid) * np.array([[2.0], [4.0], [4.0], [4.0]])
        each, derivatives = dft.numint.NumInt().eval_xc_eff(FUNCTIONAL, density, deriv=1, xctype="GGA")[:2]
        return (density[0] * self.weights) @ each, on_grid, _flushed((derivatives * self.weights).astype(np.float32))


def _flushed(values: np.ndarray) -> np.ndarray:
    """Without the tiny ones, whose subnormal products would be far slower."""
    values *= np.abs(values) > 1e-15
    return values
