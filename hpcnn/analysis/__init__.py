"""Error bars, harmonic estimates and averages over the wave function."""
