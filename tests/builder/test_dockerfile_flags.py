"""A user's Dockerfile with a target, arguments, named contexts and an SSH key, really built."""

import json
import os

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.cli_runner import imagesmith
from tests.engines import PODMAN_IS_SLOW, PYTHON_BASE, run_in
from tests.wheels import write_files

pytestmark = [pytest.mark.engine, PODMAN_IS_SLOW]

DOCKERFILE = """\
FROM 127.0.0.1:1/replaced AS assets
RUN false
FROM the-base AS prod
ARG NOTE=default
COPY --from=assets /logo /logo
RUN --mount=type=bind,from=lib,target=/mounted --mount=type=ssh,required=true \\
    test -S "$SSH_AUTH_SOCK" && printf '%s|' "$NOTE" $(ls /mounted) >/said
USER 7
FROM 127.0.0.1:1/never-pulled AS dev
"""


def test_no_change_gives_a_stale_image(engine, derive, tmp_path):

    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )
    files = {"app/Dockerfile": DOCKERFILE, "art/logo": "one", "key": key.decode()}
    write_files(tmp_path, files | {"lib/a": "", "lib/b": "", "lib/.dockerignore": "b"})
    base = derive(PYTHON_BASE, "ENV AGE=old", tag="127.0.0.1:1/base:1")
    flags = ["--dockerfile", "app/Dockerfile", "--arch", 80, "--engine", engine.name, "--json"]
    flags += ["--target", "prod", "--ssh", "default=key", "--build-context", "assets=art"]
    flags += ["--build-context", "lib=lib", "--build-context", f"the-base=docker-image://{base}"]

    def built(*more):
        result = imagesmith("build", *flags, "--no-certify", *more, cwd=tmp_path).result
        assert result["verdict"] == "built", result
        image = engine.image(result["image"])
        assert (image.user, image.labels["imagesmith.dockerfile"]) == ("7", "own")
        return run_in(engine, image.id, "sh", "-c", "cat /said /logo; printf ' %s' $AGE")

    assert built() == "default|a|one old"
    assert list(json.loads((tmp_path / "app/imagesmith.lock").read_text())["bases"]) == [base]
    assert built("--build-arg", "NOTE=a,b=$c\nd") == "a,b=$c\nd|a|one old"
    logo = tmp_path / "art/logo"
    before = logo.stat()
    logo.write_text("two")
    os.utime(logo, ns=(before.st_atime_ns, before.st_mtime_ns))
    (tmp_path / "lib/c").touch()
    assert built() == "default|a|c|two old"
    derive(PYTHON_BASE, "ENV AGE=new", tag=base)
    assert built("--upgrade") == "default|a|c|two new"
