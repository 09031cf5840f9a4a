"""Secrets, SSH agents, targets, arguments and named contexts, as flags and as keys."""

import ast
import base64
from dataclasses import replace
from pathlib import Path

import pytest

from imagesmith import api
from imagesmith._util.secret_traces import Search, hidden, masks_of, traces_of
from imagesmith.config.build_inputs import Secret, secret
from imagesmith.config.own_dockerfile import read_dockerfile
from tests.cli_runner import imagesmith
from tests.wheels import write_files

TOKEN = "hf_aBcDeFgHiJkLmNoPqRsTuVwXyZ"
STAGES = """\
ARG CUDA_VERSION=12.4.1 FLAVOUR=cpu
ARG GPU_BASE=cuda:${CUDA_VERSION}
FROM $GPU_BASE AS for-gpu
FROM debian AS for-cpu
FROM scratch AS Assets
COPY <<EOF /a
FROM nothing
EOF
FROM tool:${TARGETOS} AS tools
FROM for-${FLAVOUR} AS prod
ARG NOTE
COPY --chown=1 --from=assets / /
RUN --mount=type=bind,from=shared,target=/a --mount=from=3,target=/b echo "<<EOF"
COPY --from=docker.io/library/uv:latest /uv /
FROM unused AS dev
"""


@pytest.fixture
def plan(tmp_path, monkeypatch):
    monkeypatch.chdir(write_files(tmp_path, {"Dockerfile": STAGES, "lib/a": "", "key": ""}))

    def plan(keys="", **flags):
        Path("m.yaml").write_text(f"dockerfile: Dockerfile\narch: 80\n{keys}")
        (cell,) = api.plan("m.yaml", **flags).cells
        return cell

    return plan


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("id=a,env=B", Secret("a", "B")),
        ("type=env,ID=a,source=B", Secret("a", "B")),
        ("id=PATH", Secret("PATH", "PATH")),
        ("id=a,src=/b=c", Secret("a", path=Path("/b=c"))),
        ('id=a,"src=/b,c",type=file', Secret("a", path=Path("/b,c"))),
    ],
)
def test_a_secret_is_parsed_as_in_buildx(text, expected):
    assert secret(text) == secret(str(expected)) == expected


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        (["--secret", TOKEN], "takes the keys id, src"),
        (["--secret", f"hf_token={TOKEN}"], "takes the keys id, src"),
        (["--secret", f"id={TOKEN}"], "only a name"),
        (["--secret", "env=A"], "has no id"),
        (["--build-arg", f"HF_TOKEN={TOKEN}"], "with --secret"),
        (["--build-arg", "=1"], "NAME=VALUE"),
        (["--build-context", "lib"], "NAME=FOLDER"),
        (["--build-context", "lib=none"], "is not a folder"),
        (["--build-context", "lib=target:other"], "is for bake"),
        (["--target", "prd"], "Did you mean"),
    ],
)
def test_bad_flags(plan, flags, problem):
    ran = imagesmith("plan", "--dockerfile", "Dockerfile", "--arch", 80, *flags)
    assert ran.code == 2 and problem in ran.err and TOKEN not in ran.err


@pytest.mark.parametrize(
    "flags", [{"target": "a"}, {"ssh": "default"}, {"build_arg": "A=1"}, {"secret": "id=ca"}]
)
def test_what_only_a_dockerfile_takes(matrix, flags):
    with pytest.raises(api.InputError, match=r"Dockerfile of your own|cannot be called ca"):
        api.plan(matrix("frameworks: torch\narch: 80"), **flags)


def test_only_the_targets_stages_count(plan, tmp_path):
    file = read_dockerfile(tmp_path / "Dockerfile", None, tmp_path)
    assert file.needs({}).images == ["unused"]
    prod = file.up_to("prod")
    others = ["tool:linux", "shared", "docker.io/library/uv:latest"]
    assert prod.needs({}).images == ["debian", *others]
    assert prod.needs({"FLAVOUR": "gpu", "CUDA_VERSION": "13"}).images == ["cuda:13", *others]
    assert "unused" not in prod.filled({}, {})

    on_cpu = plan("cuda: 12.6.3\ntarget: prod")
    assert (on_cpu.cuda, on_cpu.args, on_cpu.warnings[0].code) == ("", {}, "axis-unused")
    assert plan("cuda: 12.6.3\ntarget: prod", build_arg="FLAVOUR=gpu").cuda == "12.6.3"


