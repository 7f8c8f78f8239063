"""Heats of formation, beside Sun et al. (2014): `python -m benchmarks.heats paper`."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from ase import Atoms
from ase.data import g2
from rdkit import Chem, rdBase

import hpcnn
from benchmarks.jobs import INPUTS, dispatch, launcher, print_row
from benchmarks.speed import one_core, seconds
from hpcnn.analysis.bonds import bonds
from hpcnn.bootstrap.ensemble import CONFLICT, TEST
from hpcnn.bootstrap.output import read_ensemble, read_result
from hpcnn.bootstrap.result import conflicts, score
from hpcnn.heat import batch, database, descriptors, dft, published
from hpcnn.heat.record import BASIS_SETS, Record
from hpcnn.heat.species import from_smiles
from hpcnn.heat.thermochemistry import KCAL_MOL_PER_HARTREE
from hpcnn.runtime.progress import Progress
from hpcnn.runtime.ranks import world
from hpcnn.runtime.signals import stop_requests
from hpcnn.units import ANGSTROM_PER_BOHR

SOURCES = {"default": INPUTS / "heats.toml", "paper": INPUTS / "paper" / "sun.toml"}
# The deviations of the raw value and of the network, and the error bar.
TABLE_8 = {
    "Chloropentafluorobenzene": (8.47, -2.25, 14.31),
    "Tetrafluoromethane": (4.16, 1.53, 6.42),
    "1,1-Dichloroethane": (6.67, -0.54, 0.75),
    "Biphenyl": (18.59, -0.02, 0.83),
}


def rebuild(options):
    """Compute the database and train the shipped models, in place. It resumes, and runs under a launcher."""
    ranks, measured = world(), database.experiment()
    names, smiles = measured.texts("name"), measured.texts("smiles")
    wanted = list(map(from_smiles, smiles, measured.numbers("multiplicity").astype(int).tolist()))
    with ranks.abort_on_crash(), stop_requests():
        found = batch.compute(wanted * ranks.is_root, ranks, Progress(sys.stderr if ranks.is_root else None))
        ranks.on_root(lambda: database.write(zip(names, smiles, map(found.get, wanted), strict=True)))
    for model, source in SOURCES.items():
        hpcnn.train_ensemble(source, overwrite=True, log=sys.stderr)
        ranks.on_root(lambda: shutil.copy(source.with_suffix(".h5"), database.FOLDER / f"{model}.h5"))  # noqa: B023


def shipped(model):
    ensemble = read_ensemble(database.FOLDER / f"{model}.h5")
    return ensemble, ensemble.out_of_sample(ensemble.fitted())


def paper(options):
    """The paper's method on hpcnn's table: its Tables 3, 8 and 9, and Fig. 4."""
    small = hpcnn.train_ensemble(INPUTS / "paper" / "sun_small_basis.toml", log=sys.stderr)
    print_row("Basis", "Raw, training", "Raw, test", "Training", "Test", "Ten-fold", "Spread", "Overlap", header=True)
    for basis, one in zip(BASIS_SETS, (small, read_result(database.FOLDER / "paper.h5")), strict=True):
        errors = one.cross_validation.baseline_mad, one.test.baseline_mad, one.training_mad, one.test.mad
        sizes = (f"{size:.2f}" for size in (*errors, one.cross_validation.mad, one.mean_spread))
        print_row(basis, *sizes, f"{one.spread_overlap:.0%}")
    (ensemble, unseen), (default, better) = shipped("paper"), shipped("default")
    rows, test = ensemble.rows, ensemble.folds == TEST
    missed = np.abs(published.heats(rows.features) - rows.target)
    print(f"The published weights on these test rows: {missed[test].mean():.2f}\n")
    print_row("Hidden neurons", *range(1, len(ensemble.comparison) + 1), header=True)
    for name, errors in {
        "Kennard-Stone": ensemble.comparison[:, 0],
        "Random": ensemble.comparison[:, 1:].mean(1),
    }.items():
        for part, values in zip(("training", "test"), errors.T, strict=True):
            print_row(f"{name}, {part}", *(f"{value:.2f}" for value in values))
    print_row("Molecule", "Paper: raw, network, bar", "hpcnn", "In the test set", header=True)
    for name, theirs in TABLE_8.items():
        row = rows.names.index(name)
        ours = rows.baseline[row] - rows.target[row], unseen.value[row] - rows.target[row], unseen.spread[row]
        print_row(name, *(", ".join(f"{value:.2f}" for value in one) for one in (theirs, ours)), test[row])
    print_row("Molecule", "The paper's method", "Default model", "Its verdicts", header=True)
    for row, judged in conflicts(default, better):
        values = (
            f"{unseen.value[row]:.2f} ± {unseen.spread[row]:.2f}",
            f"{better.value[row]:.2f} ± {better.widths[row, 0]:.2f}",
        )
        print_row(rows.names[row], *values, "; ".join(f"{value:.2f} {word}" for value, word in judged))


def g2_names():
    """The database's names for the molecules of ASE's G2 set."""
    known = {}
    for entry in g2.data.values():
        atoms = Atoms(entry["symbols"], entry["positions"])
        links = bonds(list(atoms.symbols), atoms.positions / ANGSTROM_PER_BOHR, 1.3)
        spin = 1 + round(sum(entry["magmoms"] or [0]))
        known[spin, frozenset(descriptors.constitution(tuple(atoms.symbols), links).items())] = True
    measured = database.experiment()
    return {
        name
        for name, smiles in zip(measured.texts("name"), measured.texts("smiles"), strict=True)
        if (one := database.records().get(smiles))
        and (one.multiplicity, frozenset(descriptors.constitution(one.elements, descriptors.linked(one)).items()))
        in known
    }


def g4_values(path):
    """By the database's names, from lines of JSON with `cas`, `smiles` and `g4_kcal_mol`."""
    entries = [one for one in map(json.loads, path.read_text().splitlines()) if one["g4_kcal_mol"] is not None]
    with rdBase.BlockLogs():
        values = {
            key: one["g4_kcal_mol"] for one in entries for key in (Chem.CanonSmiles(one["smiles"]), one["cas"]) if key
        }
    measured = zip(*map(database.experiment().texts, ("name", "smiles", "cas")), strict=True)
    return {name: value for name, smiles, cas in measured if (value := values.get(smiles, values.get(cas))) is not None}


