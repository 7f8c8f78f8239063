"""Each mistake ends in one message that names its cause, with earlier files untouched."""

import re

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import hpcnn
from hpcnn.dmc.placement import place
from hpcnn.dmc.request import resolve
from hpcnn.dmc.settings import DmcInput, DmcSettings
from hpcnn.draft import Draft
from hpcnn.molecule import read_xyz
from tests.jobs import WATER, finish
from tests.reference import CM1

IN_BOHR = "O 0 0 0\nH 1.4328 1.1071 0\nH -1.4328 1.1071 0"
HOLE = "return np.where(np.linalg.norm(x[:, 0] - x[:, 1], axis=1) > 2.5, -5000 / 219474.63, water(x))"


def refused(job, message, **options):
    before = job.files()
    with pytest.raises(hpcnn.InputError, match=message):
        job.run(**options)
    assert all(job.files()[name] == content for name, content in before.items())


@pytest.mark.parametrize(
    ("table", "keys", "message"),
    [
        ("dmc", {"walker": 5}, r"Unknown key 'dmc.walker'. Did you mean 'walkers'\?"),
        ("dmc", {"timestep": 5}, "Did you mean 'time_step'"),
        ("dmc", {"snapshots": {"evry": 5}}, "'dmc.snapshots.evry'. Did you mean 'every'"),
        ("output", {"walkers": 5}, r"belongs under \[dmc\]"),
        ("dmc", {"walkers": "many"}, "dmc.walkers must be a whole number, not 'many'"),
        ("dmc", {"walkers": 2.5}, "dmc.walkers must be a whole number"),
        ("dmc", {"walkers": True}, "dmc.walkers must be a whole number"),
        ("dmc", {"walkers": 0}, "dmc.walkers must be a whole number >= 1, not 0"),
        ("dmc", {"walkers": 10**12}, "<= 500000000"),
        ("dmc", {"walkers": 5 * 10**8, "runs": 1000}, "GB of memory"),
        ("dmc", {"steps": 10**8, "runs": 2}, "above the limit"),
        ("dmc", {"time_step": -1}, "dmc.time_step must be a number >= 0.01"),
        ("dmc", {"time_step": "nan"}, "dmc.time_step must be"),
        ("dmc", {"time_step": 50}, r"would lower the zero-point energy by about 1\d\d cm-1.*Use 20 or less"),
        ("dmc", {"seed": -1}, "dmc.seed must be"),
        ("dmc", {"equilibration": 200}, "must be less than steps"),
        ("dmc", {"weighting": "continous"}, "Did you mean 'continuous'"),
        ("dmc", {"guide": "morse"}, "dmc.guide cannot be 'morse'"),
        ("dmc", {"device": "tpu"}, "dmc.device cannot be 'tpu'."),
        ("dmc", {"snapshots": {"every": 5}}, "needs dmc.snapshots.descendant_steps"),
        ("dmc", {"snapshots": {"every": 5, "descendant_steps": 6}}, "must not exceed"),
        ("dmc", {"mass_ramp": {"start": 5, "stop": 5}}, "must come after"),
        ("dmc", {"mass_ramp": {"start": 1, "stop": 5, "final_factor": [1, 2]}}, "2 factors for 3 atoms"),
        ("molecule", {"geometry": "absent.xyz"}, "geometry.*absent.xyz: No such file"),
        ("molecule", {"geometry": None}, "needs molecule.geometry"),
        ("molecule", {"masses_amu": [29156.9, 1837.15, 1837.15]}, "electron masses it would be 15.99 amu"),
        ("molecule", {"masses_amu": [16, 1]}, "2 masses for 3 atoms"),
        ("molecule", {"masses_amu": [16, 1, -1]}, r"molecule.masses_amu\[2\] must be a number > 0"),
        ("potential", {"name": "ps-h20"}, "Did you mean 'ps-h2o'"),
        ("potential", {"model": "a.h5"}, "exactly one of"),
        ("potential", {"energy_unit": "eV"}, "only to a python potential"),
        ("potential", {"name": None, "model": "absent.h5"}, "no file.*absent.h5"),
        ("potential", {"name": None, "python": "absent.py:f"}, "no file.*absent.py"),
        ("potential", {"name": None, "python": "surface.py"}, "file.py:function"),
        ("potential", {"name": None, "data": "points.npz"}, "hpcnn surface"),
        ("molecule", {"geometry": "~nobody-here/h2o.xyz"}, "No such file"),
        ("output", {"file": "absent/job.h5"}, "Cannot write.*absent"),
        ("output", {"file": "molecule.xyz"}, "one of the job's inputs"),
    ],
    ids=str,
)
def test_bad_key(job, table, keys, message):
    job.run()
    refused(job.set(table, **keys), message, overwrite=True)


