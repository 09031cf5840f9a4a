"""Which image a setup script runs in."""

import pytest

from imagesmith._util.network import Network
from imagesmith.model.progress import Progress
from imagesmith.resolve.system import setup_runner
from imagesmith.resolve.system.base_image import default_base


@pytest.mark.engine
@pytest.mark.slow
def test_a_base_with_no_python_gets_one_from_apt(embedded, tmp_path, monkeypatch):
    network, progress = Network.from_host(), Progress()
    bare = default_base(embedded, network, progress).name
    monkeypatch.setattr(setup_runner, "default_base", lambda *_: pytest.fail("Debian was fetched"))
    (tmp_path / "setup.py").write_text(
        "import setuptools\nsetuptools.setup(name='a', version='1', install_requires=['b' * 2])\n"
    )
    runner = setup_runner.SetupRunner(lambda: embedded, bare, network, None, progress)
    assert "Requires-Dist: bb" in runner(tmp_path)
