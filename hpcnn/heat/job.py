"""From molecules to heats of formation: read, compute over the ranks, and predict."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TextIO

import msgspec

from hpcnn.bootstrap.application import prediction
from hpcnn.errors import InputError
from hpcnn.heat import batch, descriptors
from hpcnn.heat.models import Published, Trained, load_model
from hpcnn.heat.record import Record, Species
from hpcnn.heat.result import Heat
from hpcnn.heat.thermochemistry import raw_heat
from hpcnn.inputs import suggestion
from hpcnn.runtime.progress import Progress
from hpcnn.runtime.ranks import Ranks, world
from hpcnn.runtime.signals import stop_requests

if TYPE_CHECKING:
    from hpcnn.heat.entries import Entry

_PACKAGES = ("rdkit", "tblite", "pyscf", "cclib")
_GEOMETRIES = ["xtb", "b3lyp"]
_LOG_TOLERANCE_KCAL_MOL, _AND_FOR_EACH_ATOM = 1.0, 0.05  # for grids, and fitted or approximate integrals


class _Computed(NamedTuple):
    described: Record  # what the model is given
    raw: float
    log_excess: float  # a log's raw heat, less hpcnn's at the same structure


def require_chemistry() -> None:
    if missing := [name for name in _PACKAGES if not find_spec(name)]:
        raise InputError(
            f'Heats of formation need {", ".join(missing)}. In hpcnn\'s folder, run: pip install ".[chem]"'
        )


def predict_heats(
    molecules: str | Path | Iterable[str | Path],
    *,
    model: str | Path = "default",
    geometry: str = "xtb",
    multiplicity: int | None = None,
    recompute: bool = False,
    reported: Sequence[float] = (),
    log: TextIO | None = None,
    ranks: Ranks | None = None,
) -> list[Heat]:
    """Each molecule is a SMILES or a file. Under a launcher, every rank calls this and gets the list."""
    ranks = ranks or world()
    given = [molecules] if isinstance(molecules, str | Path) else list(molecules)
    models: list[Published | Trained] = []  # these two are filled on rank 0 alone
    entries: list[Entry] = []

    def read() -> None:
        from hpcnn.heat.entries import read_entries

        if geometry not in _GEOMETRIES:
            raise InputError(f"The geometry cannot be {geometry!r}. {suggestion(geometry, _GEOMETRIES)}")
        models.append(load_model(model))
        entries.extend(_at_level(entry, geometry) for entry in read_entries(given, multiplicity, recompute))
        if reported and len(entries) != 1:
            raise InputError("Reported values go with one molecule. For several, use a table's `reported` columns.")
        if reported:
            entries[0] = replace(entries[0], reported=tuple(reported))

    with ranks.abort_on_crash(), stop_requests():
        ranks.on_each(require_chemistry)
        ranks.on_root(read)
        wanted = [one for entry in entries if entry.species for one in _needed(entry.species, models[0])]
        records = batch.compute(wanted, ranks, Progress(log if ranks.is_root else None))
        return ranks.on_root(lambda: _predict(entries, records, models[0]))


def _at_level(entry: "Entry", geometry: str) -> "Entry":
    if entry.species and entry.species.level == "xtb":
        return replace(entry, species=msgspec.structs.replace(entry.species, level=geometry))
    return entry


def _needed(species: Species, model: Published | Trained) -> tuple[Species, Species]:
    """As asked for, and as the model needs it: one that learnt the strain in GFN2-xTB geometries must be given one."""
    return species, msgspec.structs.replace(species, level="xtb") if model.learnt_on_xtb else species


def _computed(entry: "Entry", records: Mapping[Species, Record | str], model: Published | Trained) -> _Computed | str:
    if not entry.species:
        return entry.failure
    own, described = (records[one] for one in _needed(entry.species, model))
    if isinstance(own, str) or isinstance(described, str):
        return own if isinstance(own, str) else str(described)
    if entry.logged_cm1:
        own = msgspec.structs.replace(own, frequencies_cm1=entry.logged_cm1)
    raw = raw_heat(own, logged_hartree=entry.logged_hartree)
    if abs(excess := raw - raw_heat(own)) > _LOG_TOLERANCE_KCAL_MOL + _AND_FOR_EACH_ATOM * len(own.elements):
        return (
            f"its energy is {excess:+.1f} kcal/mol from hpcnn's at the same structure, so its level or its electronic "
            "state is not the paper's. Use --recompute to take only its structure"
        )
    return _Computed(described if model.learnt_on_xtb else own, raw, excess)


def _predict(entries: list["Entry"], records: Mapping[Species, Record | str], model: Published | Trained) -> list[Heat]:
    outcomes = [_computed(entry, records, model) for entry in entries]
    heats = [Heat(name=entry.name, failure=str(one)) for entry, one in zip(entries, outcomes, strict=True)]
    if not (sound := {place: one for place, one in enumerate(outcomes) if isinstance(one, _Computed)}):
        return heats
    predicted = model.predict([one.described for one in sound.values()], [bool(entries[n].reported) for n in sound])
    for row, (place, computed) in enumerate(sound.items()):
        entry = entries[place]
        predicted.value[row] += computed.log_excess
        if computed.described.is_excited:
            predicted.outside[row].append("another multiplicity lies lower, and the models know only ground states")
        one = prediction(entry.name, predicted, row, entry.reported)
        heats[place] = Heat(
            name=entry.name,
            heat_kcal_mol=one.value,
            error_kcal_mol=one.error,
            interval68=one.interval68,
            interval95=one.interval95,
            spread_kcal_mol=one.spread,
            raw_kcal_mol=computed.raw,
            in_domain=one.in_domain,
            outside=one.outside,
            reported=one.reported,
            multiplicity=computed.described.multiplicity,
            bond_order=descriptors.simple(computed.described)["bond_order"],
            logged_hartree=entry.logged_hartree,
        )
    return heats
