"""Many targets at once: in a real registry, as a table, JUnit and a page."""

import json
import shutil
from collections import Counter
from xml.etree import ElementTree

import pytest

from imagesmith._util.network import Network
from imagesmith.oci.manifest import MANIFEST
from imagesmith.oci.reference import Reference
from imagesmith.oci.registry import Manifest, Registry
from tests.cli_runner import imagesmith
from tests.engines import unavailable
from tests.registries import BASIC, Front
from tests.report import sample
from tests.scan.made import library, oci, write

SITE = "usr/lib/python3.12/site-packages"
SHARED = {f"{SITE}/base_ops/_C.so": library("80 90 100")}
HOSTILE = "<img src=x onerror=alert(1)>"
ADMITS = "brand=nvidia,driver>=550,driver<551"
IMAGES = {
    "v10": oci(SHARED, {f"{SITE}/old_ops/_C.so": library("80 90")}, compression="gzip"),
    "v9": oci(SHARED, {"app": b"9"}, compression="gzip"),
    "v11": oci(
        SHARED, {"app": b"11"}, compression="gzip", env=[f"NVIDIA_REQUIRE_CUDA=cuda>=12.8 {ADMITS}"]
    ),
    "other": oci({f"opt/{HOSTILE}/a.so": library("80 ptx80")}),
}
FLEET = ["--arch", "A100@535,B200@580"]


@pytest.fixture
def front(registry, own_record, tmp_path, monkeypatch):
    with Front(registry) as serving:
        logins = {"auths": {serving.host: {"auth": BASIC}}}
        (tmp_path / "config.json").write_text(json.dumps(logins))
        monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
        monkeypatch.delenv("IMAGESMITH_ENGINE")
        serving.repository = f"{serving.host}/team/audit"
        client = Registry(Reference.parse(serving.repository), Network(), pushes=True)
        for tag, (blobs, described) in IMAGES.items():
            for data in blobs.values():
                client.put_blob(data, "")
            client.put_manifest(tag, Manifest(blobs[described["digest"]], MANIFEST))
        client.put_manifest(
            f"sha256-{'0' * 64}.att", Manifest(blobs[described["digest"]], MANIFEST)
        )
        client.delete = lambda digest: False  # as a registry that deletes nothing
        client.remove_tag("v0")
        shutil.rmtree(tmp_path / "home")
        serving.seen = []
        serving.before = lambda method, path: serving.seen.append((method, path))
        yield serving


def test_a_glob_reads_each_layer_once_and_then_none(front):
    ran = imagesmith("scan", f"{front.repository}:v*", *FLEET, "--json")
    rows = {row["target"].rpartition(":")[2]: row for row in ran.json["targets"]}
    assert (ran.code, list(rows)) == (1, ["v9", "v10", "v11"])
    assert rows["v9"]["archs"] == {"80": "native", "100": "native"}
    assert rows["v10"]["archs"] == {"80": "native", "100": "unsupported"}
    assert rows["v10"]["cells"]["100"]["at_fault"] == ["old-ops"]
    assert rows["v11"]["archs"] == {"80": "unsupported", "100": "native"}
    assert set(Counter(path for _, path in front.seen if "/blobs/" in path).values()) == {1}
    front.seen.clear()
    assert imagesmith("scan", f"{front.repository}:v*", *FLEET, "--json").json == ran.json
    assert [path for method, path in front.seen if method == "GET" and "/tags/" not in path] == []


def test_a_row_is_the_scan_of_that_target_alone(front):
    alone = imagesmith("scan", f"{front.repository}:v10", *FLEET, "--json").json
    for _ in ("read", "cached"):
        (row,) = imagesmith("scan", f"{front.repository}:v1[0]", *FLEET, "--json").json["targets"]
        assert "targets" not in alone and alone.items() <= (row | {"schema": 1}).items()


def test_another_question_is_not_answered_from_the_cache(front):
    def verdict(*flags):
        return imagesmith("scan", f"{front.repository}:v1?", "--json", *flags).json["verdict"]

    assert verdict("--arch", "100") == "unsupported"
    assert verdict("--arch", "100", "--waive", "package:old-ops") == "native"
    assert (verdict("--arch", "80"), verdict("--arch", "80@535")) == ("native", "unsupported")
    assert (verdict("--arch", "L4@550"), verdict("--arch", "89@550")) == ("native", "unsupported")


def test_what_cannot_be_read_stops_no_other(front, tmp_path):
    write(tmp_path, {"good.so": library("80 100"), "cut.whl": b"PK\3\4"})
    names = ["cut.whl", f"{front.repository}:none", f"{front.repository}:x*", "good.so"]
    (tmp_path / "list").write_bytes("\r\n".join(["# ours", *names[1:], ""]).encode("utf-16"))
    ran = imagesmith("scan", names[0], *FLEET, "--from-file", "list", "--json", cwd=tmp_path)
    rows = [(row["target"], row["verdict"], bool(row["error"])) for row in ran.json["targets"]]
    assert rows == [*((name, "unknown", True) for name in names[:3]), ("good.so", "native", False)]
    assert ran.code == 3 and "team/audit none" in ran.json["targets"][1]["error"]["message"]


def test_one_arch_with_two_drivers(front):
    ran = imagesmith("scan", f"{front.repository}:v11", "--arch", "80@535,80@580", "--json")
    assert ran.json["archs"] == {"80@535": "unsupported", "80@580": "native"}


def test_the_table_and_junit(front, tmp_path):
    first, second = (f"{front.repository}:{tag}" for tag in ("v10", "v9"))
    ran = imagesmith("scan", first, *FLEET, second, "--junit", tmp_path / "audit.xml")
    assert [line.split() for line in ran.out.splitlines()[:3]] == [
        ["TARGET", "A100@535", "B200@580"],
        [first, "native", "unsupported:", "old-ops"],
        [second, "native", "native"],
    ]
    root = ElementTree.parse(tmp_path / "audit.xml").getroot()
    (failed,) = root.findall(".//testcase[failure]")
    assert (root.get("tests"), failed.get("classname"), failed.get("name")) == (
        "4",
        first,
        "B200@580",
    )


def test_the_page(front, tmp_path):
    if not shutil.which("chromium"):
        unavailable("needs Chromium")
    imagesmith("scan", f"{front.repository}:*", "./gone", *FLEET, "--report", tmp_path / "report")
    assert imagesmith("report", "--out", tmp_path / "report").code == 0
    with sample.browser() as browser:
        page, noise = browser.new_page(), []
        page.on("console", lambda message: noise.append(message.text))
        page.on("pageerror", lambda error: noise.append(str(error)))
        page.goto((tmp_path / "report/index.html").as_uri())
        page.get_by_role("link", name="Which images run").click()
        page.wait_for_url("**/audit.html")
        assert page.locator("#grid tbody tr").count() == 5
        assert page.locator("img").count() == 0 and HOSTILE in page.inner_text("#grid")
        page.locator("tr", has_text=":v10").get_by_role("link").click()
        assert "no machine code for sm_100" in page.locator("details[open]").inner_text()
        assert noise == []
