"""Locking against an index on loopback. The base has a Python, so conda-forge is not asked."""

import hashlib
import json
from pathlib import Path

import pytest

from imagesmith._util.network import Network
from imagesmith.config.extras import Extras
from imagesmith.config.matrix import Matrix
from imagesmith.config.packages import Packages
from imagesmith.model.errors import HostError, ImagesmithError, InputError, UnsatisfiableError
from imagesmith.plan.base_image import BaseImage, BasePython
from imagesmith.resolve.locker import Locker
from imagesmith.resolve.lockfile import LockFile, read_lock, write_lock
from imagesmith.resolve.lookup import Lookup
from imagesmith.resolve.resolver import Request, Resolver
from imagesmith.resolve.session import Session
from imagesmith.resolve.uv import Target
from imagesmith.resolve.wheelhouse import fill
from tests import wheels
from tests.index import PASSWORD

BASE = BaseImage("mine", pythons={"3.12": BasePython("/usr/bin/python3", "3.12.3", True, True)})
STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture
def pin(tmp_path, index):
    def run(torch="2.11.0", wheelhouse=None, upgrade=False, frozen=False, **keys):
        matrix = Matrix.model_validate({"frameworks": {"torch": torch}, "arch": "80", **keys})
        lock = LockFile(tmp_path / "a.lock", upgrade=upgrade, frozen=frozen)
        session = Session(lock, Network.from_host(), wheelhouse)
        request = Request(matrix, BASE, Extras(Packages(matrix.pip)))
        resolver = Resolver(request, Lookup(session, pins_plain_cells=True))
        (cell,) = resolver.pin(resolver.choose_versions()).cells
        return Locker(session, BASE).pin(cell)

    return run


def versions(pins):
    return {package.name: package.version for package in pins.stack.packages}


def test_lock_has_layers_and_hashes_but_no_addresses(pin, index, tmp_path):
    pins = pin(pip="tiny")
    layers = {package.name: package.layer for package in pins.stack.packages}
    assert (layers["nvidia-cublas"], layers["torch"], layers["tiny"]) == (
        "cuda",
        "framework",
        "extras",
    )
    text = (tmp_path / "a.lock").read_text()
    assert json.loads(text)["schema"] == 2
    assert "http" not in text and index.host not in text


def test_lock_is_reused_until_upgraded(pin, index):
    wheels.wheel(index.folders["simple"], "drifting", "1")
    first = pin(pip="drifting")
    wheels.wheel(index.folders["simple"], "drifting", "2")
    index.requests.clear()
    assert (pin(pip="drifting", frozen=True), index.requests) == (first, [])
    with pytest.raises(UnsatisfiableError, match="no up-to-date entry"):
        pin(pip=["drifting", "tiny"], frozen=True)
    assert versions(pin(pip=["drifting", "tiny"]))["drifting"] == "1"
    assert versions(pin(pip=["drifting", "tiny"], upgrade=True))["drifting"] == "2"


def test_only_torchs_own_packages_come_from_its_index(pin):
    found = versions(pin(cuda="12.6", pip="timm"))
    assert (found["torch"], found["torchvision"], found["numpy"]) == (
        "2.11.0+cu126",
        "0.26.0+cu126",
        "1.0",
    )


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"cuda": "12.8"}, "whl/cu128"),
        ({"torch": "2.13.0"}, "torch===2.13.0"),  # the index has only a CPU build
        ({"torch": "2.12.0"}, "wheels for CUDA 12.6"),
    ],
)
def test_no_other_build_is_put_in_its_place(pin, keys, expected):
    with pytest.raises(UnsatisfiableError, match=expected) as raised:
        pin(**keys)
    assert "s3cret" not in str(raised.value)


def test_credentials_from_netrc(pin, index, monkeypatch, tmp_path):
    monkeypatch.setenv("IMAGESMITH_INDEX_URL", f"https://{index.host}/simple")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    with pytest.raises(HostError, match="401") as raised:
        pin()
    assert "credentials" in raised.value.finding.remedy
    (tmp_path / "netrc").write_text(f"machine 127.0.0.1 login builder password {PASSWORD}")
    assert versions(pin())["torch"] == "2.11.0"


def test_locking_from_a_wheelhouse_hashes_its_wheels_and_unpacks_none(pin, tmp_path, monkeypatch):
    online, house = pin(cuda="12.6"), tmp_path / "wheels & #more"
    list(fill(house, online.stack, Target("3.12", "2.36", "cu126"), Network.from_host()))
    (tmp_path / "a.lock").unlink()
    monkeypatch.setenv("IMAGESMITH_HOME", str(tmp_path / "empty-home"))
    packages = pin(cuda="12.6", wheelhouse=house).stack.packages
    assert {package.name for package in packages} == {p.name for p in online.stack.packages}
    for package in packages:
        for file in package.files:
            assert file.sha256 == hashlib.sha256((house / file.name).read_bytes()).hexdigest()
    assert not list((tmp_path / "empty-home").rglob("*.dist-info"))


def test_filled_wheelhouse_builds_from_the_same_lock(pin, tmp_path):
    pins, house, network = pin(cuda="12.6"), tmp_path / "house", Network.from_host()
    target = Target(pins.python, BASE.glibc, "cu126")
    assert len(list(fill(house, pins.stack, target, network))) == len(pins.stack.packages)
    (house / "numpy-1.0-py3-none-any.whl").write_text("cut short")
    assert list(fill(house, pins.stack, target, network)) == ["numpy-1.0-py3-none-any.whl"]
    assert (house / "numpy-1.0-py3-none-any.whl.old").read_text() == "cut short"
    assert pin(cuda="12.6", wheelhouse=house, frozen=True).stack == pins.stack

    pins.stack.packages[0].files[0].sha256 = "0" * 64
    with pytest.raises(ImagesmithError, match="hash is not the one in the lock"):
        list(fill(tmp_path / "other", pins.stack, target, network))
    assert list((tmp_path / "other").iterdir()) == []


@pytest.mark.parametrize(
    ("text", "expected"), [("{", "not a readable lock"), ('{"schema": 3}', "format 3")]
)
def test_unreadable_lock_is_left_alone(pin, tmp_path, text, expected):
    (tmp_path / "a.lock").write_text(text)
    with pytest.raises(InputError, match=expected):
        pin()
    assert (tmp_path / "a.lock").read_text() == text


def test_a_lock_in_format_1_opens_whole(tmp_path):
    write_lock(tmp_path / "again.lock", read_lock(STORED / "format-1.lock"))
    assert (tmp_path / "again.lock").read_text() == (STORED / "format-1.lock").read_text()
