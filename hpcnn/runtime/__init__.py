"""Ranks, signals and progress. Only this package imports mpi4py."""
