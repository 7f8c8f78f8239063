"""Model problems in one and two dimensions."""

import pytest

import hpcnn
from hpcnn.cli import main
from hpcnn.errors import InputError
from hpcnn.units import CM1_PER_HARTREE, ELECTRON_MASSES_PER_AMU
from tests.systems import MASS, OMEGA, agrees, model, oscillator_level

LONG = {"walkers": 4000, "steps": 3000, "equilibration": 200, "weighting": "continuous", "guide": "none"}


def test_harmonic_oscillator_in_reduced_units(job):
    model(job, "return np.squeeze(7 + 0.5 * (x - 3) ** 2)", [[-1.0]], [1.0]).set(**LONG, time_step=0.2)
    result = job.run()
    agrees(result.zpe_cm1, result.zpe_error_cm1, oscillator_level(0, 0.2, omega=1.0), 200)
    assert result.converged and result.harmonic_zpe_cm1 == pytest.approx(CM1_PER_HARTREE / 2)


def test_morse_oscillator(job):
    depth = 0.1
    body = f"return {depth} * (1 - np.exp(-{OMEGA * (MASS / 2 / depth) ** 0.5} * (x[:, 0, 0] - 1.8))) ** 2"
    model(job, body, [[1.9]], None).set("molecule", masses_amu=[MASS / ELECTRON_MASSES_PER_AMU]).set(**LONG)
    result = job.run()
    exact = (OMEGA / 2 - OMEGA**2 / (16 * depth)) * CM1_PER_HARTREE  # 40 cm-1 below the harmonic energy
    agrees(result.zpe_cm1 - result.time_step_bias_cm1, result.zpe_error_cm1, exact, 3)


def test_two_particles_in_two_dimensions(job):
    body = f"""
        assert x.shape[1:] == (2, 2)
        return 0.5 * {MASS * OMEGA**2} * ((x[:, 0] - x[:, 1]) ** 2 * [1, 0.25]).sum(axis=1)
    """
    result = model(job, body, [[0, 0], [0.1, 0.2]], [1.5 * MASS, 3 * MASS]).set(**LONG).run()
    agrees(result.zpe_cm1, result.zpe_error_cm1, oscillator_level(0, 10) + oscillator_level(0, 10, OMEGA / 2), 4)


def test_a_model_restarts_to_the_bit_and_has_a_report(job):
    model(job).set(snapshots={"every": 10, "descendant_steps": 5}).run()
    whole = job.contents()
    job.set(steps=120).run(overwrite=True)
    job.set(steps=200).run()
    assert job.contents() == whole
    assert main(["report", str(job.output)]) == 0
    with pytest.raises(InputError, match="number of dimensions is 1 in the file and 2"):
        job.set("molecule", coordinates_bohr=[[0, 0]]).run()


@pytest.mark.parametrize(
    ("table", "keys", "message"),
    [
        ("molecule", {"geometry": "molecule.xyz"}, "has no geometry file"),
        ("molecule", {"coordinates_bohr": [[0], [0, 1]]}, "the same one, two or three"),
        ("molecule", {"coordinates_bohr": []}, "1 to 150 particles"),
        ("molecule", {"coordinates_bohr": [0.0]}, "coordinates_bohr.* must be a list"),
        ("molecule", {"masses_amu": [1]}, "exactly one of masses_amu and masses_au"),
        ("molecule", {"masses_au": [1, 1]}, "2 masses for the 1 particles"),
        ("molecule", {"coordinates_bohr": None, "geometry": "molecule.xyz"}, "masses_au applies only to a model"),
        ("potential", {"python": None, "name": "ps-h2o"}, "needs potential.python"),
        ("dmc", {"time_step": 100}, "would lower the zero-point energy"),
    ],
)
def test_bad_models_are_refused(job, table, keys, message):
    with pytest.raises(InputError, match=message):
        model(job).set(table, **keys).run()


def test_other_jobs_refuse_a_model(job):
    model(job, "return (x**2).sum(axis=(1, 2))", [[0], [1], [2]], [1, 1, 1])
    with pytest.raises(InputError, match="model problem"):
        hpcnn.levels(job.input)
    with pytest.raises(InputError, match="model problem"):
        hpcnn.fit_surface({key: job.tables[key] for key in ("molecule", "potential")})
