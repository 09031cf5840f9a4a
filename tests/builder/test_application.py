"""Projects and users' own Dockerfiles, really built."""

import json
from pathlib import Path

import pytest

from imagesmith.engine.access import Access
from imagesmith.engine.build_job import BuildJob
from imagesmith.engine.interface import Sandbox
from imagesmith.publish.sbom import sbom_of
from tests import wheels
from tests.builder.test_build import SITE, build, holds
from tests.builder.test_hostile_text import TEXT
from tests.cli_runner import codes, imagesmith
from tests.engines import PODMAN_IS_SLOW, PYTHON_BASE, run_in
from tests.registries import BASIC, LOGIN
from tests.wheels import pure_source, write_files

pytestmark = pytest.mark.engine

ON_BASE = f"arch: 80\nbase: {PYTHON_BASE}\n"
SERVE = """
import getpass, os, app, forked, remote
open(os.path.expanduser("~/a"), "w"), open("b", "w")
print(getpass.getuser(), os.getuid(), os.getcwd(), app.NAME, forked.NAME, sorted(os.listdir(".")))
"""


def started(engine, image):
    return "".join(engine.output_of(Sandbox(engine.image(image).id, [], through_entrypoint=True)))


@PODMAN_IS_SLOW
def test_a_project_becomes_an_application(engine, index, matrix, tmp_path):
    repository, commit = index.commit("app-fork", pure_source("forked"))
    remote = wheels.wheel(index.files, "remote", "2.0")
    files = pure_source("app", ["torch==2.11.0"]) | {
        ".env": "TOKEN=s3cret",
        ".dockerignore": "*.md\n.*\nbackend.py/x",
    }
    files |= {
        "serve.py": SERVE,
        "notes.md": "",
        "r.txt": f"{repository}\n{index.address()}/files/{remote.name}",
    }
    folder = write_files(tmp_path / "my app", files)
    write_files(tmp_path, {"conf/a[1].ini": "one", "conf/b.ini": "two"})
    keys = {
        "project": folder.name,
        "requirements": f"{folder.name}/r.txt",
        "user": 1234,
        "expose": 8000,
    }
    keys |= {
        "copy": {"conf/a[1].ini": "/etc/my app.ini", "conf": "/etc/all"},
        "labels": {"team": 'a "$b"'},
    }
    keys |= {"run": [["sh", "-c", 'printf %s "$0" >/text', TEXT], "echo $CUDAARCHS >/arch"]}
    path = matrix(
        ON_BASE
        + "entrypoint: python -B serve.py\n"
        + "\n".join(f"{k}: {json.dumps(v)}" for k, v in keys.items())
    )
    ran = build(engine, path)
    assert (ran.result["verdict"], codes(ran.result)) == ("inspected", ["no-gpu"]), ran.out
    assert "Chosen: " in ran.err and "torch 2.11.0" in ran.err
    image = engine.image(ran.result["image"])
    listed = ["app.py", "b", "backend.py", "pyproject.toml", "serve.py"]
    assert started(engine, image.id) == f"app 1234 /app app forked {listed}\n"
    assert (
        run_in(engine, image.id, "cat", "/etc/my app.ini", "/etc/all/b.ini", "/arch", "/text")
        == f"onetwo80\n{TEXT}"
    )
    assert (image.user, image.labels["team"]) == ("1234", 'a "$b"')
    assert not holds(engine, image.id, "s3cret", index.host)
    assert {"commits": [{"uid": commit}]} in [
        c.get("pedigree") for c in sbom_of(engine, image, "a")["components"]
    ]

    (folder / "app.py").write_text("NAME = 'changed'")
    index.requests.clear()
    again = engine.image(build(engine, path, "--locked").result["image"])
    assert (
        run_in(engine, again.id, "cat", f"{SITE}/app.py") == "NAME = 'changed'"
        and not index.requests
    )
    own = 6  # the installed package, the project, two copies and two commands
    assert again.layers[:-own] == image.layers[:-own] and again.layers[-own] != image.layers[-own]


def test_no_framework_and_no_network_for_a_setup_script(docker, index, tmp_path):
    folder = write_files(tmp_path / "bare", pure_source("bare", ["old-app"]))
    flags = [
        "build",
        "--project",
        folder,
        "--base",
        PYTHON_BASE,
        "--engine",
        "docker",
        "--json",
        "--arch",
    ]
    fits, unfit = imagesmith(*flags, "75,80").json["results"]
    assert (fits["image"], fits["verdict"], unfit["verdict"]) == (
        "imagesmith:bare-py3.11-sm75",
        "inspected",
        "failed",
    )
    assert (
        "no-checks" in codes(fits)
        and json.loads(imagesmith("list", "--all", "--json").out)["images"]
    )

    (folder / "hook").write_text(
        f"import urllib.request; urllib.request.urlopen('http://{index.proxy_host}/401')"
    )
    index.requests.clear()
    (finding,) = imagesmith(*flags, "75").result["findings"]
    assert (finding["code"], index.requests) == ("build-failed", [])
    assert "that are not locked" in finding["remedy"]


