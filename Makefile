# Everything is installed into .venv, MPI included.
PYTHON ?= python$(shell cat .python-version)
RANKS ?= 2
CUDA ?= 13
BIN := .venv/bin
# The tests start more ranks than a small machine has cores.
YIELD := MPIR_CVAR_ENABLE_HEAVY_YIELD=1

.PHONY: install example test test-long lint accuracy speed gpu

install: .venv/.mpich

example: .venv/.mpich
	$(BIN)/mpiexec -n $(RANKS) $(BIN)/python -m hpcnn.dmc inputs/h2o.toml

# Without `-m mpi4py` and `-x`, a test that fails on one rank would hang the others.
test: .venv/.dev
	$(BIN)/python -m pytest -q -n 2 -m "not mpi and not long"
	$(YIELD) $(BIN)/mpiexec -n 3 $(BIN)/python -m mpi4py -m pytest -q -x --only-mpi -p no:cacheprovider tests/test_ranks.py

test-long: .venv/.dev
	$(BIN)/python -m pytest -q -n 2 -m long

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

accuracy: .venv/.mpich
	$(BIN)/python -m benchmarks.accuracy --ranks $(RANKS)

speed: .venv/.dev .venv/.benchmark
	$(BIN)/python -m benchmarks.speed

gpu: .venv/.gputest .venv/.benchmark .venv/.cuda$(CUDA)
	$(BIN)/python -m pytest -q --gpu -n 8 tests/test_gpu.py
	$(BIN)/python -m benchmarks.gpu

$(BIN)/python:
	$(PYTHON) -m venv .venv

# One stamp file for each extra.
.venv/.%: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[mpich,$*]"
	touch $@
