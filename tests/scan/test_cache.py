"""A cache of the scan is dropped by itself when the code or the data behind it change."""

import ast
import shutil
from pathlib import Path

import pytest

import imagesmith
from imagesmith._util import code_hash
from imagesmith.compat.tables import bundled, scan_rows, table
from imagesmith.scan import cache
from imagesmith.scan.listing import Listing

DIGEST = "sha256:" + "0" * 64
SCANNER = "imagesmith.certify.image_scan"


def forget():
    for cached in (cache.listing_hash, code_hash._source_of, code_hash._is_package):
        cached.cache_clear()


@pytest.fixture
def edit(tmp_path, monkeypatch):
    """Stores a listing, and gives a function that changes one file in a copy of the source."""
    source = Path(imagesmith.__file__).parent
    for package in ("_util", "certify", "compat", "model", "scan", "cli"):
        ignore = shutil.ignore_patterns("__pycache__", "data")
        shutil.copytree(source / package, tmp_path / "imagesmith" / package, ignore=ignore)
    monkeypatch.setattr(code_hash, "_ROOT", tmp_path)
    monkeypatch.setenv("IMAGESMITH_HOME", str(tmp_path / "home"))
    forget()
    cache.store(DIGEST, Listing(count=7))

    def change(name):
        with (tmp_path / "imagesmith" / name).open("a") as file:
            file.write("CHANGED = True\n")
        forget()

    yield change
    forget()


@pytest.mark.parametrize(
    ("name", "drops_listings", "drops_verdicts"),
    [
        ("scan/fatbin.py", True, True),
        ("scan/elf.py", True, True),  # it is imported as `from imagesmith.scan import elf`
        ("model/arch.py", True, True),
        ("scan/roles.py", False, True),
        ("scan/requirements.py", False, True),  # it is imported inside a function
        ("cli/main.py", False, False),
    ],
)
def test_changed_code(edit, name, drops_listings, drops_verdicts):
    rules = cache.rules_hash(SCANNER)
    edit(name)
    assert cache.load(DIGEST) == (None if drops_listings else Listing(count=7))
    assert (cache.rules_hash(SCANNER) != rules) == drops_verdicts


@pytest.mark.parametrize(
    "data", [lambda: table("scan"), lambda: scan_rows()["torch"], lambda: bundled("generations")]
)
def test_changed_data_drops_the_listings(edit, monkeypatch, data):
    monkeypatch.setitem(data(), "new", {})
    forget()
    assert not cache.has(DIGEST)


def test_a_module_that_has_moved_is_not_passed_over():
    with pytest.raises(ModuleNotFoundError):
        code_hash.code_hash(["imagesmith.scan.gone"])


def test_every_import_is_followed():
    used = code_hash.modules_used_by([SCANNER])
    for module in used:
        for node in ast.walk(ast.parse(code_hash._source_of(module))):
            if isinstance(node, ast.ImportFrom):
                assert not node.level, f"{module} has a relative import"
                names = [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
                ours = {name for name in names if code_hash._source_of(name) is not None}
                assert ours <= used
