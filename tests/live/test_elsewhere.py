"""A target in another mount namespace, with a wiped environment, or of another user."""

import os

import pytest
import stage
from live.test_no_harm import captures

NOBODY = 65534 if os.geteuid() == 0 else None  # only root can start another user's process


def in_a_container(start='exec "$@"'):
    """The target has a TMPDIR and a `cores` folder of its own, and outside its namespace those are other folders."""
    mounts = 'mount -t tmpfs tmpfs "$TMPDIR" && mount -t tmpfs tmpfs cores'
    return ["unshare", "--mount", *(["--map-root-user"] * bool(os.geteuid())), "sh", "-c", f"{mounts} && {start}", "sh"]


@pytest.fixture
def private(trial):
    (trial.folder / "cores").mkdir(mode=0o700)
    (trial.folder / "the job's own").mkdir()
    return str(trial.folder / "the job's own")


def captures_with_core(trial, **options):
    core = trial.folder / "cores" / "gpu core"
    if trial.built.name.startswith("12.4"):
        assert trial.attach("--core", core, **options) == 1 and "12.7 or later" in trial.text("output")
        assert trial.causes()[0] == "lost-increment" and not list(core.parent.iterdir())
        return
    captures(trial, "--core", core, **options)
    assert core.read_bytes() == stage.core("reset-race", 90).read_bytes() and list(core.parent.iterdir()) == [core]
    assert (core.stat().st_uid, core.stat().st_mode & 0o777) == (os.geteuid(), 0o600)


def test_another_mount_namespace(trial, private):
    trial.start_target(launcher=in_a_container(), TMPDIR=private)
    captures_with_core(trial)
    assert os.listdir(f"/proc/{trial.pid}/root{private}") == ["cuda-dbg"]


def test_a_wiped_environment(trial, private):
    trial.start_target("wiped", launcher=in_a_container('"$@"; exit'), TMPDIR=private)  # the shell stays as parent
    captures(trial)


@pytest.mark.parametrize("mode", [0o700, 0o755], ids=["closed-folder", "open-folder"])
def test_under_sudo_with_a_strict_umask(trial, private, mode):
    (trial.folder / "cores").chmod(mode)
    trial.start_target(user=NOBODY)
    captures_with_core(trial, umask=0o077)