def test_only_a_container_runs_a_setup_script(docker, index, tmp_path):
    backend = """
import os, pathlib, socket
def prepare_metadata_for_build_wheel(folder):
    assert "s3cret" not in str(os.environ) and len(socket.if_nameindex()) == 1
    (info := pathlib.Path(folder, "dynamic-3.dist-info")).mkdir()
    text = "Metadata-Version: 2.1\\nName: dynamic\\nVersion: 3\\nRequires-Dist: tiny\\n"
    (info / "METADATA").write_text(text)
"""
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    folder = write_files(tmp_path / "a", {"pyproject.toml": system, "backend.py": backend})
    flags = ["lock", "--project", folder, "--base", PYTHON_BASE, "--engine", "docker", "--arch", 80]
    ran = imagesmith(*flags)
    assert ran.code == 0 and "tiny 1.0" in ran.out, ran.out
    write_files(
        folder, {"backend.py": "raise SystemExit('401: Failed to fetch')", "setup.cfg": "#"}
    )
    assert codes(imagesmith(*flags, "--json").json["errors"][0]) == ["setup-failed"]


@PODMAN_IS_SLOW
def test_a_users_dockerfile_over_a_matrix(engine, with_torch, matrix, tmp_path):
    base = with_torch()
    text = "ARG BASE\nFROM $BASE\nARG CUDA_VERSION NOTE\nCOPY . /src\n"
    text += 'RUN echo "$CUDA_VERSION $NOTE" >/said\n'
    files = {
        "Dockerfile": text + 'USER 7\nENTRYPOINT ["sleep", "600"]',
        ".dockerignore": "*\n!kept",
        "kept": "",
    }
    write_files(tmp_path, files | {"mine.py": "import torch\ndef check_one(gpu): pass"})
    keys = "dockerfile: Dockerfile\narch: [80, 90]\ncuda: [12.6.3]\nchecks: mine.py\n"
    keys += f"args: {{BASE: '{base}', NOTE: '$(a) {{cuda}}'}}"
    first, second = build(engine, matrix(keys)).json["results"]
    assert (first["cell"], first["verdict"], codes(first)[0]) == (
        "cuda12.6.3-sm80",
        "inspected",
        "no-gpu",
    ), first
    assert first["image_id"] == second["image_id"]
    assert (
        run_in(engine, first["image"], "sh", "-c", "cat /said; ls /src /opt/checks")
        == "12.6.3 $(a) 12.6.3\n/opt/checks:\nmine.py\n\n/src:\nkept\n"
    )
    certificate = json.loads(Path(first["certificate"]).read_text())
    assert (certificate["image"]["name"], list(certificate["loaded"])) == (
        "vision-cuda12.6.3",
        ["torch"],
    )


def test_the_base_and_apt_are_locked(docker, index, registry, matrix, tmp_path):
    name, access = f"{registry.host}/locked/base:1", Access(registry.host, *LOGIN, plain_http=True)
    docker.push(docker.image(PYTHON_BASE), name, access, print)
    config = write_files(
        tmp_path / "docker",
        {"config.json": json.dumps({"auths": {registry.host: {"auth": BASIC}}})},
    )
    path, env = (
        matrix(f"arch: 80\nbase: {name}\npip: tiny\napt: jq\npython: 3.11"),
        {"DOCKER_CONFIG": str(config)},
    )
    assert imagesmith("lock", "--matrix", path, "--engine", "docker", env=env).code == 0
    lock = json.loads(path.with_suffix(".lock").read_text())
    digest, (debs,) = lock["bases"][name]["digest"], lock["apt"].values()
    assert {each.partition("=")[0] for each in debs["packages"]} >= {"jq", "libjq1"}

    # The tag moves on, and the mirror drops a locked version.
    write_files(tmp_path / "newer", {"Dockerfile": f"FROM {PYTHON_BASE}\nENV NEWER=1"})
    docker.build(BuildJob(tmp_path / "newer", name, {}, offline=True), print)
    versions, debs["packages"] = debs["packages"], ["jq=0.1"]
    path.with_suffix(".lock").write_text(json.dumps(lock))
    assert codes(build(docker, path, "--locked", env=env).result) == ["lock-outdated"]
    image = docker.image(build(docker, path, env=env).result["image"])
    assert "NEWER" not in image.env
    found = {f"{c['name']}={c['version']}" for c in sbom_of(docker, image, "a")["components"]}
    assert {*versions, f"{registry.host}/locked/base={digest}"} <= found
