"""Arrays that may be NumPy's or CuPy's, without importing CuPy."""

import sys
from typing import Any


def is_on_gpu(array: Any) -> bool:
    return "cupy" in sys.modules and isinstance(array, getattr(sys.modules["cupy"], "ndarray", ()))


def on_host(array: Any) -> Any:
    return array.get() if is_on_gpu(array) else array
