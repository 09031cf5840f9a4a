"""`run` and `recertify` with a real engine. The GPU is made up, and the suite's run captured."""

import json
import subprocess

import pytest

from imagesmith.certify import certifier
from imagesmith.cli.main import main
from imagesmith.engine.build_job import BuildJob
from imagesmith.gpu.discovery import Gpu, Host
from imagesmith.runners import container
from imagesmith.store.ledger import read_ledger
from tests.certify.records import captured, store_record
from tests.engines import PYTHON_BASE

pytestmark = pytest.mark.engine


@pytest.fixture
def command(world, monkeypatch, capfd):
    tested = captured("torch").gpu
    host = Host((Gpu(0, tested.uuid, tested.name, 90, "590.1", 0, 1, 1),), world.folder)
    for module in ("need", "certify"):
        monkeypatch.setattr(f"imagesmith.workflows.{module}.find_gpus", lambda: host)

    def run(verb, *words):
        capfd.readouterr()
        code = main([verb, "--engine", "docker", "--json", *words])
        out, err = capfd.readouterr()
        return code, json.loads(out), err

    return run


def test_run_pulls_what_is_gone_and_exits_as_its_container_does(world, command):
    (world.folder / "Dockerfile").write_text(f"FROM {PYTHON_BASE}\nENV NOTE={world.repository}")
    image = world.engine.built(BuildJob(world.folder, "team/app:1", {}, offline=True), print)
    store_record("torch-foreign", image.id, reference="team/app:1", name="team/app:1")
    (published,) = world.publish("team/app:1").json["published"]
    assert published["tags"][1:] == ["team-app-1-sm90"]
    subprocess.run([world.engine.program(), "rmi", "--force", image.id], check=True)
    script = 'echo "$NOTE $A $1"; exit 7'
    code, fields, err = command("run", "-e", "A=a b", "--", "sh", "-c", script, "-", "--json")
    assert (code, fields["reference"]) == (7, published["reference"])
    assert f"{world.repository} a b --json\n" in err


def test_recertify(world, command, monkeypatch):
    healthy, broken, withdrawn = (world.image("torch") for _ in range(3))
    world.publish(broken.id)
    world.run("withdraw", withdrawn.id)
    world.image("crash")
    world.image("torch", archs=(89,))
    subprocess.run([world.engine.program(), "rmi", "--force", broken.id], check=True)
    records = {healthy.id: captured("torch").record, broken.id: captured("crash").record}
    for record in records.values():
        for process in record.processes:
            process.gpu.uuid = captured("torch").gpu.uuid
    monkeypatch.setattr(container, "run_suite", lambda engine, image, *_: records[image.id])
    monkeypatch.setattr(certifier, "scan_image", lambda *_: captured("torch").scan)

    code, fields, _ = command("recertify")
    assert (code, [result["verdict"] for result in fields["results"]]) == (
        1,
        ["certified", "failed"],
    )
    assert fields["results"][1]["findings"][-1]["code"] == "still-published"
    again = read_ledger().standing()[healthy.id][90]
    assert (again.driver, again.is_cell) == ("590.1", True)
    assert command("pick")[1]["reference"] == healthy.id
