"""examples/service is released twice and rolled back, as docs/how-to/make-a-release.md says."""

import json
import shutil
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import pytest

from benchmarks.rebuild import SERVICE, change_one_line, timed_build
from imagesmith._util.network import Network
from imagesmith.engine.sandbox_rules import gpu_flags
from imagesmith.gpu.discovery import find_gpus
from imagesmith.gpu.passthrough import DRIVER_FOLDER, passthroughs
from imagesmith.oci.reference import Reference
from imagesmith.oci.registry import Registry
from tests.checkouts import commit
from tests.cli_runner import imagesmith
from tests.registries import BASIC

pytestmark = pytest.mark.gpu


def answer_of(engine, name):
    """Pulls and starts the image with a plain `run`, and returns its answer to one request."""
    program, host = engine.program(), find_gpus()
    way = next(passthroughs(host.gpus[0], [*engine.gpu_modes(), "direct"], host.driver_folder))
    if way.mounts:
        way = replace(way, env={**way.env, "LD_LIBRARY_PATH": DRIVER_FOLDER})
    mounts = [f"--volume={source}:{target}:ro" for target, source in way.mounts.items()]
    subprocess.run([program, "pull", "--quiet", name], check=True)
    start = [program, "run", "--detach", "--network=none", *gpu_flags(way), *mounts, name]
    container = subprocess.check_output(start, text=True).strip()
    try:
        for _ in range(60):
            ask = [program, "exec", container, "python", "-m", "similar.ask"]
            asked = subprocess.run(ask, capture_output=True, text=True)
            if asked.returncode == 0:
                print(name, "answers", asked.stdout)
                return asked.stdout
            time.sleep(1)
        subprocess.run([program, "logs", container])
        pytest.fail(asked.stderr)
    finally:
        subprocess.run([program, "rm", "--force", container], capture_output=True)


def blob_sizes(client, tag):
    document = client.manifest(tag).document
    return {blob["digest"]: blob["size"] for blob in [document["config"], *document["layers"]]}


def test_two_releases_and_a_rollback(
    arch, source_flags, gpu_engine, registry, keep, tmp_path, monkeypatch
):
    (tmp_path / "config.json").write_text(json.dumps({"auths": {registry.host: {"auth": BASIC}}}))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    repository = f"{registry.host}/similar"
    client = Registry(Reference.parse(repository), Network.from_host(indexes=False))
    key = imagesmith("keygen", "--out", tmp_path / "team", "--json").json
    folder = Path(shutil.copytree(SERVICE, tmp_path / "service"))

    def release(version):
        head = commit(folder)
        seconds, result = timed_build(folder, "--arch", arch, *source_flags)
        print(f"{version}: {seconds:.1f} s before certification;", result["workloads"])
        assert keep(f"service-{version}", result)["verdict"] == "certified"
        began = time.monotonic()
        ran = imagesmith("publish", "--to", repository, "--key", key["key"], cwd=folder)
        print(f"published in {time.monotonic() - began:.1f} s", ran.out, ran.err)
        assert ran.code == 0 and f"git-{head[:7]}-sm{arch}" in client.tags()
        subprocess.run([gpu_engine.program(), "rmi", *result["tags"]], check=True)
        return seconds, result, f"{version}-sm{arch}"

    def deploy(tag):
        verified = imagesmith("verify", f"{repository}:{tag}", "--key", key["public_key"])
        assert verified.code == 0, verified.out
        return answer_of(gpu_engine, f"{repository}:{tag}")

    _, first, first_tag = release("0.1.0")
    change_one_line(folder, "0.1.1")
    seconds, second, second_tag = release("0.1.1")
    old, new = blob_sizes(client, first_tag), blob_sizes(client, second_tag)
    pushed = sum(size for digest, size in new.items() if digest not in old)
    print(f"The second release took {seconds:.1f} s, and pushed {pushed} bytes of the image.")

    subprocess.run([gpu_engine.program(), "rmi", "--force", first["image_id"]], check=True)
    subprocess.run([gpu_engine.program(), "rmi", "--force", second["image_id"]], check=True)
    answer = deploy(second_tag)
    assert "'device': 'cuda:0'" in answer and "'0.1.1'" in answer and "root" not in answer
    assert "'0.1.0'" in deploy(first_tag)
    assert pushed < 100_000
