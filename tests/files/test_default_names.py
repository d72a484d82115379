import pytest

from hangscope._cli.attach import _snapshot_paths
from hangscope._files import unused_path


@pytest.mark.parametrize("samples", [1, 2])
def test_two_attaches_in_one_second_get_different_files(tmp_path, monkeypatch, samples):
    monkeypatch.setattr("time.strftime", lambda form: "now")
    with _snapshot_paths(7, tmp_path, samples) as first, _snapshot_paths(7, tmp_path, samples) as second:
        assert len({*first, *second}) == 2 * samples
        second[0].write_text("captured")
    assert [path.name for path in tmp_path.iterdir()] == [f"hang-7-now.2{'-1' * (samples - 1)}.hangscope"]


def test_two_attaches_to_jobs_get_different_folders_and_an_empty_one_goes(tmp_path):
    with unused_path(tmp_path, "a", is_folder=True) as first, unused_path(tmp_path, "a", is_folder=True) as second:
        (second / "capture").touch()
    assert not first.exists() and (tmp_path / "a.2" / "capture").exists()
