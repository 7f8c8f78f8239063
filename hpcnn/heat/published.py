"""The network in Table 2 of Sun et al., J. Phys. Chem. A 118, 9120 (2014)."""

import numpy as np

from hpcnn.bootstrap.network import Network

# The paper's ten descriptors, then the heat, from its Table 1 and text. The largest multiplicity is assumed.
LOW = np.array([-313.86, 0, 0, 0, 0, 0, 0, 0, 1, 0, -321.30])
HIGH = np.array([140.98, 34, 20, 4, 12, 6, 8, 4, 3, 7.92, 142.50])
_HIDDEN = np.array(
    [
        [-0.4728, 0.7283, -0.2655, 0.4112, -0.2791],
        [0.8819, 0.6254, 0.182, 0.061, -0.2824],
        [-0.6088, -0.2419, 0.7553, -0.1927, 0.1495],
        [-0.3918, -0.0465, -0.4284, -0.4006, 0.0197],
        [-0.4434, -0.5073, 0.3835, 1.1422, 0.6131],
        [-0.1965, -0.1683, -0.2515, 0.4026, 0.2715],
        [0.5701, -0.3275, 0.744, -0.1042, -0.3156],
        [0.2404, 0.0275, 0.3355, 0.1978, -0.0267],
        [-0.1895, -0.0113, -0.5858, -0.3143, -0.0225],
        [0.4806, 0.0554, -0.3556, 0.1975, -0.1047],
        [0.7526, 0.6688, -0.1389, 0.8465, 0.5464],
    ]
)
_OUTPUT = np.array([-0.6256, 0.7136, -0.2280, 0.5570, -1.3347, -0.1075])


def heats(features: np.ndarray) -> np.ndarray:
    """kcal/mol, from (molecules, the ten descriptors)."""
    weights = np.concatenate([_HIDDEN.T.ravel(), _OUTPUT])
    return Network(LOW, HIGH, weights, np.zeros((len(weights),) * 2), np.array(0.0)).predict(features)[0]
