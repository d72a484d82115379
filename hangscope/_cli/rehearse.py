"""hangscope doctor --rehearse"""

import argparse
import json
import os
import platform
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from hangscope import __version__
from hangscope._errors import HangscopeError

if TYPE_CHECKING:
    from hangscope._snapshot.model import Snapshot


def rehearse(arguments: argparse.Namespace) -> bool:
    """Whether it passed."""
    from hangscope._cli.progress import showing_progress
    from hangscope._live.rehearsal import flow
    from hangscope._report.templating import render_text

    record = arguments.output
    if record and (record.is_dir() or not os.access(record.parent, os.W_OK)):
        raise HangscopeError(f"cannot write the record to {record}", "Name a file, such as rehearsal.tar.gz.")
    with tempfile.TemporaryDirectory(prefix="hangscope-") as folder:
        with showing_progress() as progress:
            rehearsal = flow.rehearse(Path(folder), arguments.cuda_gdb, progress)
        snapshot = rehearsal.snapshot
        document = {
            "schema": 1,
            "passed": rehearsal.passed,
            "versions": {"hangscope": __version__, "Linux": platform.release(), **rehearsal.versions},
            "paused_seconds": snapshot.paused_seconds if snapshot else None,
            "steps": [asdict(step) for step in rehearsal.steps],
        }
        text = render_text("rehearsal.txt.j2", record=record, **document)
        try:
            print(json.dumps(document) if arguments.json else text.rstrip(), flush=True)
        finally:
            if record:
                _keep_record(record, Path(folder), text, snapshot)
    return rehearsal.passed


def _keep_record(path: Path, folder: Path, text: str, snapshot: "Snapshot | None") -> None:
    """A bundle, with the verdict and the conversation with cuda-gdb."""
    from hangscope._cli.bundle import pack

    files = {folder / "rehearsal.txt": text, folder / "mi.log": snapshot.mi_log if snapshot else ""}
    for file, content in files.items():
        file.write_text(content, encoding="utf-8")
    pack([("rehearsal", snapshot)] if snapshot else [], path, include=[file for file in files if files[file]])
