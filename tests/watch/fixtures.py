import pytest
from watch.jobs import Bench, build_stand_ins


@pytest.fixture(scope="session")
def stand_ins(tmp_path_factory):
    return build_stand_ins(tmp_path_factory.mktemp("stand-ins"))


@pytest.fixture
def bench(stand_ins, tmp_path):
    bench = Bench(stand_ins, tmp_path)
    yield bench
    bench.close()
