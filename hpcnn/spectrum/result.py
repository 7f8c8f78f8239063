"""What a levels job reports, as Python, JSON and text."""

import msgspec

from hpcnn.results import MoleculeResult


class Level(msgspec.Struct, frozen=True, kw_only=True):
    energy_cm1: float  # above the potential's minimum
    excitation_cm1: float  # above the lowest level
    error_cm1: float  # the larger of their changes between the last two bases
    converged: bool
    quanta: tuple[int, ...] | None  # None if there is not even a guess
    weight: float  # the share of the level that `quanta` describes
    assigned: bool  # false if `quanta` is only a guess
    outside_share: float | None  # on a network, the probability beyond its training region
    in_region: bool  # false if that could have moved the level
    bonds_angstrom: tuple[float, ...]  # the mean lengths of the first bond and of the second
    angle_degrees: float  # the mean angle between them

    def __str__(self) -> str:
        quanta = (f"({' '.join(map(str, self.quanta))})" if self.quanta else "") + "?" * (not self.assigned)
        warning = "" if self.assigned else "  doubtful assignment" if self.converged else "  NOT CONVERGED"
        warning += "  OUTSIDE THE TRAINING REGION" * (not self.in_region)
        return (
            f"{quanta:<12}{self.energy_cm1:10.2f}{self.excitation_cm1:12.2f}{self.error_cm1:11.4f}"
            f"{self.weight:8.2f}{warning}"
        )


class LevelsResult(MoleculeResult, frozen=True, kw_only=True):
    linear: bool
    modes: tuple[str, ...]  # what each of a level's quanta counts
    basis_sizes: tuple[int, int]
    converged: bool  # every level is, and is in the region
    zpe_cm1: float
    levels: tuple[Level, ...]

    def rows(self) -> dict[str, str]:
        (first, second), angle = self.levels[0].bonds_angstrom, self.levels[0].angle_degrees
        return {
            "Molecule": f"{super().rows()['Molecule']}, {'linear' if self.linear else 'bent'}, J = 0",
            "Quanta": ", ".join(self.modes),
            "Basis": f"{self.basis_sizes[1]:,} functions; the error is the change from {self.basis_sizes[0]:,}",
            "Ground-state means": f"bonds {first:.5f} and {second:.5f} angstrom, angle {angle:.3f} degrees",
            "Zero-point energy": f"{self.zpe_cm1:.2f} cm-1" + ("" if self.levels[0].converged else "  NOT CONVERGED"),
        }

    def details(self) -> list[str]:
        heading = f"{'Level, cm-1':<12}{'Energy':>10}{'Excitation':>12}{'Error':>11}{'Weight':>8}"
        return ["", heading, *map(str, self.levels)]
