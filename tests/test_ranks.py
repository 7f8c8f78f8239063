"""Run on real ranks by `make test`: mpiexec -n 3 python -m mpi4py -m pytest -x --only-mpi."""

import numpy as np
import pytest

import hpcnn
from hpcnn.dmc.physics import FIXED_ONE
from hpcnn.dmc.population import Population, even_split, with_room
from hpcnn.runtime.ranks import Ranks, world
from tests.jobs import ROOT

pytestmark = pytest.mark.mpi(min_size=2)


def shard(values, counts, ranks):
    """A population whose ancestors number the walkers, and whose weights are `values`."""
    population = Population(0, 1, 5, len(values), ranks)
    population.first, population.count = int(sum(counts[: ranks.rank])), int(counts[ranks.rank])
    population.matrix = with_room(5, population.count)
    population.become_ancestors()
    population.weights[:] = values[population.ancestors]
    return population


def random_shards(seed, size):
    generator = np.random.default_rng(seed)
    counts = generator.multinomial(generator.choice([1, 3, 50, 40000]), generator.dirichlet([0.3] * size))
    return generator.exponential(size=counts.sum()).astype(np.float32), counts


@pytest.mark.parametrize("seed", range(25))
def test_rebalancing_keeps_every_walker_in_order(seed):
    ranks = world()
    values, counts = random_shards(seed, ranks.size)
    population = shard(values, counts, ranks)
    population.rebalance(counts, with_room(5, 0))
    start, stop = even_split(len(values), ranks.size)[ranks.rank : ranks.rank + 2]
    np.testing.assert_array_equal(population.ancestors, np.arange(start, stop))
    np.testing.assert_array_equal(population.weights, values[start:stop])


@pytest.mark.parametrize("seed", range(25))
def test_comb_across_ranks_equals_the_comb_on_one(seed):
    values, counts = random_shards(seed, world().size)
    parents = []
    for ranks, sizes in ((world(), counts), (Ranks(), [len(values)])):
        population = shard(values, sizes, ranks)
        weight = np.rint(population.weights * FIXED_ONE).astype(np.int64).sum()
        new_counts, _ = population.comb(np.array(ranks.allgather(weight)), seed * 10**8, with_room(5, 0))
        assert new_counts.tolist() == ranks.allgather(population.count)
        parents.append(np.concatenate(ranks.allgather(population.ancestors)))
    np.testing.assert_array_equal(*parents)


def test_an_error_on_one_rank_reaches_all():
    ranks = world()

    def work():
        if ranks.rank == 1:
            raise hpcnn.InputError("on rank 1")

    with pytest.raises(hpcnn.InputError, match="on rank 1"):
        ranks.on_each(work)


def test_failed_consumer_does_not_strand_the_senders():
    def consume(items):
        raise hpcnn.JobError(f"failed at {next(items)}")

    with pytest.raises(hpcnn.JobError, match="failed at 0"):
        world().funnel(range(5), consume)
    assert world().funnel([world().rank], list) == list(range(world().size))


@pytest.mark.parametrize("weighting", ["discrete", "continuous"])
def test_job_from_python_on_all_ranks_equals_one(tmp_path, weighting):
    ranks = world()

    def run(group, output):
        tables = {
            "molecule": {"geometry": ROOT / "inputs" / "h2o.xyz"},
            "potential": {"name": "ps-h2o"},
            "dmc": {"walkers": 2000, "steps": 300, "time_step": 10, "seed": 4, "weighting": weighting},
            "output": {"file": output},
        }
        return hpcnn.run_dmc(tables, ranks=group)

    together, alone = run(ranks, ranks.broadcast(tmp_path / "all.h5")), run(Ranks(), tmp_path / f"{ranks.rank}.h5")
    assert together.ranks == ranks.size
    assert (together.zpe_cm1, together.zpe_error_cm1) == (alone.zpe_cm1, alone.zpe_error_cm1)
