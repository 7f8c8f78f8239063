"""Heats of formation: from a molecule to a DFT value, and from that to a prediction with an error bar."""
