"""The report beside `run` and `pick`, with a real engine and registry. The GPU is made up."""

import shlex
import shutil

import pytest

from imagesmith import api
from imagesmith.engine.build_job import BuildJob
from imagesmith.gpu.discovery import Gpu, Host
from tests.certify.records import store_record
from tests.engines import PYTHON_BASE, unavailable
from tests.report import sample
from tests.report.written import commands_in, paste_into_a_terminal

pytestmark = pytest.mark.engine


def test_the_copied_command_is_that_of_run_and_starts_the_image(world, monkeypatch):
    if not shutil.which("chromium"):
        unavailable("needs Chromium")
    driver_folder = world.folder / "it's <a> & driver"
    driver_folder.mkdir()
    (driver_folder / "libcuda.so.1").write_text("the driver")
    host = Host((Gpu(0, "GPU-0", "NVIDIA H100", 90, "590.1", 0, 1, 1),), driver_folder)
    monkeypatch.setattr("imagesmith.workflows.need.find_gpus", lambda: host)
    (world.folder / "Dockerfile").write_text(f"FROM {PYTHON_BASE}\nENV LD_LIBRARY_PATH=/own")
    image = world.engine.built(BuildJob(world.folder, "team/app:2", {}, offline=True), print)
    store_record("torch-foreign", image.id, reference="team/app:2", name="team/app:2")
    store_record("torch", image.id, arch=80, name="team/app:2")  # this host has no such GPU

    index = api.report(out=world.folder / "out", engine="docker").page
    with sample.browser() as browser:
        page = browser.new_page(permissions=["clipboard-read", "clipboard-write"])
        page.goto(index.as_uri() + "#gpu=H100")
        page.locator("#best").get_by_role("button", name="Copy").click()
        page.get_by_role("button", name="Copied").wait_for()
        copied = page.evaluate("navigator.clipboard.readText()")
        assert page.locator("#best code").inner_text() == copied
    assert commands_in(index, "this-host") == [copied]
    assert copied == shlex.join(api.run(dry_run=True, tty=True, engine="docker").command)
    script = "cat /imagesmith-driver/libcuda.so.1; echo $LD_LIBRARY_PATH; df -h /dev/shm"
    code, output = paste_into_a_terminal(f"{copied} sh -c '{script}'")
    assert code == 0 and "the driver/own:/imagesmith-driver" in output and "2.0G" in output


def test_a_reader_of_the_registry_gets_the_reference_of_pick_and_the_tags(world):
    world.image("torch")
    (published,) = world.publish("--tag", "1.4.0-sm{arch}").json["published"]
    flags = ("--from", world.repository, "--out", world.folder / "out")
    assert world.elsewhere("report", *flags).code == 0
    (command,) = commands_in(world.folder / "out/index.html", "any-host")
    picked = world.elsewhere("pick", "--gpu", "H100", "--from", world.repository).json
    assert command.split()[-1] == picked["reference"] == published["reference"]
    assert world.run("report", "--out", world.folder / "here").code == 0
    for folder in ("out", "here"):
        assert '"1.4.0-sm90"]' in (world.folder / folder / "index.html").read_text()  # in the grid


def test_a_matrix_may_be_known_from_the_registry_alone(world):
    image = world.image()
    store_record("torch", image.id, matrix="vision", name="vision-torch")
    assert world.publish(image.id).code == 0

    def exit_code(gpu, matrix):
        flags = ("--gpu", gpu, "--matrix", matrix, "--from", world.repository)
        return world.elsewhere("pick", *flags).code

    assert [exit_code("H100", "vision"), exit_code("A100", "vision")] == [0, 1]
    assert exit_code("H100", "visoin") == 2
