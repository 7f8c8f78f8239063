"""Writes inputs and runs them as a user would."""

import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path
from types import MappingProxyType

import h5py
import numpy as np

import hpcnn

ROOT = Path(__file__).parents[1]
WATER = (ROOT / "inputs" / "h2o.xyz").read_text()
# Converged grid calculations on the Partridge-Schwenke surface, in cm-1.
EXACT_ZPE = {"H2O": 4637.18, "HOD": 4022.02, "D2O": 3389.46}
EXACT_H2O_SHIFT = {1.0: -0.05, 5.0: -1.35, 10.0: -5.38}


def toml(tables, prefix=""):
    lines = [f"{key} = {json.dumps(value)}" for key, value in tables.items() if not isinstance(value, dict | None)]
    for key, value in tables.items():
        if isinstance(value, dict):
            lines += [f"[{prefix}{key}]", toml(value, f"{prefix}{key}.")]
    return "\n".join(lines)


class Job:
    kind, function = "dmc", "run_dmc"
    keys = MappingProxyType({"walkers": 500, "steps": 200, "equilibration": 50, "time_step": 10.0, "seed": 1})

    def __init__(self, folder):
        folder.mkdir(exist_ok=True)
        self.folder, self.input, self.output = folder, folder / "job.toml", folder / "job.h5"
        self.tables = {
            "molecule": {"geometry": "molecule.xyz"},
            "potential": {"name": "ps-h2o"},
            self.kind: dict(self.keys),
            "output": {},
        }
        self.geometry(WATER).set()

    def geometry(self, text):
        (self.folder / "molecule.xyz").write_text(text, newline="")
        return self

    def set(self, table=None, **keys):
        self.tables[table or self.kind].update(keys)
        self.input.write_text(toml(self.tables))
        return self

    def plug_in(self, body, **keys):
        """`body` becomes `def energy(x)`, and may use `water(x)` and count its `calls`."""
        header = (
            "import os\nimport numpy as np\nimport hpcnn\nwater = hpcnn.load_potential('ps-h2o').energies\ncalls = 0\n"
            "def energy(x):\n    global calls\n    calls += 1\n"
        )
        (self.folder / "surface.py").write_text(header + textwrap.indent(textwrap.dedent(body), "    "))
        return self.set("potential", name=None, python="surface.py:energy", **keys)

    def run(self, **options):
        return getattr(hpcnn, self.function)(self.input, **options)

    def start(self, *arguments, ranks=0, env=None, **options):
        launcher = ["mpiexec", "-n", str(ranks)] if ranks else []
        return subprocess.Popen(
            [*launcher, sys.executable, "-m", f"hpcnn.{self.kind}", str(self.input), *arguments],
            env=os.environ | (env or {}),
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options},
        )

    def command(self, *arguments, **options):
        return finish(self.start(*arguments, **options))

    def wait_for_step(self, step, process):
        deadline = time.monotonic() + 100
        while not (self.output.exists() and hpcnn.read_result(self.output).steps_done >= step):
            assert process.poll() is None and time.monotonic() < deadline, finish(process).stderr
            time.sleep(0.01)

    def files(self):
        return {path.name: path.read_bytes() for path in self.folder.rglob("*") if path.is_file()}

    def contents(self):
        """Every array in the output, as bytes, and the results that must not depend on the ranks."""
        found = {}

        def collect(name, item):
            if isinstance(item, h5py.Dataset):
                found[name] = item[()].tolist() if item.dtype.hasobject else np.asarray(item).tobytes()

        with h5py.File(self.output) as file:
            file.visititems(collect)
        result = hpcnn.read_result(self.output)
        keys = ("complete", "zpe_cm1", "zpe_error_cm1", "walker_steps", "snapshots")
        return found | {key: getattr(result, key, None) for key in keys}


class Fit(Job):
    kind, function = "surface", "fit_surface"
    keys = MappingProxyType({"points": 15000, "hidden": [18, 18], "steps": 400, "batch": 256, "seed": 1})

    @property
    def model(self):
        return self.folder / "job-model.h5"


def made_up_rows(count, seed=0, noise=0.1):
    """A cheap value `low` misses `high` by a known function of `a` and `b`, and by normal noise."""
    random = np.random.default_rng(seed)
    a, b, low = random.uniform(-2, 2, (3, count)).round(5)
    exact = low + a - np.tanh(2 * b)
    return {"name": [f"row {n}" for n in range(count)], "a": a, "b": b, "low": low, "exact": exact} | {
        "high": random.normal(exact, noise).round(5)
    }


def csv_text(columns):
    return "".join(",".join(map(str, row)) + "\n" for row in [columns, *zip(*columns.values(), strict=True)])


class Bootstrap(Job):
    kind, function = "bootstrap", "train_ensemble"

    def __init__(self, folder, rows=120):
        self.folder, self.input, self.output, self.table = (
            folder,
            *(folder / f"job.{end}" for end in ("toml", "h5", "csv")),
        )
        self.tables = {
            "table": {"file": "job.csv", "features": ["a", "b"], "baseline": "low", "target": "high"},
            "bootstrap": {"replicas": 10, "folds": 4, "hidden": 3, "seed": 1},
            "output": {},
        }
        self.table.write_text(csv_text(made_up_rows(rows)))
        self.set()


def finish(process):
    try:
        stdout, stderr = process.communicate(timeout=100)
    except subprocess.TimeoutExpired:
        process.kill()
        raise
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)
