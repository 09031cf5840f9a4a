"""`setup`, `run` and a user's Dockerfile get their secrets, and no secret is kept anywhere."""

import base64
import gzip
import json
import os
from contextlib import suppress
from pathlib import Path

import pytest

from imagesmith._util import paths
from tests.builder.test_application import ON_BASE
from tests.builder.test_build import build, holds
from tests.cli_runner import codes, imagesmith
from tests.engines import PODMAN_IS_SLOW, PYTHON_BASE, run_in
from tests.wheels import write_files

pytestmark = [pytest.mark.engine, PODMAN_IS_SLOW]
BUILDERS = pytest.mark.parametrize("builder", ["dockerfile", "layers"])


def planted():
    """Returns a value that no file holds yet."""
    return f"planted{os.urandom(8).hex()}"


def files_holding(needles, folders, since):
    """Searches each new file, as it is and decompressed."""
    forms = [form for text in needles for form in (text.encode(), base64.b64encode(text.encode()))]
    matches = []
    for folder in folders:
        for parent, _, names in os.walk(folder):
            for path in (Path(parent, name) for name in names):
                with suppress(OSError, EOFError):
                    if path.is_symlink() or not path.is_file() or path.stat().st_ctime < since:
                        continue
                    data = path.read_bytes()
                    if data.startswith(b"\x1f\x8b"):
                        data = gzip.decompress(data)
                    if any(form[:20] in data for form in forms):
                        matches.append(path)
    return matches


@BUILDERS
def test_no_secret_is_kept_anywhere(engine, index, matrix, tmp_path, builder):
    token, password = planted(), planted()
    write_files(tmp_path, {"app/main.py": "", "app/r.txt": "", "app/login": f"{password}\n"})
    since = (tmp_path / "app/main.py").stat().st_ctime
    fetch = f"curl -sS -o /dev/null -w %{{http_code}} https://{index.host}/ >/status"
    keys = {
        "pip": "tiny",
        "copy": {"app": "/app"},
        "secrets": ["hf_token"],
        "healthcheck": "ask || exit 1",
        "setup": [f"test ! -e /app && {fetch} # {builder}", 'echo "got $HF_TOKEN"; echo >/set-up'],
        "run": [["sh", "-c", 'base64 /run/secrets/login >&2; printf %s "$LOGIN" | wc -c >/size']],
    }
    path = matrix(ON_BASE + "\n".join(f"{k}: {json.dumps(v)}" for k, v in keys.items()))
    flags = ["--builder", builder, "--secret", "id=hf_token,env=GIVEN"]
    flags += ["--secret", f"id=login,src={tmp_path}/app/login"]
    ran = build(engine, path, *flags, env={"GIVEN": token})
    assert ran.result["verdict"] == "inspected", ran.out
    image = engine.image(ran.result["image"])
    assert run_in(engine, image.id, "sh", "-c", "cat /status /size; ls /app") == (
        "40123\nmain.py\nr.txt\n"
    )
    assert image.healthcheck.test == ("CMD-SHELL", "ask || exit 1")
    assert "got ****" in Path(ran.result["log"]).read_text()

    # A new comment and a new token repeat nothing before the code.
    (tmp_path / "app/main.py").write_text("# a comment")
    index.requests.clear()
    second = build(engine, path, *flags, "--no-certify", env={"GIVEN": planted()}).result
    layers = engine.image(second["image"]).layers
    assert not index.requests and layers[:-2] == image.layers[:-2] and layers != image.layers

    path.write_text(path.read_text().replace("| wc -c ", ""))
    leaky = build(engine, path, *flags, env={"GIVEN": token})
    assert (leaky.result["verdict"], codes(leaky.result)) == ("error", ["secret-in-image"])
    assert "the secret login in /size" in leaky.result["findings"][0]["message"]

    assert not holds(engine, image.id, token, password)
    printed = ran.out + ran.err + leaky.out + leaky.err
    assert token not in printed and password not in printed
    places = [tmp_path, paths.state_dir(), paths.cache_dir(), engine.storage()]
    assert files_holding([token, password], places, since) == [tmp_path / "app/login"]


def test_a_secret_with_no_source_stops_the_build_at_once(engine, index, matrix):
    path = matrix(f"{ON_BASE}pip: tiny\nsecrets: hf_token\nsetup: 'true'")
    for flags, problem in (([], "has no source"), (["--secret", "id=hf_token"], "is not set")):
        ran = imagesmith("build", "--matrix", path, "--engine", engine.name, *flags)
        assert ran.code == 2 and problem in ran.err and "--secret id=hf_token,env=" in ran.err


def test_a_users_dockerfile_that_shows_and_keeps_a_secret(engine, tmp_path):
    token = planted()
    text = f"FROM {PYTHON_BASE} AS tidy\n"
    mounted = "RUN --mount=type=secret,id=hf_token,required=true"
    text += f"{mounted} echo got $(cat /run/secrets/hf_token); echo {engine.name} >/a\n"
    text += f"FROM tidy\n{mounted} cp /run/secrets/hf_token /kept\nRUN rm /kept\n"
    write_files(tmp_path, {"Dockerfile": text})

    def result_of(*flags, value=token):
        words = ["build", "--dockerfile", "Dockerfile", "--arch", 80, "--no-certify", "--json"]
        words += ["--engine", engine.name, *flags]
        return imagesmith(*words, cwd=tmp_path, env={"GIVEN": value}).result

    assert "--secret id=NAME" in result_of()["findings"][0]["remedy"]
    given = ["--secret", "id=hf_token,env=GIVEN"]
    tidy = result_of(*given, "--target", "tidy")
    assert (tidy["verdict"], codes(tidy)) == ("built", [])
    assert "got ****" in Path(tidy["log"]).read_text()
    assert codes(result_of(*given)) == ["secret-in-image"]
    assert codes(result_of(*given, value=planted())) == ["secret-in-image"]
    assert codes(result_of(*given, "--waive", "file:/run/secrets/hf_token")) == []
