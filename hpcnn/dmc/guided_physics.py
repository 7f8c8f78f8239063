"""One walker's importance-sampled step (Reynolds et al., J. Chem. Phys. 77, 5593), in passes that any device runs.

The first pass proposes a move. The guide and the potential are then evaluated there, by kernels or on the host, and
the last pass accepts the move or not. A walker's column and its proposal's have these rows:

    walker      coordinates, ancestor,          drift,              ln |psi|, local energy,   sign, weight
    proposal    coordinates, a uniform deviate, gradient of ln psi, ln |psi|, kinetic energy, sign, potential, outside

A step that is not `moving` only fills in a walker's drift, ln |psi|, local energy and sign.
"""

import numpy as np

from hpcnn.dmc import guide_physics
from hpcnn.dmc.physics import bounded, diffuse, excess_and_growth, is_sound, reweighted
from hpcnn.kernels.compiler import Column, Table, Value, physics
from hpcnn.kernels.maths import LOG2_E, exp2, for_each, sqrt, where
from hpcnn.kernels.philox import Stream
from hpcnn.potentials.geometry import squared_distance

# Counted from row 6 x atoms.
LOG, ENERGY, SIGN, WEIGHT, OUTSIDE = range(1, 6)
KINETIC, POTENTIAL = ENERGY, WEIGHT
# A local energy can be far too low where the guide is poor. This cap on its effect lifts as the step shrinks.
_LARGEST_GAIN = 0.5
_ZERO, _HALF, _ONE = np.float32(0.0), np.float32(0.5), np.float32(1.0)


@physics
def propose(old: Column, new: Column, widths: Table, atoms: int, walker: Value, stream: Stream, moving: bool) -> None:
    for row in range(3 * atoms):
        new[row] = old[row] + old[3 * atoms + 1 + row]
    new[3 * atoms] = diffuse(new, new, widths, atoms, walker, stream)
    if not moving:
        for row in range(3 * atoms):
            new[row] = old[row]


@physics
def apply_guide(
    proposal: Column, atoms: int, x: Column, gradient: Column, work: Column, layout: Table, numbers: Table
) -> None:
    """The other columns are scratch."""
    for row in range(3 * atoms):
        x[row], gradient[row] = proposal[row], _ZERO
    value, curvature = guide_physics.evaluate(x, gradient, work, layout, numbers)
    for atom in range(atoms):
        for row in range(3 * atom, 3 * atom + 3):
            proposal[3 * atoms + 1 + row] = slope = gradient[row]
            curvature += slope * slope * numbers[atom]
    proposal[6 * atoms + LOG], proposal[6 * atoms + SIGN] = value, _ONE
    proposal[6 * atoms + KINETIC] = curvature * np.float32(-0.5)


@physics
def judge(
    old: Column, proposal: Column, widths: Table, atoms: int, pairs: Table, lengths: Table, confine: bool, moving: bool
) -> tuple[Value, Value]:
    """Whether the move is accepted, and whether it would leave the starting structure, which `confine` forbids."""
    accepted, strays = _accepts(old, proposal, widths, atoms), _has_strayed(proposal, pairs, lengths)
    if confine:
        # A walker that starts outside may move until it is in.
        accepted = accepted & ((accepted ^ strays) | _has_strayed(old, pairs, lengths))
    return accepted | (for_each(old[0], 0.0 if moving else 1.0) > _ZERO), strays


@physics
def _has_strayed(x: Column, pairs: Table, lengths: Table) -> Value:
    """`pairs` is their count, then two atoms each; `lengths` a bound on the summed squared changes, then distances."""
    total = for_each(x[0], 0.0)
    for pair in range(1, pairs[0] + 1):
        change = sqrt(squared_distance(x, pairs[2 * pair - 1], pairs[2 * pair])) - lengths[pair]
        total += change * change
    return total > lengths[0]


@physics
def _accepts(old: Column, proposal: Column, widths: Table, atoms: int) -> Value:
    """The Metropolis test, which also turns the proposal's gradient into its drift. It refuses NaN, and a node."""
    at, drift = 6 * atoms, 3 * atoms + 1
    exponent = (proposal[at + LOG] - old[at + LOG]) * np.float32(2.0)
    for atom in range(atoms):
        first, spread = 3 * atom, widths[atom] * widths[atom]
        gx, gy, gz = proposal[drift + first], proposal[drift + first + 1], proposal[drift + first + 2]
        # The drift never exceeds two widths of the diffusion, however steep the guide is.
        size = (gx * gx + gy * gy + gz * gz) * (spread * np.float32(0.25))
        scale, change = spread / sqrt(sqrt(size * size + _ONE)), for_each(gx, 0.0)
        for row in range(first, first + 3):
            before, after, move = old[drift + row], proposal[drift + row] * scale, proposal[row] - old[row]
            proposal[drift + row] = after
            change += (before + after) * (move + (after - before) * _HALF)
        exponent -= change * (_ONE / spread)
    chance = exp2(where(exponent > _ZERO, _ZERO, exponent) * np.float32(LOG2_E))
    kinetic = proposal[at + KINETIC]
    return (proposal[3 * atoms] < chance) & (proposal[at + SIGN] == old[at + SIGN]) & (kinetic - kinetic == _ZERO)


@physics
def settle(
    old: Column, proposal: Column, new: Column, atoms: int, accepted: Value, limits: tuple, moving: bool
) -> tuple[Value, Value, Value]:
    """Write the walker after the step. Returns its weight, its (E_L - E_ref) dtau, and whether it is sound.

    A rejected move takes no imaginary time. That makes the effective time step right place by place, and a walker
    that is stuck cannot multiply.
    """
    at, (reference, time_step, floor) = 6 * atoms, limits
    for row in range(3 * atoms):
        new[row] = where(accepted, proposal[row], old[row])
        new[3 * atoms + 1 + row] = where(accepted, proposal[3 * atoms + 1 + row], old[3 * atoms + 1 + row])
    new[3 * atoms] = old[3 * atoms]
    new[at + LOG] = where(accepted, proposal[at + LOG], old[at + LOG])
    new[at + SIGN] = where(accepted, proposal[at + SIGN], old[at + SIGN])
    energy = where(accepted, proposal[at + KINETIC] + proposal[at + POTENTIAL], old[at + ENERGY])
    midway, lowest = (energy + old[at + ENERGY]) * _HALF, reference - np.float32(_LARGEST_GAIN) / time_step
    _, growth = excess_and_growth(where(midway < lowest, lowest, midway), reference, time_step)
    weight = old[at + WEIGHT]
    if moving:
        weight = reweighted(weight, where(accepted, growth, _ONE))
    new[at + ENERGY], new[at + WEIGHT] = energy, weight
    excess = bounded((energy - reference) * time_step)
    return weight, excess, is_sound(where(accepted, proposal[at + POTENTIAL], _ZERO), growth, floor)
