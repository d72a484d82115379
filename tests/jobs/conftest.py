import tarfile
from functools import partial
from pathlib import Path

import pytest

from jobs.reports import analyse_files


@pytest.fixture(scope="session")
def gloo(tmp_path_factory):
    """The real jobs that samples/make.py recorded."""
    folder = tmp_path_factory.mktemp("gloo")
    with tarfile.open(Path(__file__).parent / "samples/gloo.tar.xz") as archive:
        for member in archive:
            (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
            (folder / member.name).write_bytes(archive.extractfile(member).read())
    return folder


@pytest.fixture
def files(tmp_path):
    return partial(analyse_files, tmp_path)


@pytest.fixture
def log(files):
    return lambda text: files({"job.log": text})
