import pytest

from sparsenb.engine import sizing


@pytest.fixture(autouse=True)
def _in_a_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def small_tiles(monkeypatch):
    """Tasks get no memory and tiles may be tiny, so that small files take the path of large ones."""
    monkeypatch.setattr(sizing, "TASK_BYTES", 0)
    monkeypatch.setattr(sizing, "_USEFUL_PLANE_PIXELS", 3 * 64 * 96)
    monkeypatch.setattr(sizing, "_USEFUL_STACK_PIXELS", 3 * 3 * 64 * 96)
