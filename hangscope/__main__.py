"""The command's entry."""

import os
import sys
from contextlib import suppress


def main() -> int:
    """hangscope runs in its job's environment, whose `random.py` or old numpy must not shadow what it imports."""
    with suppress(FileNotFoundError):  # the working directory has been removed
        theirs = {os.path.abspath(entry) for entry in ["", *os.environ.get("PYTHONPATH", "").split(os.pathsep)]}
        sys.path.sort(key=lambda entry: os.path.abspath(entry) in theirs)
    from hangscope._cli.main import main as run_command

    return run_command()


if __name__ == "__main__":
    sys.exit(main())
