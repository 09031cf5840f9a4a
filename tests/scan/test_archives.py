"""Images and packages as files: their layers, their cache, and what can be wrong with them."""

import bz2
import gzip
import io
import os
import zipfile

import pytest
import zstandard
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from imagesmith.scan import images, sources
from tests.cli_runner import codes
from tests.scan.made import layout, library, oci, tar, write

OLD, NEW = library("80"), library("90")
LAYERS = [
    dict.fromkeys(["gone.so", "dir/gone.so", "opaque/gone.so", "replaced.so", "text.so"], OLD)
    | {"real/first.so": NEW, "real/linked.so": ("hardlink", "real/first.so")},
    {
        ".wh.gone.so": b"",
        ".wh.dir": b"",
        "opaque/kept.so": NEW,
        "opaque/.wh..wh..opq": b"",
        "./replaced.so": NEW,
        "text.so": b"INPUT(-lother)",
        "real/.wh.first.so": b"",
        "alias.so": ("symlink", "/real/linked.so"),
        "loop.so": ("symlink", "loop.so"),
    },
]
FINAL = ["opaque/kept.so", "real/linked.so", "replaced.so"]


def paths(report):
    return [file["path"] for file in report["files"]]


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


@pytest.fixture
def scan_bytes(scan, tmp_path):
    def run(data, *flags, name="target"):
        (tmp_path / name).write_bytes(data)
        return scan(tmp_path / name, *flags)

    return run


@pytest.mark.parametrize("compression", ["", "gzip", "zstd"])
@pytest.mark.parametrize("form", ["archive", "gzipped archive", "folder"])
def test_only_the_final_file_system_counts(scan, scan_bytes, tmp_path, compression, form):
    files = layout(oci(*LAYERS, compression=compression))
    for _ in ("read", "cached"):
        if form == "folder":
            report = scan(write(tmp_path / "layout", files))
        else:
            report = scan_bytes(tar(files) if form == "archive" else gzip.compress(tar(files)))
        assert (report["kind"], report["verdict"], paths(report)) == ("image", "native", FINAL)


def test_layers_are_read_once_and_a_spoiled_cache_is_ignored(scan_bytes, tmp_path, monkeypatch):
    reads, read_layer = [], images._read_layer
    monkeypatch.setattr(images, "_read_layer", lambda *a: reads.append(1) or read_layer(*a))
    first = scan_bytes(tar(layout(oci(*LAYERS))))
    scan_bytes(tar(layout(oci(*LAYERS, {"more.so": NEW}, compression="gzip"))))
    assert len(reads) == 3
    for cached in (tmp_path / "home").rglob("*.json"):
        cached.write_text('{"entries": 1')
    assert scan_bytes(tar(layout(oci(*LAYERS)))) == first


def test_a_layer_that_is_not_its_digest_is_refused_and_not_cached(scan_bytes):
    archive = tar(layout(oci({"a.so": OLD})))
    assert "does not match" in scan_bytes(archive.replace(OLD, NEW))["error"]["message"]
    assert scan_bytes(archive)["verdict"] == "unsupported"


def test_platforms(scan_bytes):
    on_arm = library("90", machine=183)
    archive = tar(layout(oci({"a.so": OLD}), oci({"a.so": on_arm}, architecture="arm64")))
    assert scan_bytes(archive)["verdict"] == "unsupported"
    assert scan_bytes(archive, "--platform", "linux/arm64")["verdict"] == "native"
    assert "linux/arm64" in scan_bytes(archive, "--platform", "linux/s390x")["error"]["remedy"]


PACKAGE = {"lib/ops.so": library("90", needs=["libcudart.so.13"]), "lib/ops.py": b""}
PACKAGES = {
    "ops.whl": zipped(PACKAGE),
    "ops.conda": zipped(
        {"metadata.json": b"{}", "pkg-ops.tar.zst": zstandard.compress(tar(PACKAGE))}
    ),
    "ops.tar.bz2": bz2.compress(tar(PACKAGE)),
}


@pytest.mark.parametrize("name", PACKAGES)
def test_packages(scan_bytes, name):
    report = scan_bytes(PACKAGES[name], name=name)
    assert (report["verdict"], paths(report), codes(report)) == ("native", ["lib/ops.so"], [])


@pytest.mark.parametrize("pack", [tar, zipped, lambda files: tar(layout(oci(files)))])
def test_paths_that_escape(scan_bytes, pack):
    report = scan_bytes(pack({"a/../../evil.so": OLD, "fine.so": NEW}))
    assert (report["verdict"], codes(report)) == ("unknown", ["unsafe-path"])


ARCHIVES = [*PACKAGES.values(), tar(layout(oci(PACKAGE, compression="zstd"))).rstrip(b"\0")]


@settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(data=st.sampled_from(ARCHIVES), share=st.floats(0, 0.99), noise=st.binary(max_size=4))
def test_cut_or_corrupt_archives_get_an_error_or_the_truth(scan_bytes, data, share, noise):
    at = int(len(data) * share)
    assert scan_bytes(data[:at])["code"] == 2
    report = scan_bytes(
        data[:at] + noise + data[at + len(noise) :] + bytes(2048 * (len(data) > 5000))
    )
    assert report["code"] == 2 or report["verdict"] in ("native", "unknown")


def test_a_bomb_is_refused(scan_bytes, monkeypatch):
    monkeypatch.setattr(sources, "ALWAYS_ALLOWED", 1 << 20)
    for data in (gzip.compress(tar({"a": bytes(9 << 20)})), zipped({"a": bytes(9 << 20)})):
        assert "expands to more than" in scan_bytes(data)["error"]["message"]


def test_links_and_pipes_in_a_folder(scan, tmp_path):
    outside, folder = (
        write(tmp_path / "store", {"ops.so": NEW}),
        write(tmp_path / "env", {"a.txt": b""}),
    )
    (folder / "ops.so").symlink_to(outside / "ops.so")
    (folder / "self").symlink_to(".")
    os.mkfifo(folder / "pipe.so")
    assert (scan(folder)["verdict"], paths(scan(folder))) == ("native", ["ops.so"])
    (folder / "elsewhere").symlink_to(outside)
    assert scan(folder)["verdict"] == "unknown"


@pytest.mark.parametrize(
    "target", ["./missing", "missing.whl", __file__, "/dev/null", "Not An Image"]
)
def test_bad_targets(scan, target):
    assert scan(target)["code"] == 2
