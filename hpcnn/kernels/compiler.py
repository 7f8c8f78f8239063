"""Marks functions as physics, and compiles CPU kernels into a cache that cannot go stale."""

import functools
import hashlib
import platform
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba
from numba.core import event
from numba.extending import register_jitable

from hpcnn.storage.cache import cache_subfolder

# One number per walker: a scalar on CUDA, a vector of lanes on the CPU.
type Value = Any
# Indexable storage with one Value per row, such as a walker's coordinates.
type Column = Any
# Indexable storage shared by all walkers, such as a network's weights.
type Table = Any


# Kernels allocate nothing, so they need no reference counting.
OPTIONS = {"error_model": "numpy", "_nrt": False}
INLINED = {**OPTIONS, "forceinline": True}

_COMPILED_PACKAGES = ("kernels", "potentials", "dmc")


def physics[Function: Callable[..., Any]](function: Function) -> Function:
    """Let CPU and CUDA kernels call a plain Python function, inlined."""
    return register_jitable(**INLINED)(function)


def kernel[Function: Callable[..., Any]](function: Function, variant: str = "") -> Function:
    """Compile a CPU entry point on its first call, and keep the machine code on disk."""
    return cached(functools.partial(numba.njit, **OPTIONS), numba.config, function, variant)


def cached(jit: Callable[..., Any], config: Any, function: Callable[..., Any], variant: str) -> Any:
    """Apply a compiler's decorator, with its cache in `cache_folder`.

    The `variant` names all that the function closes over, and must be called with one set of argument
    types. It then has a cache file to itself, and ranks that start together cannot mix their entries up.
    """
    function.__qualname__ = f"{function.__name__}_{hashlib.sha256(variant.encode()).hexdigest()[:20]}"
    folder = cache_folder()
    previous, config.CACHE_DIR = config.CACHE_DIR, str(folder)
    try:
        compiled = jit(cache=folder is not None)(function)
    finally:
        config.CACHE_DIR = previous
    save = compiled._cache.save_overload

    def save_if_there_is_room(*arguments: Any) -> None:
        with suppress(OSError):
            save(*arguments)

    compiled._cache.save_overload = save_if_there_is_room
    # Numba's own key would pickle the closure, which differs between processes if it holds compiled functions.
    compiled._cache._index_key = lambda signature, generator: (signature, generator.magic_tuple())
    return compiled


def announce_compilation(say: Callable[[str], None]) -> AbstractContextManager[Any]:
    """Within this block, explain the pause the first time that a kernel is not in the cache."""

    class Announcer(event.Listener):
        announced = False

        def on_start(self, _: Any) -> None:
            if not self.announced:
                again = (
                    "once for this processor" if cache_folder() else "set HPCNN_CACHE to a writable folder to keep them"
                )
                say(f"Compiling kernels ({again})")
            self.announced = True

        def on_end(self, _: Any) -> None:
            pass

    return event.install_listener("numba:compile", Announcer())


@functools.cache
def processor_features() -> str:
    """The instruction sets that Numba compiles for, as LLVM spells them."""
    if numba.config.CPU_FEATURES is not None:
        return numba.config.CPU_FEATURES
    return llvmlite.binding.get_host_cpu_features().flatten()


@functools.cache
def cache_folder() -> Path | None:
    """A writable folder named for the sources, compiler and processor, or None if there is none.

    Numba alone would not notice a change to a callee in another file.
    """
    processor = numba.config.CPU_NAME or llvmlite.binding.get_host_cpu_name()
    toolchain = (numba.__version__, sys.version, platform.machine(), processor, processor_features())
    digest = hashlib.sha256(repr(toolchain).encode())
    for package in _COMPILED_PACKAGES:
        for source in sorted((Path(__file__).parents[1] / package).glob("*.py")):
            digest.update(source.read_bytes())
    return cache_subfolder(digest.hexdigest()[:20])
