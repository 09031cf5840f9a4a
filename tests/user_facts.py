import pytest

from imagesmith.compat import archs, tables, toolkits
from imagesmith.scan import judge_file


def _forget():
    for cached in (
        tables.table,
        tables._extended,
        toolkits.compiles_ptx,
        archs.sass_runs_on,
        judge_file._assess_once,
    ):
        cached.cache_clear()


@pytest.fixture
def facts(tmp_path, monkeypatch):
    """Writes a user's files, which this process and its children then read."""
    folder = tmp_path / "home/config/facts"
    folder.mkdir(parents=True)
    monkeypatch.setenv("IMAGESMITH_HOME", str(tmp_path / "home"))

    def write(**files):
        for name, text in files.items():
            data = text if isinstance(text, bytes) else f"format = 1\n{text}".encode()
            (folder / f"{name}.toml").write_bytes(data)
        _forget()
        return folder

    yield write
    _forget()
