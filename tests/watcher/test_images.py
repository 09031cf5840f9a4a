"""Workloads in real containers, on a driver that is a stand-in."""

import json
import os
import shutil
import subprocess
import xml.etree.ElementTree as xml
from pathlib import Path

import pytest

from imagesmith import api
from imagesmith._util import paths
from imagesmith.cli.junit import junit_xml
from imagesmith.config import targets
from imagesmith.gpu.discovery import Host
from imagesmith.model.platform import host_platform
from imagesmith.runners import pods
from imagesmith.watcher import kit
from tests.engines import PODMAN_IS_SLOW, PYTHON_BASE
from tests.runners.tickets import TICKET
from tests.watcher.stand_ins import GPU, with_gpu_code

pytestmark = [pytest.mark.engine, PODMAN_IS_SLOW]


@pytest.fixture
def certify(engine, stand_ins, stand_in_watcher, monkeypatch):
    for module in ("certify", "selection"):
        monkeypatch.setattr(
            f"imagesmith.workflows.{module}.find_gpus", lambda: Host((GPU,), stand_ins)
        )
    monkeypatch.setattr("imagesmith.gpu.passthrough._load_uvm", lambda: None)
    monkeypatch.setenv("IMAGESMITH_ENGINE", "docker" if engine.name == "docker" else "embedded")

    def run(image, workload=None, **more):
        (result,) = api.certify(image, workload=workload, gpu_access="direct", **more).results
        return result

    return run


def codes(result):
    return [finding.code for finding in result.findings]


def test_an_image_with_no_python_and_no_shell(certify, bare, tmp_path):
    image = bare("USER 1000", files={"app/libops.so": with_gpu_code(tmp_path, "90")})
    plain = certify(image)
    assert (plain.verdict, codes(plain)) == ("inspected", ["no-checks"])
    assert "certify IMAGE -- COMMAND" in plain.findings[0].remedy

    result = certify(image, "/app/program add fft")
    assert result.verdict == "certified" and result.certified_tags
    assert result.workloads[0].launches == {"/app/program": 1, "/app/libcufft.so.12": 1}
    assert "workload.program" in [
        case.get("name") for case in xml.fromstring(junit_xml([result])).iter("testcase")
    ]
    assert certify(image, "/app/program add fft").reused
    again = [each for each in api.recertify(gpu_access="direct").results if each.image == image]
    assert [(each.verdict, each.workloads[0].command) for each in again] == [
        ("certified", ("/app/program", "add", "fft"))
    ]
    assert certify(image, "/app/program add scale_sm80").verdict == "failed"


def test_its_files_are_scanned_and_load_checked(certify, bare, tmp_path, stand_ins):
    needy = with_gpu_code(tmp_path, "90", "-lm", f"{stand_ins}/libcuda.so.1")
    result = certify(bare(files={"app/libops.so": needy}))
    assert result.verdict == "failed"
    assert result.findings[0].message == "app/libops.so needs libm.so.6, which the image lacks."
    old = bare(files={"app/libops.so": with_gpu_code(tmp_path, "80")})
    result = certify(old, "/app/program add")
    assert (result.verdict, codes(result)[0]) == ("failed", "arch-not-built")


def test_words_that_name_no_program_go_to_the_entrypoint(certify, bare):
    image = bare('ENTRYPOINT ["/app/program", "first"]')
    result = certify(image, "second")
    assert (result.verdict, codes(result)) == ("certified", [])
    assert result.workloads[0].command == ("/app/program", "first", "second")
    assert certify(image, "/app/program one").workloads[0].launches == {"/app/program": 1}


def test_a_mount_is_read_only_and_only_its_place_is_recorded(certify, derive, stand_ins, tmp_path):
    (tmp_path / "private-data").mkdir(0o777)
    image = derive(PYTHON_BASE, "WORKDIR /usr", "ENV OWN=yes")
    script = (
        'test "$PWD $OWN $GIVEN" = "/usr yes a b" && ! touch /data/x && /tools/program /data add'
    )
    mounts = [f"{tmp_path}/private-data:/data", f"{stand_ins}:/tools"]
    result = certify(image, ["sh", "-c", script], mount=mounts, env="GIVEN=a b")
    assert (result.verdict, codes(result)) == ("certified", ["not-checked"])
    assert result.workloads[0].mounts == ("/data", "/tools")
    assert "private-data" not in result.certificate.read_text()
    with pytest.raises(api.InputError, match=r"There is no .*none to mount"):
        certify(image, "true", mount=f"{tmp_path}/none:/data")


