"""A recent Docker with the containerd image store, beside one with the classic store."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from imagesmith import api
from imagesmith._util.network import Network
from imagesmith.engine import contexts
from imagesmith.engine.access import Access
from imagesmith.engine.build_job import BuildJob
from imagesmith.engine.docker import Docker
from imagesmith.gpu.discovery import Host
from imagesmith.model.errors import HostError
from imagesmith.model.progress import Progress
from imagesmith.oci.archive import saved_config_digest
from imagesmith.oci.stored_image import stored_image
from imagesmith.pick.gpu_flags import gpu_flags
from tests.builder.test_build import TORCH, build
from tests.cli_runner import codes, imagesmith
from tests.engines import PYTHON_BASE, docker_with_base, private_daemon, run_in
from tests.registries import BASIC, LOGIN
from tests.watcher.stand_ins import GPU

pytestmark = pytest.mark.engine


@pytest.fixture(scope="module")
def stores(embedded):
    with private_daemon("classic") as classic, private_daemon("containerd") as containerd:
        addresses = {"classic": classic, "containerd": containerd}
        for address in addresses.values():
            with pytest.MonkeyPatch.context() as patch:
                patch.setenv("DOCKER_HOST", address)
                docker_with_base(embedded)
        yield addresses


@pytest.fixture
def use(stores, monkeypatch):
    def switch(store):
        monkeypatch.setenv("DOCKER_HOST", stores[store])
        monkeypatch.setenv("IMAGESMITH_ENGINE", "docker")
        return Docker(Network.from_host(), Progress())

    return switch


def test_an_image_is_saved_at_most_once_for_its_config_digest(use, tmp_path, monkeypatch):
    engine = use("containerd")
    (tmp_path / "Dockerfile").write_text(f"FROM {PYTHON_BASE}\nLABEL a=b\n")
    built = engine.built(BuildJob(tmp_path, None, {}, offline=True), print)
    loaded = engine.image(PYTHON_BASE)
    truth = [saved_config_digest(engine.save(image.id)) for image in (built, loaded)]
    assert engine.config_digest(loaded) == truth[1] != loaded.id
    monkeypatch.setattr(Docker, "save", None)
    assert [engine.config_digest(image) for image in (built, loaded)] == truth
    engine.discard(built.id)
    assert engine.image(built.id) is None


def test_one_pass_gives_the_config_digest_and_the_scan(use, monkeypatch, tmp_path):
    monkeypatch.setenv("IMAGESMITH_HOME", str(tmp_path))
    engine = use("containerd")
    image, passes, save = engine.image(PYTHON_BASE), [], Docker.save
    truth = saved_config_digest(engine.save(image.id))
    monkeypatch.setattr(Docker, "save", lambda *given: passes.append(given) or save(*given))
    (result,) = api.certify(PYTHON_BASE, arch=80).results
    assert result.certificate.parent.name == truth[7:]
    assert len(passes) == 1


@pytest.mark.slow
def test_a_build_leaves_no_nameless_stage(use, index, matrix):
    engine = use("containerd")
    before, remembered = engine.image_ids(), contexts.remembered()
    result = imagesmith("build", "--matrix", matrix(TORCH), "--arch", 90, "--json").result
    assert engine.image_ids() - before == {result["image_id"]}
    assert contexts.remembered() - remembered > {result["image_id"]}  # for `clean`


@pytest.mark.parametrize(
    ("here", "there"),
    [pytest.param("classic", "containerd", marks=pytest.mark.slow), ("containerd", "classic")],
)
@pytest.mark.slow
def test_an_image_travels_to_the_other_store(use, stores, here, there, index, matrix, tmp_path):
    def ran_the_suite(result):
        record = json.loads(Path(result["certificate"]).read_text())["record"]
        assert result["verdict"] == "error"
        return record["complete"] and codes(result) == ["gpu-not-visible"]

    use(here)
    image = imagesmith("build", "--matrix", matrix(TORCH), "--arch", 90, "--json").result["image"]
    target = {"kind": "engines", "archs": {"90": stores[there]}, "gpu_flags": [], "poll": "1s"}
    targets = matrix(json.dumps({"targets": {"other": target}}), "targets.yaml")
    ran = imagesmith("certify", image, "--on", "other", "--targets", targets, "--json")
    assert ran_the_suite(ran.result)

    exported = imagesmith("export", image, "--out", tmp_path / "usb", "--json").json["exported"]
    env = os.environ | {"DOCKER_HOST": stores[there], "RUNTIME": "docker"}
    subprocess.run(["bash", exported[0]["script"]], env=env, check=True)
    assert ran_the_suite(imagesmith("import", tmp_path / "usb", "--json").result)


def test_run_takes_only_a_cdi_spec_that_the_engine_can_read(use):
    engine = use("containerd")
    (folder,) = engine.cdi_folders()
    folder.mkdir(exist_ok=True)

    def flags(version):
        device = {"name": "0", "containerEdits": {"env": ["FROM_CDI=1"]}}
        spec = {"cdiVersion": version, "kind": "nvidia.com/gpu", "devices": [device]}
        (folder / "nvidia.json").write_text(json.dumps(spec))
        return gpu_flags(engine, Host((GPU,)), engine.image(PYTHON_BASE), "cdi", None)

    with pytest.raises(HostError, match="CDI"):
        flags("9.9.9")
    assert "--device=nvidia.com/gpu=0" in flags("0.5.0")


@pytest.mark.parametrize("store", ["containerd", "podman"])
def test_layers_are_loaded_and_only_the_new_ones_sent(
    use, embedded, store, index, matrix, tmp_path
):
    engine = embedded if store == "podman" else use(store)
    path = matrix(TORCH + "python: 3.11\ncopy: {note: /}\nrun: [cp /note /copied]")
    for text in ("one", "two"):
        (tmp_path / "note").write_text(text)
        ran = build(engine, path, "--builder", "layers")
        assert ran.result["verdict"] == "inspected", ran.out
        assert run_in(engine, ran.result["image"], "cat", "/copied") == text
    image = engine.image(ran.result["image"])
    stored = stored_image(engine.config_digest(image))
    assert saved_config_digest(engine.save(image.id)) == stored.config_digest


def test_a_pulled_image_of_ours_is_certified_without_being_saved(
    use, registry, index, matrix, monkeypatch
):
    engine = use("containerd")
    access = Access(registry.host, *LOGIN)
    logins = matrix(json.dumps({"auths": {registry.host: {"auth": BASIC}}}), "config.json")
    monkeypatch.setenv("DOCKER_CONFIG", str(logins.parent))
    base = f"{registry.host}/stores/base:1"
    engine.push(engine.image(PYTHON_BASE), base, access, print)
    path = matrix(TORCH.replace(PYTHON_BASE, base) + "python: 3.11")
    flags = ["--arch=80", "--no-certify", "--json", f"--push={registry.host}/stores/app"]
    built = imagesmith("build", "--matrix", path, *flags).result
    assert engine.image(built["pushed"]) is None

    engine.pull(built["pushed"], access=access)
    monkeypatch.setattr(Docker, "save", None)
    (result,) = api.certify(built["pushed"]).results
    assert (result.verdict, result.certificate.parent.name) == ("inspected", built["image_id"][7:])

    # Docker has unpacked these layers already, so it does not download them in another compression.
    as_gzip = imagesmith("build", "--matrix", path, *flags, "--compression=gzip").result
    tagged = f"{registry.host}/stores/app:{as_gzip['cell']}"
    engine.pull(tagged, access=access)
    (result,) = api.certify(tagged).results
    assert (result.verdict, result.certificate.parent.name) == ("inspected", built["image_id"][7:])
    assert engine.image(tagged).tags == (tagged,)
