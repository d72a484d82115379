import gc

import pytest


@pytest.fixture(autouse=True)
def rare_collections():
    """As in the command. With NCCL's functions in memory, frequent collections only cost time."""
    before = gc.get_threshold()
    gc.set_threshold(100_000)
    yield
    gc.set_threshold(*before)
