"""Whether a folder can take captures."""

import os
import shutil
from pathlib import Path

from hangscope._errors import HangscopeError

_LEAST_FREE_BYTES = 256 * 2**20


def check_folder(folder: Path) -> int:
    """Returns the free bytes, if captures could be written there."""
    try:
        folder = folder.absolute()
    except FileNotFoundError as error:
        raise HangscopeError("the working directory has been removed", "Name a folder with --output.") from error
    existing = next(each for each in (folder, *folder.parents) if os.path.exists(each))
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        raise HangscopeError(f"{existing} is not a folder that can be written to", "Choose another with --output.")
    if (free := shutil.disk_usage(existing).free) < _LEAST_FREE_BYTES:
        raise HangscopeError(f"{existing} has only {free >> 20} MiB free", "Choose another folder with --output.")
    return free
