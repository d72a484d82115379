"""The command's entry."""

import gc
import os
import sys


def main() -> int:
    """hangscope runs in its job's environment, whose `random.py` or old numpy must not shadow what it imports."""
    try:
        theirs = {os.path.abspath(entry) for entry in ["", *os.environ.get("PYTHONPATH", "").split(os.pathsep)]}
        sys.path.sort(key=lambda entry: os.path.abspath(entry) in theirs)
    except FileNotFoundError:  # the working directory has been removed; contextlib may not be imported yet
        pass
    from hangscope._cli.main import main as run_command

    status = run_command()
    gc.freeze()  # else Python takes the analysis apart object by object as it exits, for up to a second
    return status


if __name__ == "__main__":
    sys.exit(main())
