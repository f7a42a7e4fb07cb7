import pytest

from sparsenb.files import layout


@pytest.fixture(autouse=True)
def _in_a_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def small_tiles(monkeypatch):
    """Every axis but the bands is cut, so that small files take the path of large ones."""

    def choose(job, stored, written, most_bytes, threads):
        sides = {"Y": 48, "X": 80, "Z": 3, "T": 2}
        tile = [min(size, sides.get(letter, size)) for letter, size in zip(job.axes, job.shape, strict=True)]
        steps = written or [1] * len(tile)
        return tuple(
            -(-side // step) * step for side, step in zip(tile, steps, strict=True)
        ), layout.TASK_BYTES

    monkeypatch.setattr("sparsenb.files.conversion.choose_tile", choose)
