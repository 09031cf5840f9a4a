"""Usage: python -m tests.report.sample OUT.png

A record with every verdict, made of captured certificates. Run as a program, it takes the
screenshot for the manual.
"""

import os
import shutil
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import sync_playwright

from imagesmith.store.ledger import read_ledger, store_publication, store_withdrawal
from tests.certify.records import store_record
from tests.cli_runner import imagesmith

TORCH = "vision-torch2.11.0-cuda13.0-cudnn9-py3.12"
PINNED = "registry.example.com/cuda@sha256:" + "3f2a9c81d7e04b65" * 4


def fill():
    def add(record, name, **options):
        subject = {"name": f"vision-{name}", "matrix": "vision"}
        return store_record(record, **subject, **options)[0].image.config_digest

    torch = add("torch", TORCH.removeprefix("vision-"))
    add("torch-other-arch", TORCH.removeprefix("vision-"))
    add("jittor", "jittor1.3.11-cuda12.4-cudnn8-py3.12")
    add("jax", "jax0.11.2-cuda13.0-cudnn9-py3.12")
    add("cupy-ptx", "cupy14.2.0-cuda13.0-py3.12")
    add("tvm-no-arch", "tvm0.27.0-cuda13.0-py3.12")
    store_withdrawal(add("thrustrtc", "thrustrtc0.3.20-cuda13.0-py3.12"), 90, "superseded")
    store_publication(read_ledger().standing()[torch][90], PINNED, ["vision-torch-sm90"], [])


@contextmanager
def browser():
    flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
    with sync_playwright() as playwright:
        program, is_root = shutil.which("chromium"), os.geteuid() == 0
        launched = playwright.chromium.launch(
            executable_path=program, args=flags, chromium_sandbox=not is_root
        )
        yield launched
        launched.close()


def screenshot(target, scheme="light"):
    with tempfile.TemporaryDirectory() as folder, browser() as chromium:
        os.environ["IMAGESMITH_HOME"] = folder
        fill()
        imagesmith("report", "--out", folder, "--matrix", "vision")
        page = chromium.new_page(viewport={"width": 1100, "height": 1240}, color_scheme=scheme)
        page.goto(Path(folder, "index.html").as_uri())
        page.locator("summary", has_text="jittor").first.click()
        page.evaluate("scrollTo(0, 0)")
        page.screenshot(path=target)


if __name__ == "__main__":
    screenshot(*sys.argv[1:])
