"""`certify` on anybody's image, as far as a host without a GPU goes."""

import json
import os
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from imagesmith.certify.certifier import Certifier
from imagesmith.gpu.access import NO_GPU
from imagesmith.gpu.discovery import Gpu, Host
from imagesmith.model.progress import Progress, Task
from imagesmith.runners import session
from imagesmith.runners.container import ContainerRunner
from imagesmith.runners.interface import Options
from imagesmith.scan.images import from_engine
from tests.cli_runner import codes, imagesmith
from tests.engines import KERNELS, PODMAN_IS_SLOW, PYTHON_BASE
from tests.scan.made import library

pytestmark = pytest.mark.engine

HABITABLE = """
import os, socket, tempfile
status = open("/proc/self/status").read()
assert "CapEff:\\t0000000000000000" in status and "NoNewPrivs:\\t1" in status
assert all(line.startswith("lo") for line in open("/proc/net/route").readlines()[1:])
assert os.statvfs("/dev/shm").f_blocks * os.statvfs("/dev/shm").f_frsize >= 1 << 30
for folder in (".", os.path.expanduser("~"), tempfile.gettempdir()):
    open(os.path.join(folder, "written"), "w").close()
assert (os.getuid(), os.environ["FROM_ENTRYPOINT"]) == (4321, "yes")
"""


def certify(engine, image, *flags):
    return imagesmith(
        "certify", image, "--engine", engine.name, "--json", *(flags or ("--arch", 80))
    )


def test_unprivileged_but_habitable(engine, with_torch):
    entry = 'ENTRYPOINT ["sh", "-c", "echo hi; export FROM_ENTRYPOINT=yes; exec \\"$@\\"", "--"]'
    ran = certify(engine, with_torch("USER 4321", "WORKDIR /usr", entry, code=HABITABLE))
    assert (ran.code, ran.result["verdict"], codes(ran.result)) == (1, "inspected", ["no-gpu"])


@pytest.mark.parametrize(
    ("line", "verdict", "code", "is_skipped"),
    [
        ('ENTRYPOINT ["python3"]', "inspected", "no-gpu", False),
        ('ENTRYPOINT ["/bin/bash", "-lc"]', "inspected", "no-gpu", False),
        ('ENTRYPOINT ["echo", "usage: app"]', "inspected", "no-gpu", True),
        ('ENTRYPOINT ["/missing"]', "failed", "cannot-start", True),
        ("RUN rm /bin/sh", "inspected", "no-gpu", False),
    ],
)
def test_entrypoints(engine, with_torch, line, verdict, code, is_skipped):
    result = certify(engine, with_torch(line)).result
    assert (result["verdict"], codes(result)) == (verdict, [code])
    assert ("without the entrypoint" in result["covers"]["start"]) == is_skipped


def test_entrypoint_that_never_hands_over(engine, with_torch, monkeypatch):
    monkeypatch.setattr(session, "START_SECONDS", 6)
    image = engine.image(with_torch('ENTRYPOINT ["sh", "-c", "sleep 600"]'))
    record = session.run_suite(engine, image, NO_GPU, session.Job(), print)
    assert (record.complete, record.entrypoint_skipped, record.frameworks) == (
        True,
        True,
        ["torch"],
    )


@PODMAN_IS_SLOW
def test_finds_a_python_that_is_not_on_the_path(engine, with_torch):
    where = "/opt/app/.venv/lib/python3.11/site-packages"
    image = with_torch("RUN python3 -m venv --without-pip /opt/app/.venv", where=where)
    certificate = json.loads(Path(certify(engine, image).result["certificate"]).read_text())
    assert certificate["record"]["python"] == "/opt/app/.venv/bin/python3"


@pytest.mark.parametrize(
    ("options", "arch", "verdict", "code"),
    [
        ({"cuda": None}, 80, "failed", "cpu-only-build"),
        ({}, 120, "failed", "arch-not-built"),
        ({"code": "import ctypes; ctypes.CDLL('libcudnn.so.9')"}, 80, "failed", "library-missing"),
        ({"code": "import os; os._exit(0)"}, 80, "failed", "crash"),
        ({"kernels": library("75")}, 80, "failed", "arch-not-built"),
        ({"kernels": library("75 ptx75")}, 80, "jit-only", "ptx-jit"),
        ({"kernels": KERNELS[:-9]}, 80, "error", "unreadable"),
        ({"kernels": library()}, 80, "error", "unreadable"),
        ({"where": "/elsewhere"}, 80, "error", "no-framework"),
    ],
)
@PODMAN_IS_SLOW
def test_faults_that_show_without_a_gpu(engine, with_torch, options, arch, verdict, code):
    result = certify(engine, with_torch(**options), "--arch", arch).result
    assert (result["verdict"], set(codes(result))) == (verdict, {code})


