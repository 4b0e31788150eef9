import pytest


@pytest.fixture(autouse=True)
def cache_dir(tmp_path, monkeypatch):
    folder = tmp_path / "cache"
    monkeypatch.setenv("SYMTRACE_CACHE_DIR", str(folder))
    return folder
