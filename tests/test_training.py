import numpy as np
import pytest

import hpcnn
from hpcnn.molecule import read_xyz
from hpcnn.potentials.model import write_model
from hpcnn.surface.sampling import sample
from hpcnn.surface.training import fit
from tests.jobs import EXACT_H2O_SHIFT, EXACT_ZPE
from tests.reference import CM1


def test_sample_fit_and_run(job):
    molecule, source = read_xyz(job.folder / "molecule.xyz"), hpcnn.load_potential("ps-h2o")
    training, ground_state = sample(molecule, source, 60, seed=1)
    assert source.energies(ground_state).mean() * CM1 == pytest.approx(EXACT_ZPE["H2O"], rel=0.1)
    assert source.energies(training[-60:]).mean() > 2 * source.energies(ground_state).mean()
    model = fit(
        source.elements,
        training,
        source.energies(training),
        descriptor="sorted-exponential",
        hidden=(12, 12),
        adam_steps=2000,
        newton_steps=80,
        seed=1,
    )
    write_model(job.folder / "model.h5", model)
    _, unseen = sample(molecule, source, 200, seed=2)
    errors = hpcnn.load_potential(job.folder / "model.h5").energies(unseen) - source.energies(unseen)
    assert np.abs(errors).mean() * CM1 < 5
    result = job.set("potential", name=None, model="model.h5").set(walkers=5000, steps=2000, equilibration=200).run()
    assert abs(result.zpe_cm1 - EXACT_ZPE["H2O"] - EXACT_H2O_SHIFT[10.0]) < 3 * result.zpe_error_cm1 < 25
