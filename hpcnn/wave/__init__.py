"""The wave function in a file: its averages, projections, rotational constants and walkers."""
