"""The jobs that need only a molecule and a potential: harmonic modes, and the levels of a triatomic."""
