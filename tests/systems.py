"""Systems and model problems for the tests of DMC's modes."""

import functools
import textwrap

import numpy as np

import hpcnn
from hpcnn.dmc.system import prepare_system
from hpcnn.molecule import Molecule, read_xyz
from hpcnn.units import CM1_PER_HARTREE
from tests.jobs import ROOT

MASS, OMEGA = 1728.0, 0.017  # an OH stretch, in atomic units
OSCILLATOR = f"return 0.5 * {MASS} * {OMEGA}**2 * x[:, 0, 0] ** 2"


@functools.cache
def water():
    """The geometry has H, O, D, so that its order is not the potential's, which is O, H, D."""
    x = read_xyz(ROOT / "inputs" / "h2o.xyz").geometry[[1, 0, 2]]
    molecule = Molecule(("H", "O", "D"), ("H", "O", "H"), np.array([1.007825, 15.994915, 2.014102]), x)
    return prepare_system(molecule, hpcnn.load_potential("ps-h2o"))[1]


def near_minimum(system, count, seed=0):
    return system.minimum[system.order] + np.random.default_rng(seed).normal(0, 0.12, (count, len(system.order), 3))


def script(folder, text, name="own.py"):
    (folder / name).write_text("import numpy as np\n" + textwrap.dedent(text))


def model(job, body=OSCILLATOR, coordinates=((0.0,),), masses=(MASS,)):
    script(job.folder, "def energy(x):\n" + textwrap.indent(textwrap.dedent(body), "    "), "model.py")
    job.set("molecule", geometry=None, coordinates_bohr=coordinates, masses_au=masses)
    return job.set("potential", name=None, python="model.py:energy")


def oscillator_level(quanta, time_step, omega=OMEGA):
    """In cm-1, with the exact bias of an unguided time step."""
    return (2 * quanta + 1) * np.arcsinh(omega * time_step / 2) / time_step * CM1_PER_HARTREE


def agrees(value, error, exact, largest_error):
    assert 0 < error < largest_error and abs(value - exact) < 3.5 * error, (value, error, exact)
