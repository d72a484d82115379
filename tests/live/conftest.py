import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from live import model
from live.trial import Trial


@pytest.fixture(scope="session")
def models():
    """Not under pytest's own folder, which another user's process cannot enter."""
    with tempfile.TemporaryDirectory(prefix="hangscope-live-") as folder:
        model.open_to_all(folder)
        yield Path(folder)


@pytest.fixture
def trial_on(models):
    with ExitStack() as stack:
        yield lambda version="12.9", protocol="old", **variables: stack.enter_context(
            Trial(model.build(models, version, protocol), **variables)
        )


@pytest.fixture(params=model.SETUPS, ids="-".join)
def trial(request, trial_on):
    return trial_on(*request.param)
