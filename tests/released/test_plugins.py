"""Plugins that follow a release's manual still work. test_locks.py locks their framework."""

import importlib
import sys

import pytest

from imagesmith.suite import WrongValue
from tests import internals
from tests.cli_runner import in_new_python
from tests.released.conftest import RELEASES, contains, with_plugins
from tests.wheels import wheel

pytestmark = pytest.mark.parametrize(
    "release", [folder for folder in RELEASES if (folder / "plugin").exists()], ids=lambda f: f.name
)


@pytest.fixture
def device(stored, monkeypatch):
    """Makes the plugins importable, and returns a device of theirs that computes with NumPy."""
    monkeypatch.syspath_prepend(stored / "plugin/site")
    device = importlib.import_module("manual_example.adapter").NumpyDevice()
    internals.trust_host_memory(device)
    yield device
    for name in list(sys.modules):
        if name.startswith(("manual_example", "imagesmith_example")):
            del sys.modules[name]


@pytest.mark.parametrize("name", ["sort", "matmul_fp32", "double"])
def test_a_check_passes_and_can_fail(device, name):
    check, _ = internals.plugin_checks("fastops", "manual_example")[f"fastops.{name}"]
    check(device)
    device.to_list = lambda array: (array.ravel() * 2 + 1).tolist()
    with pytest.raises(WrongValue):
        check(device)


def test_the_keywords_of_a_check(device):
    _, keywords = internals.plugin_checks("fastops", "manual_example")["fastops.optional"]
    limits = {"since": "2.0", "min_arch": 80, "memory": 1024, "needs": ("part",)}
    assert contains(keywords, {"version": 2, "extra_seconds": 9, "lane": "own", **limits})


def test_the_example_is_imported(device):
    for name, check in (("cudacore", "square"), ("einops", "rearrange")):
        assert [*internals.plugin_checks(name, f"imagesmith_example.{name}")] == [f"{name}.{check}"]
    adapter = importlib.import_module("imagesmith_example.cudacore.adapter")
    for method in ("versions", "open", "put", "address_of", "to_list", "expect"):
        assert hasattr(adapter.Device, method)


def test_a_librarys_data_steers_the_scan(stored):
    files = {
        "fast_ops/_C.so": internals.cuda_library("80"),
        "fast_ops/legacy.so": internals.cuda_library("70"),
    }
    scan = ("scan", wheel(stored, "fast-ops", "1.0", files), "--arch=80", "--json")
    assert in_new_python(*scan).json["verdict"] == "unsupported"
    assert in_new_python(*scan, env=with_plugins(stored / "plugin")).json["verdict"] == "native"
