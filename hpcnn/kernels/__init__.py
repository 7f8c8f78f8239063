"""The thin device layers under the per-walker physics."""