@PODMAN_IS_SLOW
def test_other_pythons_are_named_and_a_wrong_interpreter_is_no_fault(engine, with_torch):
    site = "/opt/other/lib/python3.11/site-packages"
    image = with_torch(f"RUN python3 -m venv --without-pip /opt/other && touch {site}/cupy.py")
    assert (
        "/opt/other/bin/python3 has cupy" in certify(engine, image).result["findings"][1]["message"]
    )
    wrong = certify(engine, image, "--arch", 80, "--interpreter", "/nope")
    assert (wrong.code, wrong.result["verdict"]) == (3, "error")


def test_scan_reads_the_final_file_system(engine, derive, tmp_path):
    lines = ("COPY old /a/gone.so", "COPY old /b/gone.so", "COPY new /b/new.so", "COPY new /c.so")
    lines += ("RUN rm -r /a && mv /b /old && mkdir /b && mv /old/new.so /b && rm -r /old",)
    image = derive(PYTHON_BASE, *lines, files={"old": library("75"), "new": KERNELS})
    with (tmp_path / "saved.tar").open("wb") as file:
        file.writelines(engine.save(engine.image(image).id))
    for target, home in ((image, None), (tmp_path / "saved.tar", str(tmp_path))):
        flags, env = (
            ("--arch", 80, "--engine", engine.name, "--json"),
            home and {"IMAGESMITH_HOME": home},
        )
        report = imagesmith("scan", target, *flags, env=env).json
        assert [file["path"] for file in report["files"]] == ["b/new.so", "c.so"]
        assert report["verdict"] == "native"


def test_layers_read_in_place_equal_those_that_are_saved(engine, derive, tmp_path, monkeypatch):
    lines = ("COPY k /a/k.so", "RUN ln /a/k.so /a/hard.so && ln -s k.so /a/soft.so && cp -r /a /b")
    lines += ("RUN chmod 600 /a/k.so && rm -r /b /usr/bin/curl && mkdir /b && mv /a /moved",)
    image, found = engine.image(derive(PYTHON_BASE, *lines, files={"k": KERNELS})), []
    for folders in (image.layer_places, ()):
        monkeypatch.setenv("IMAGESMITH_HOME", str(tmp_path / str(len(folders))))
        tree = from_engine(engine, replace(image, layer_places=folders), lambda *_: None)
        found.append({p: (n.link, n.binary) for p, n in tree.files() if n.link or n.binary})
    assert found[0] == found[1] and "moved/hard.so" in found[0]
    assert len(image.layer_places) == len(image.layers)


def test_a_python_that_only_pretends(engine, derive):
    script = '#!/bin/sh\necho \'{"event": "goodbye"}\'\n'
    image = derive(
        PYTHON_BASE,
        "COPY p /usr/local/bin/python3",
        "RUN chmod +x /usr/local/bin/*",
        files={"p": script},
    )
    ran = certify(engine, image)
    assert (ran.code, ran.result["verdict"], codes(ran.result)) == (3, "error", ["suite-broke-off"])


def test_a_gpu_that_does_not_reach_the_container_is_an_error(engine, with_torch, tmp_path):
    """The host claims a GPU, and the driver that is mounted finds none."""
    source = b"int cuInit(int flags) { return 100; }"
    subprocess.run(
        ["gcc", "-shared", "-xc", "-", "-o", tmp_path / "libcuda.so.1"], input=source, check=True
    )
    host = Host((Gpu(0, "GPU-1", "A100", 80, "580.1", 99, None, None),), tmp_path)
    image = engine.image(with_torch())
    certifier = Certifier(engine, ContainerRunner(engine, host), Options())
    result = certifier.certify(image, "derived", 80, Task(Progress(), ""))
    assert (result.verdict, result.certified_tags) == ("error", ())
    assert "cuInit failed with CUDA error 100" in result.findings[0].message


def test_untag_keeps_the_image(engine, derive):
    image = engine.image(derive(PYTHON_BASE, "LABEL only=1", tag="imagesmith:x-sm80-certified"))
    engine.untag("imagesmith:x-sm80-certified")
    assert not any("certified" in tag for tag in engine.image(image.id).tags)


def test_the_embedded_engine_reads_a_short_name_as_docker_does(embedded):
    asked = [embedded.program(), "info", "--format={{.Registries.search}}"]
    assert subprocess.check_output(asked, text=True).strip() == "[docker.io]"


@pytest.mark.skipif(os.geteuid() != 0, reason="it mounts a folder over /etc")
def test_the_embedded_engine_ignores_the_hosts_podman_settings(embedded, tmp_path):
    (tmp_path / "containers").mkdir()
    for name in ("registries.conf", "containers.conf", "storage.conf", "policy.json"):
        (tmp_path / "containers" / name).write_text("not valid")
    overlay = 'mount -t overlay overlay -o "lowerdir=$0:/etc" /etc && exec "$@"'
    asked = [embedded.program(), "info", "--format={{.Registries.search}}"]
    printed = subprocess.check_output(["unshare", "--mount", "sh", "-c", overlay, tmp_path, *asked])
    assert printed.strip() == b"[docker.io]"
