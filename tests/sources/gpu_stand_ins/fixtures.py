import pytest

from collectors.sources import kernel_files


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    """An empty machine, for the test to fill."""
    monkeypatch.setattr(kernel_files, "ROOT", tmp_path / "root")
    return tmp_path / "root"
