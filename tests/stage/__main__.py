"""Writes staged cores, and their answers.json, into a folder."""

import argparse
import json
import shutil
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from stage import CASES, COLLECTIONS, answer, core, variants


def main():
    parser = argparse.ArgumentParser(prog="python -m stage", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="name", help="cases to write; by default, all but the largest")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in CASES]:
        parser.error(f"no such case: {', '.join(unknown)}")
    chosen = [(name, *build) for name in options.names for build in CASES[name].builds] or variants(*COLLECTIONS)
    options.folder.mkdir(parents=True, exist_ok=True)
    index = options.folder / "answers.json"
    answers = json.loads(index.read_text()) if index.exists() else {}
    with ProcessPoolExecutor() as pool:
        for variant, path in zip(chosen, pool.map(core, *zip(*chosen, strict=True)), strict=True):
            shutil.copyfile(path, options.folder / path.name)
            answers[path.name] = answer(*variant)
            print(path.name, answers[path.name]["cause"] or "healthy")
    rows = (f" {json.dumps(name)}: {json.dumps(value)}" for name, value in sorted(answers.items()))
    index.write_text("{\n" + ",\n".join(rows) + "\n}\n")


if __name__ == "__main__":
    main()