def test_a_context_replaces_a_stage_or_an_image(plan, tmp_path):
    contexts = {"assets": "/a", "shared": "/s", "uv": "docker-image://uv:1", "unused": "/u"}
    file = replace(read_dockerfile(tmp_path / "Dockerfile", None, tmp_path), contexts=contexts)
    needs = file.up_to("prod").needs({})
    assert (needs.images, needs.contexts) == (
        ["debian", "tool:linux", "uv:1"],
        {"assets": "/a", "shared": "/s"},
    )
    text = file.up_to("prod").filled({}, {"/a": "one", "/s": "two", "uv:1": "uv@digest"})
    assert "FROM one AS assets\nFROM tool" in text and "nothing" not in text
    assert "type=bind,from=two,target=/a --mount=from=3," in text
    assert text.endswith("COPY --from=uv@digest /uv /\n") and text.count("\n") == 14


def test_flags_join_the_keys(plan, tmp_path, monkeypatch):
    monkeypatch.setenv("FLAVOUR", "cpu")
    keys = "target: dev\nargs: {NOTE: '{cuda}'}\nsecrets: [a, b]\nssh: default=key\n"
    cell = plan(
        keys + "contexts: {shared: lib, assets: lib}",
        target="PROD",
        build_arg=["NOTE={cuda},x=y", "FLAVOUR", "UNSET_HERE", "TYPO=1", "BUILDKIT_INLINE_CACHE=1"],
        build_context={"assets": "https://127.0.0.1/a.git"},
        secret="id=b,env=B",
    )
    arguments = {"NOTE": "{cuda},x=y", "FLAVOUR": "cpu", "TYPO": "1", "BUILDKIT_INLINE_CACHE": "1"}
    assert (cell.target, cell.args) == ("prod", arguments)
    assert cell.contexts == {"shared": f"{tmp_path}/lib", "assets": "https://127.0.0.1/a.git"}
    assert (cell.secrets, cell.ssh) == (("id=a", "id=b,env=B"), (f"default={tmp_path}/key",))
    assert [warning.message for warning in cell.warnings] == [
        "Dockerfile has no ARG TYPO, which --build-arg gives."
    ]


def test_render_and_bake_give_the_same_inputs(plan, tmp_path):
    flags = ["--dockerfile", "Dockerfile", "--arch", 80, "--target", "assets", "--ssh", "default"]
    flags += ["--secret", "id=a,src=key", "--build-context", "assets=lib", "--build-arg", "A=${b}"]
    (target,) = imagesmith("plan", *flags, "--format", "bake").json["target"].values()
    assert target["contexts"] == {"assets": f"{tmp_path}/lib"}
    assert (target["target"], target["args"]) == ("assets", {"A": "$${b}"})
    assert (target["secret"], target["ssh"]) == ([f"id=a,src={tmp_path}/key"], ["default"])

    assert imagesmith("render", *flags, "--out", "images").code == 0
    (folder,) = (tmp_path / "images").iterdir()
    text = (folder / "Dockerfile").read_text()
    assert "with --build-context assets=FOLDER --secret id=a --ssh default\nLABEL" in text
    assert "AS prod" not in text and not (folder / "key").exists()


@pytest.mark.parametrize(
    "name", ["dockerfiles/command/__main__.py", "imagesmith/_util/secret_traces.py"]
)
def test_what_runs_in_an_image_is_python_3_6(name):
    tree = ast.parse((Path(__file__).parents[2] / name).read_text(), feature_version=(3, 6))
    for node in ast.walk(tree):
        annotation = getattr(node, "returns", None)
        if isinstance(node, ast.arg):
            annotation = node.annotation
        assert not isinstance(annotation, ast.Subscript)


NETRC = b"machine packages.example.com\nlogin deployment\npassword correct-horse\n"
CERTIFICATE = b"-----BEGIN CERTIFICATE-----\nMIIBa1b2c3d4e5f6g7h8\n-----END CERTIFICATE-----\n"


@pytest.mark.parametrize(
    ("value", "content", "is_leak"),
    [
        (f"{TOKEN}\n".encode(), f'{{"token": "{TOKEN}"}}'.encode(), True),
        *[
            (TOKEN.encode(), base64.b64encode(f"{'u' * n}:{TOKEN}".encode()), True)
            for n in (1, 2, 3)
        ],
        (b"pass word/1", b"https://me:pass%20word%2F1@host", True),
        (NETRC, b"https://deployment:correct-horse@host", True),
        (NETRC, b"machine packages.example.com, deployment", False),
        (CERTIFICATE, CERTIFICATE, False),
        (b"true", b"true", False),
    ],
)
def test_traces_of_a_secret(value, content, is_leak):
    for cut in range(len(content)):
        search = Search({"name": traces_of(value)})
        search.read(content[:cut])
        search.read(content[cut:])
        assert bool(search.names) == is_leak


def test_a_log_shows_no_line_or_password_of_a_secret():
    log = NETRC + b"wrong password: correct-horse\n"
    assert hidden(log, masks_of([NETRC])) == b"****\n****\n****\nwrong password: ****\n"