def test_those_of_a_matrix_travel_with_the_image(certify, engine, matrix, stand_ins, tmp_path):
    (tmp_path / "Dockerfile").write_text(f"FROM {PYTHON_BASE}\n")
    path = matrix(f"""
        dockerfile: Dockerfile
        workloads:
          - command: /tools/program add
            mounts: {{{stand_ins}: /tools}}
            env: {{TOKEN: hunter2-secret}}
    """)
    (built,) = api.build(path, arch=90, gpu_access="direct").results
    assert built.verdict == "certified", built.findings
    labels = json.dumps(dict(engine.image(built.image).labels))
    assert "hunter2" not in labels and str(stand_ins) not in labels
    with pytest.raises(api.InputError) as refused:
        certify(built.image)
    assert refused.value.finding.remedy == "Pass --env TOKEN --mount PATH:/tools."
    result = certify(built.image, env="TOKEN=x", mount=f"{stand_ins}:/tools")
    assert [(check.name, check.status) for check in result.checks] == [
        ("workload.program", "native")
    ]


def test_an_export_carries_the_watcher_and_no_secret(
    certify, engine, bare, stand_ins, tmp_path, monkeypatch
):
    driver = {
        f"lib/{name}": (stand_ins / name).read_bytes()
        for name in ("libcuda.so.1", "libnvidia-ml.so.1")
    }
    image = bare("ENV LD_LIBRARY_PATH=/lib", files=driver)
    (tmp_path / "data").touch()
    monkeypatch.setenv("TOKEN", "of-this-host")
    given = {
        "env": "TOKEN",
        "mount": f"{tmp_path}/data:/data",
        "workload": "/app/program /data add fail",
    }
    (script,) = api.export(image, arch=90, out=tmp_path / "out", **given).exported
    runtime = {
        "RUNTIME": engine.name,
        "PATH": f"{Path(engine.program()).parent}:{os.environ['PATH']}",
    }
    subprocess.run(
        ["bash", script.script], env=os.environ | runtime | {"TOKEN": "of-the-node"}, check=True
    )
    (result,) = api.import_(tmp_path / "out").results
    assert result.verdict == "failed"
    assert result.findings[0].message.endswith("status 3: no good: ***********.")
    assert result.workloads[0].launches == {"/app/program": 1}


def test_the_real_cupti_loads_in_a_bare_image(engine, bare, real_watcher, stand_ins, certify):
    """It then finds that the driver is none, and that is an error."""
    kit.watcher_archive(host_platform(), None, print).write_bytes(real_watcher.read_bytes())
    system = [
        path
        for name in ("libpthread.so.0", "librt.so.1", "libm.so.6")
        for path in Path("/lib").glob(f"*-gnu/{name}")
    ]
    result = certify(
        bare(files={str(path)[1:]: path.read_bytes() for path in system}), "/app/program real"
    )
    assert (result.verdict, codes(result)) == ("error", ["not-watched"])
    assert "gave error" in result.findings[0].message


def test_a_pod_joins_the_watcher_with_its_job(engine, real_watcher, tmp_path):
    """The init container's command, on a folder of links such as a ConfigMap's volume is."""
    target = targets.Kubernetes(kind="kubernetes", registry="r.example/x")
    ticket = TICKET.model_copy(update={"watcher_image": "r.example/x@sha256:1"})
    (first,) = pods.job(target, ticket, {}, "")["spec"]["template"]["spec"]["initContainers"]
    files, job, home = (tmp_path / name for name in ("files", "job", "home"))
    shutil.unpack_archive(real_watcher, files / "watcher")
    (files / "watcher/unpack").chmod(0o755)
    paths.write_atomically(job / "..data/watcher/job", b"words")
    (job / "watcher").symlink_to("..data/watcher")
    home.mkdir()
    mounted = {mount["name"]: mount["mountPath"] for mount in first["volumeMounts"]}
    places = {"/files": files, mounted["job"]: job, mounted["suite"]: home}
    program, *folders = first["command"]
    subprocess.run([f"{tmp_path}{program}", *map(places.get, folders)], check=True)
    assert (home / "watcher/job").read_bytes() == b"words" and not (home / "..data").exists()
    assert (home / "watcher/watch").read_bytes() == (files / "watcher/watch").read_bytes()
