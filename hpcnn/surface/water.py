"""Makes the shipped water network: `python -m hpcnn.surface.water inputs/h2o.xyz hpcnn/data/nn-ps-h2o.h5`."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from hpcnn.molecule import read_xyz
from hpcnn.potentials.catalogue import load_potential
from hpcnn.potentials.model import write_model
from hpcnn.potentials.network import network_potential
from hpcnn.surface.sampling import sample
from hpcnn.surface.training import fit
from hpcnn.units import CM1_PER_HARTREE

_TRAINING_SEED, _LIGHT_SEED, _TEST_SEED = 1, 2, 3
_HIDDEN, _ADAM_STEPS, _NEWTON_STEPS = (18, 18, 18), 20000, 600


def main() -> None:
    parser = argparse.ArgumentParser(description="Fit a network to the Partridge-Schwenke surface.")
    parser.add_argument("geometry", type=Path)
    parser.add_argument("model", type=Path)
    options = parser.parse_args()
    molecule, source = read_xyz(options.geometry), load_potential("ps-h2o")
    usual, _ = sample(molecule, source, 300, _TRAINING_SEED)
    # Far lighter walkers reach dissociation and the repulsive wall, and leave no room for a hole.
    light, _ = sample(molecule, source, 300, _LIGHT_SEED, lightest=0.003)
    training = np.concatenate([usual, light[-len(light) // 4 :]])
    model = fit(
        source.elements,
        training,
        source.energies(training),
        descriptor="sorted-exponential",
        hidden=_HIDDEN,
        adam_steps=_ADAM_STEPS,
        newton_steps=_NEWTON_STEPS,
        seed=_TRAINING_SEED,
        report=lambda step, loss: print(f"step {step}: loss {loss:.3e}", flush=True),
    )
    network = network_potential(model, "")
    scaled_error, ground_state_error = (
        float(np.abs(network.energies(test) - source.energies(test)).mean() * CM1_PER_HARTREE)
        for test in sample(molecule, source, 2000, _TEST_SEED)
    )
    provenance = {
        "source": source.name,
        "citation": source.citation,
        "method": f"{len(training)} geometries from mass-scaled DMC (seeds {_TRAINING_SEED} and {_LIGHT_SEED}); "
        f"{_ADAM_STEPS} Adam and {_NEWTON_STEPS} Levenberg-Marquardt steps; tested on another run (seed {_TEST_SEED})",
        "ground_state_mae_cm1": ground_state_error,
        "mass_scaled_mae_cm1": scaled_error,
    }
    write_model(options.model, replace(model, zero_hartree=source.zero_hartree, provenance=provenance))
    print(f"Mean absolute error: {ground_state_error:.3f} cm-1 in the ground state, {scaled_error:.3f} mass-scaled")


if __name__ == "__main__":
    main()