def test_bad_toml_shows_the_line(job):
    job.input.write_text("[dmc]\ntime_step = 1,5\n")
    refused(job, "not valid TOML.*line 2.*time_step = 1,5")
    job.input.write_text("", encoding="utf-16")
    refused(job, "Save it as UTF-8")
    job.input.write_text("")
    refused(job, r"needs a \[molecule\] table")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (WATER.replace("\nO", "\nS"), "takes the atoms O H H, but the geometry has S H H"),
        (WATER.replace("\nO", "\nQq"), "line 3: 'Qq' is not a known element"),
        (WATER.replace("\nH", "\nH2", 1), "line 4: 'H2' could be a numbered atom or an isotope"),
        (WATER.replace("3", "4", 1), "count of 4 atoms, but 3 lines"),
        (WATER + WATER, "one structure"),
        (WATER.replace("0.000000", "nan", 1), "line 3: expected an element and three coordinates"),
        ("", "0 atoms"),
        ("H 0 0 0\n" * 151, "takes 1 to 150"),
        (IN_BOHR, "seems to be in bohr"),
        ("O 0 0 0\nH 0 0 0\nH 1 0 0", "at the geometry given"),
    ],
    ids=range(10),
)
def test_bad_geometry(job, text, message):
    refused(job.geometry(text), message)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return 1 / 0", r"raised ZeroDivisionError: division by zero \(surface.py, line 9\)"),
        ("raise SystemExit(3)", "raised SystemExit"),
        ("return (", "Importing.*SyntaxError"),
        ("return water(x) * np.nan", "returned NaN"),
        ("return water(x)[:, None]", r"returned shape \(1, 1\)"),
        ("return float(water(x)[0])", r"returned shape \(\)"),
        ("water(x)", "returned NoneType"),
        ("return (water(x) - 76.4).astype(np.float32)", "float32 energies near 76.4"),
        ("return water(x) + 0j", "returned complex128"),
        ("return water(x) * 27.2114", "may be in eV"),
        ("return water(x) * 627.5", "may be in kcal/mol"),
        ("return water(x) * 219474.63", "may be in cm-1"),
        ("return water(x / 0.529177)", "length_unit"),
        ("return water(x[:, [2, 0, 1]])", "order O H H.*potential.atoms"),
        ("return -(x**2).sum(axis=(1, 2))", "above the minimum"),
        ("return water(x) + 10.0 * (calls > 100)", "population died"),
        ("return water(x) + 0.2 * (calls % 2 == 0) * (calls > 100)", "population (exploded|died)"),
        ("return water(x) - 1.0 * (calls > 100)", "would explode"),
        ("return water(x) * (np.inf if calls > 100 else 1)", "returned infinity"),
    ],
    ids=range(19),
)
def test_bad_potential(job, body, message):
    job.run()
    refused(job.plug_in(body), message, overwrite=True)


def test_count_with_a_thousands_point_is_ambiguous(job):
    job.input.write_text(job.input.read_text().replace("500", "20.000").replace("10.0", "10.000"))
    refused(job, "dmc.walkers = 20.000 could be 20 or 20000")
    job.input.write_text(job.input.read_text().replace("20.000", "2e2"))
    assert job.run().time_step == 10


BOND = "r = np.linalg.norm(x[:, 0] - x[:, 1], axis=1)\n"


def test_electronvolts_are_noticed_for_heavy_atoms(job):
    job.geometry("I 0 0 0\nCl 2.32 0 0").plug_in(BOND + "return 27.2 * 0.075 * (r - 4.39) ** 2")
    refused(job, "may be in eV")


def test_long_time_step_is_refused_for_a_soft_mode(job):
    job.geometry("Xe 0 0 0\nXe 4.36 0 0").plug_in(BOND + "return 5.6e-4 * (r - 8.24) ** 2").set(time_step=10000)
    refused(job, "would lower the zero-point energy")


