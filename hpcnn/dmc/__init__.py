"""The diffusion Monte Carlo job."""
