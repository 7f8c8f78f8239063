"""Where work that can be redone is kept."""

import os
from pathlib import Path


def cache_subfolder(name: str) -> Path | None:
    """A writable folder in the user's cache, or None if there is none."""
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = Path(os.environ.get("HPCNN_CACHE") or Path(user_cache, "hpcnn"), name)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return None
    return folder if os.access(folder, os.W_OK) else None