def accuracy(options):
    """Both shipped models out of sample, by species, and on the molecules of the G2 set and with --g4 values."""
    (ensemble, unseen), theirs = shipped("default"), shipped("paper")
    rows = ensemble.rows
    groups = {"all": np.full(len(rows.names), True)} | dict(zip(rows.group_names, rows.groups.T, strict=True))
    groups |= {"G2": np.isin(rows.names, list(g2_names())), "conflicting": ensemble.folds == CONFLICT}
    measured = database.experiment()
    sources = dict(zip(measured.texts("name"), measured.texts("sources"), strict=True))
    for source in ("ATcT", "CRC+WebBook", "WebBook+JANAF"):
        groups[f"from {source}"] = np.array([sources[name] == source for name in rows.names])
    if options.g4:
        values = g4_values(options.g4)
        g4 = np.array([values.get(name, np.nan) for name in rows.names])
        groups["with a G4 value"] = np.isfinite(g4 - rows.target)
        print(f"G4 itself on those rows: {np.nanmean(np.abs(g4 - rows.target)):.2f}")
    print_row("Rows", "Count", "Raw", "Paper's method", "Default", "RMS", "Largest", "68%", "95%", header=True)
    for name, members in groups.items():
        one, other = score(ensemble, unseen, members), score(*theirs, members)
        sizes = (f"{size:.2f}" for size in (one.baseline_mad, other.mad, one.mad, one.rms))
        print_row(name, one.rows, *sizes, f"{one.largest:.1f}", f"{one.coverage68:.1%}", f"{one.coverage95:.1%}")


def speed(options):
    """Whole commands, on an otherwise idle machine, and the SCF beside PySCF's own."""
    print_row("Work", "Seconds", header=True)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "job.toml")
        path.write_text(SOURCES["paper"].read_text().replace("compare_hidden_up_to", 'device = "cpu" #'))
        for ranks in (1, 2):
            job = [*launcher(ranks), sys.executable, "-m", "hpcnn.bootstrap", path, "--overwrite"]
            print_row(f"300 of the paper's replicas and their cross-validation, {ranks} rank(s)", f"{seconds(job):.1f}")
        with one_core():
            for smiles in ("CCO", "c1ccccc1", "CCCCCCCC", "C[CH]C", "CCO"):
                job = [sys.executable, "-m", "hpcnn.heat", "predict", smiles]
                print_row(smiles, f"{seconds(job, HPCNN_CACHE=folder):.1f}")
    subprocess.run([sys.executable, "-m", "benchmarks.heats", "solver"], env=os.environ | {"OMP_NUM_THREADS": "1"})


def solver(options):
    """Both basis sets, as a prediction needs them. Set OPENBLAS_CORETYPE to give PySCF its best."""
    print_row("Molecule", "PySCF, s", "hpcnn, s", "Difference, kcal/mol", header=True)
    for smiles in ("CCO", "c1ccccc1", "c1ccc2ccccc2c1"):
        record: Record = database.records()[smiles]
        arguments, times, energies = (record.elements, np.array(record.angstrom) / ANGSTROM_PER_BOHR, 1), [], []
        for fast in (False, True):
            started = time.perf_counter()
            energies.append(dft.electrons(*arguments, fast=fast).energies[-1])
            times.append(f"{time.perf_counter() - started:.1f}")
        print_row(smiles, *times, f"{(energies[1] - energies[0]) * KCAL_MOL_PER_HARTREE:+.3f}")


if __name__ == "__main__":
    dispatch(
        __doc__, {accuracy: {"--g4": {"type": Path, "metavar": "FILE"}}, paper: {}, speed: {}, solver: {}, rebuild: {}}
    )