def test_long_time_step_in_a_flat_well_is_not_converged(job):
    job.geometry("H 0 0 0").plug_in("return 0.1 * (x**4).sum(axis=(1, 2))").set(time_step=100, steps=4000)
    result = job.set(equilibration=2000).run()
    assert not result.converged and "far from harmonic" in " ".join(result.notes)
    exact = 3 * 0.667986 * (0.1 / 1837.15**2) ** (1 / 3) * CM1
    assert abs(result.zpe_cm1 - result.time_step_bias_cm1 - exact) < 3 * result.zpe_error_cm1


def test_failure_after_a_checkpoint_is_recorded_and_then_forgotten(job):
    job.plug_in("return water(x) * (np.nan if calls > 150 else 1)").set("output", checkpoint_seconds=0)
    refused(job, "NaN")
    failed = hpcnn.read_result(job.output)
    assert "NaN" in failed.failure and failed.steps_done > 0 and "job.h5.failure.xyz" in job.files()
    assert job.plug_in("return water(x)").run().failure is None and "job.h5.failure.xyz" not in job.files()


def test_changed_atom_order_or_arguments_are_different_physics(job):
    (job.folder / "both.py").write_text(
        "import hpcnn\nwater = hpcnn.load_potential('ps-h2o').energies\n"
        "def first(x, keys):\n    keys['calls'] = 1\n    return water(x)\n"
        "def last(x, keys):\n    return water(x[:, [2, 0, 1]])\n"
    )
    job.set("potential", name=None, python="both.py:first", arguments={"wall": 5}).run()
    assert job.set(steps=210).run().complete
    refused(job.set("potential", arguments={"wall": 6}), "potential.arguments is")
    job.set("potential", arguments={"wall": 5}, python="both.py:last", atoms=["H", "H", "O"])
    refused(job, "takes the atoms O H H in the file and H H O in the input")


def test_missing_function_is_suggested(job):
    refused(job.plug_in("return water(x)").set("potential", python="surface.py:energie"), "Did you mean 'energy'")


def test_exploding_population(job):
    """The energy rises slowly, so that the walkers survive, and then drops back."""
    job.plug_in("return water(x) + (0.002 * (calls - 100) if 100 < calls < 200 else 0)").set(steps=400)
    refused(job, "population exploded")


def test_hole_stops_the_run_and_saves_the_geometry(job):
    refused(job.plug_in(HOLE).set(walkers=5000, steps=5000), r"fell 5,000 cm-1 below.*job\.h5\.failure\.xyz")
    result = hpcnn.read_result(job.output)
    assert not result.complete and result.zpe_cm1 is None and "fell" in result.failure
    frame = "\n".join((job.folder / "job.h5.failure.xyz").read_text().splitlines()[:5])
    geometry = read_xyz(job.geometry(frame).folder / "molecule.xyz").geometry
    assert np.linalg.norm(geometry[0] - geometry[1]) > 2.5
    # The failed file holds no work, so the mended potential needs no --overwrite.
    assert job.geometry(WATER).plug_in("return water(x)").set(steps=100).run().complete


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda job: job.geometry(WATER.replace("\nH", "\nD", 1)),
            "molecule is O H H in the file and O D H in the input",
        ),
        (lambda job: job.geometry(WATER.replace("0.757", "0.761")), "geometry has changed"),
        (lambda job: job.set("molecule", masses_amu=[16, 1, 1]), "list of masses"),
        (lambda job: job.set("potential", name="nn-ps-h2o"), "ps-h2o in the file and nn-ps-h2o in the input"),
        (lambda job: job.plug_in("return 1.0001 * water(x)"), "energies differ"),
        (lambda job: job.set(time_step=5, seed=2), "time_step is 10.0 in the file and 5.0 in the input; dmc.seed is 1"),
        (lambda job: job.set(walkers=501), "dmc.walkers"),
        (lambda job: job.set(weighting="continuous"), "dmc.weighting"),
        (lambda job: job.set(mass_ramp={"start": 1, "stop": 2}), "dmc.mass_ramp is not set in the file"),
        (lambda job: job.set(steps=100), "already holds 200 steps"),
        (lambda job: job.output.write_text("notes"), "not the output of an hpcnn DMC job"),
    ],
)
def test_output_from_different_physics(job, change, message):
    job.run()
    change(job)
    refused(job, f"{message}.*--overwrite")
    assert job.run(overwrite=True).complete


