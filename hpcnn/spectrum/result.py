"""What a levels job reports, as Python, JSON and text."""

import msgspec


class Level(msgspec.Struct, frozen=True, kw_only=True):
    energy_cm1: float  # above the potential's minimum
    excitation_cm1: float  # above the lowest level
    error_cm1: float  # the larger of their changes between the last two bases
    converged: bool
    quanta: tuple[int, ...] | None  # None if there is not even a guess
    weight: float  # the share of the level that `quanta` describes
    assigned: bool  # false if `quanta` is only a guess

    def __str__(self) -> str:
        quanta = (f"({' '.join(map(str, self.quanta))})" if self.quanta else "") + "?" * (not self.assigned)
        warning = "" if self.assigned else "  doubtful assignment" if self.converged else "  NOT CONVERGED"
        return (
            f"{quanta:<12}{self.energy_cm1:10.2f}{self.excitation_cm1:12.2f}{self.error_cm1:11.4f}"
            f"{self.weight:8.2f}{warning}"
        )


class LevelsResult(msgspec.Struct, frozen=True, kw_only=True):
    atoms: tuple[str, ...]
    potential: str
    linear: bool
    modes: tuple[str, ...]  # what each of a level's quanta counts
    basis_sizes: tuple[int, int]
    converged: bool  # every level is
    zpe_cm1: float
    levels: tuple[Level, ...]
    notes: tuple[str, ...]

    def to_json(self) -> str:
        return msgspec.json.format(msgspec.json.encode(self)).decode()

    def __str__(self) -> str:
        rows = {
            "Molecule": f"{' '.join(self.atoms)} on {self.potential}, {'linear' if self.linear else 'bent'}, J = 0",
            "Quanta": ", ".join(self.modes),
            "Basis": f"{self.basis_sizes[1]:,} functions; the error is the change from {self.basis_sizes[0]:,}",
            "Zero-point energy": f"{self.zpe_cm1:.2f} cm-1" + ("" if self.levels[0].converged else "  NOT CONVERGED"),
        }
        heading = f"{'Level, cm-1':<12}{'Energy':>10}{'Excitation':>12}{'Error':>11}{'Weight':>8}"
        header = (f"{name:<18} {text}" for name, text in rows.items())
        return "\n".join([*header, "", heading, *map(str, self.levels), *self.notes])
