"""Sampling a potential and fitting a network to it."""