def test_edited_python_potential_is_noticed_but_a_comment_is_not(job):
    job.plug_in("return water(x)").run()
    assert job.plug_in("return water(x)  # reviewed").set(steps=210).run().steps_done == 210
    refused(job.plug_in(f"return water(x) + {0.5 / CM1}"), "potential is changed")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda job: job.set(walker=5), "Did you mean"),
        (lambda job: job.set(time_step=5), "different physics"),
        (lambda job: job.plug_in("return water(x[:, :2])"), "raised InputError"),
        (
            lambda job: job.plug_in("return water(x) if os.getenv('PMI_RANK') != '1' or calls < 5 else 1 / 0"),
            "step 205.*Zero",
        ),
        (lambda job: job.plug_in("return water(x) * (np.nan if os.getenv('PMI_RANK') == '2' else 1)"), "NaN"),
        (lambda job: job.plug_in("return water(x)[os.getenv('PMI_RANK') == '1' :]"), "returned shape"),
        (lambda job: job.plug_in("return water(x) + 10.0 * (calls > 9)"), "died"),
    ],
)
def test_all_ranks_stop_with_one_message(job, change, message):
    job.plug_in("return water(x)").run()
    change(job.set(steps=300))
    before = job.output.read_bytes()
    done = job.command(ranks=3)
    assert done.returncode == 2
    assert len(done.stderr.splitlines()) == 1 and re.search(message, done.stderr)
    assert job.output.read_bytes() == before


def test_failure_in_one_group_stops_the_others(job):
    job.plug_in("return water(x) if os.getenv('PMI_RANK') != '1' else 1 / 0").set(runs=2, steps=10**7)
    done = job.command(ranks=2)
    assert done.returncode == 2 and "step 1 of run 1" in done.stderr


def test_crash_on_one_rank_aborts_the_rest(job):
    job.plug_in("if os.getenv('PMI_RANK') == '1': raise KeyboardInterrupt\nreturn water(x)")
    assert job.command(ranks=2).returncode == 1


@pytest.mark.parametrize("variable", ["SLURM_STEP_NUM_TASKS", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE"])
def test_launcher_that_makes_every_task_rank_zero(job, variable):
    before = job.files()
    for done in map(finish, [job.start(env={variable: "2"}) for _ in range(2)]):
        assert done.returncode == 2 and "--mpi=" in done.stderr and len(done.stderr.splitlines()) == 1
    assert job.files() == before


def test_plain_python_and_mpiexec_inside_a_batch_script(job):
    assert job.command(env={"SLURM_NTASKS": "2"}).returncode == 0
    assert job.command("--overwrite", ranks=2, env={"SLURM_STEP_NUM_TASKS": "1"}).returncode == 0


VALUES = st.recursive(
    st.booleans() | st.integers(-5, 10**20) | st.floats() | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["start", "stop", "every", "x"]), inner)
    ),
    max_leaves=4,
)


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(key=st.sampled_from(DmcSettings.__struct_fields__), value=VALUES)
def test_any_value_is_taken_or_refused_by_name(job, key, value):
    tables = job.tables | {"molecule": {"geometry": job.folder / "molecule.xyz"}, "dmc": {key: value}}
    try:
        resolved = resolve(Draft(tables, DmcInput, "dmc"), overwrite=True).input.dmc
    except hpcnn.InputError as error:
        assert key in str(error)
    else:
        assert 0 <= resolved.equilibration < resolved.steps and resolved.seed >= 0 and 0 < resolved.time_step < 1e5


@given(walkers=st.integers(1, 10**5), runs=st.integers(1, 20), size=st.integers(1, 40), coordinator=st.booleans())
def test_every_run_has_one_group_and_every_worker_has_a_run(walkers, runs, size, coordinator):
    dmc = DmcSettings(walkers=walkers, runs=runs)
    placements = [place(dmc, rank, size, coordinator and size > 1, "cpu") for rank in range(size)]
    assert sorted(run for placement in set(placements) for run in placement.runs) == list(range(runs))
    assert [bool(placement.runs) for placement in placements] == [size == 1 or not coordinator] + [True] * (size - 1)
