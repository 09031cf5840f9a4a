"""A store with every verdict, made of captured certificates, and a browser to look at it."""

import os
import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from imagesmith.model.driver_floor import CompatDriver
from imagesmith.store.certificate import store
from imagesmith.store.ledger import read_ledger, store_publication, store_withdrawal
from tests.certify.records import store_record

TORCH = "vision-torch2.11.0-cuda13.0-cudnn9-py3.12"
PINNED = "registry.example.com/cuda@sha256:" + "3f2a9c81d7e04b65" * 4
COMPAT = CompatDriver("580.65.06", (535, 550, 565, 570, 575))


def add(record, name, changes=None, **options):
    """Stores a captured certificate under a name, with other values for some of its fields."""
    certificate, _ = store_record(record, name=f"vision-{name}", matrix="vision", **options)
    if changes:
        store(certificate.model_copy(update=changes))
    return certificate.image.config_digest


def publish(digest, pinned=PINNED, arch=90, tags=("vision-torch-sm90",)):
    store_publication(read_ledger(digest).standing()[digest][arch], pinned, tags, [])


def fill():
    torch = add("torch", TORCH.removeprefix("vision-"), {"compat_driver": COMPAT})
    add("torch-other-arch", TORCH.removeprefix("vision-"))
    add("jittor", "jittor1.3.11-cuda12.4-cudnn8-py3.12")
    add("jax", "jax0.11.2-cuda13.0-cudnn9-py3.12")
    add("tensorflow", "tensorflow2.21.0-cuda12.5-cudnn9-py3.12")
    add("cupy-ptx", "cupy14.2.0-cuda13.0-py3.12")
    add("tvm-no-arch", "tvm0.27.0-cuda13.0-py3.12")
    store_withdrawal(add("thrustrtc", "thrustrtc0.3.20-cuda13.0-py3.12"), 90, "superseded")
    publish(torch)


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
