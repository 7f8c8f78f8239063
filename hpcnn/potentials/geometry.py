"""Per-walker geometry. A walker's column holds x, y and z of each atom in turn."""

from hpcnn.kernels.compiler import Column, Value, physics


@physics
def squared_distance(x: Column, first: int, second: int) -> Value:
    dx = x[3 * first] - x[3 * second]
    dy = x[3 * first + 1] - x[3 * second + 1]
    dz = x[3 * first + 2] - x[3 * second + 2]
    return dx * dx + dy * dy + dz * dz
