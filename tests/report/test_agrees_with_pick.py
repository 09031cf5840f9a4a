"""The page, in a real browser, beside `pick`: over seeded random stores and hosts."""

import random
from urllib.parse import urlencode

import pytest

from imagesmith import api
from imagesmith.model.driver_floor import CompatDriver
from imagesmith.options.picking import read_wish
from imagesmith.pick.selection import Sources, find_reference
from imagesmith.store.certificate import store
from imagesmith.store.ledger import store_withdrawal
from imagesmith.workflows.pick import Picker
from tests.certify.records import store_record
from tests.report import sample

pytestmark = [pytest.mark.tools, pytest.mark.usefixtures("own_record")]

SEEDS = [0, 1, 2]
SEEDS += [pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 20)]
GPUS = {
    75: ["T4", "Tesla T4", "tesla-t4", "NVIDIA GeForce RTX 2080 Ti", "75", "7.5"],
    87: ["Orin", "Jetson AGX Orin", "sm_87"],
    89: ["L4", "nvidia-l40s", "RTX4090", "NVIDIA RTX 6000 Ada Generation", "8.9"],
    90: ["H100", "NVIDIA H100 80GB HBM3", "h200", "GH200", "sm_90", "90a"],
    100: ["B200", "NVIDIA GB200", "10.0"],
}
DRIVERS = [
    *["", "470", "525", "525.60.12", "525.60.13", "535", "r535", "535.104.05", "545.23", "550"],
    *["550.54.15", "551", "560", "570", "570.10", "570.86.15", "575.51", "580", "580.10", "580.65"],
    *["580.65.05", "580.65.06", "580.178.04", "590", "1000"],
]
FLOORS = [None, "525.60.13", "550", "570.26", "580.65.06", "580.65.06", "590.44"]
COMPAT = [
    *[None] * 3,
    sample.COMPAT,
    sample.COMPAT,
    CompatDriver("570.86.15", (470, 535, 550, 560, 565)),
    CompatDriver("580.65.06"),
]
# Among them are an image with no framework, one with several, waivers and an environment.
PASSES = ["cupy", "jax", "tvm", "torch", "torch", "popular", "workload-healthy", "environment"]
OTHERS = ["tvm-no-arch", "torch-other-arch", "cupy-in-16-mb", "workload-ptx"]
ANSWER = """async (address) => {
  const changed = new Promise((done) => addEventListener("hashchange", done, { once: true }));
  location.hash = address;
  await changed;
  while (document.querySelector("#best a") && !document.querySelector("#best .run")) {
    await new Promise((done) => setTimeout(done, 5));
  }
  const names = [...document.querySelectorAll("#grid tr:has(.fits) th")];
  return {
    reference: document.querySelector("#best .command code")?.textContent.split(" ").pop(),
    names: names.map((name) => name.textContent).sort(),
    isForward: document.getElementById("best").textContent.includes("by forward compatibility"),
  };
}"""


def add_run(chance, record, arch, subject):
    version = None
    if record == "torch":
        version = chance.choice(["2.11.0", "2.9.1", "1.12.0"])
    days = -chance.uniform(1, 99)
    certificate, path = store_record(record, days=days, arch=arch, version=version, **subject)
    certificate.driver_floor = chance.choice(FLOORS)
    certificate.compat_driver = chance.choice(COMPAT)
    if version == "1.12.0":  # which has a known bug
        certificate.loaded["torch"].cuda = "11.6"
    if arch == 87 and certificate.gpu:
        certificate.driver_floor = certificate.compat_driver = None
        certificate.gpu.driver = chance.choice(["L4T 35.4.1", "L4T 36.4.0"])
    store(certificate)
    damage = chance.choice(["cut", "contradict", *[None] * 14])
    if damage == "cut":
        path.write_text(path.read_text()[:-9])
    elif damage == "contradict":
        path.write_text(path.read_text().replace('"complete": true', '"complete": false'))


def fill_store(chance):
    """Stores 45 images under a few names. Returns the ids of those that the engine still has."""
    local_ids = set()
    for _ in range(45):
        digest = "sha256:" + chance.randbytes(32).hex()
        record = chance.choice(PASSES * 2 + OTHERS)
        matrix = chance.choice(["vision", "vision", "vision", "audio", "bisect-vision"])
        archs = chance.sample(list(GPUS), chance.choice([1, 2, 3]))
        is_arm = 87 in archs or chance.random() < 0.15
        subject = {
            "digest": digest,
            "name": f"{matrix}-{chance.choice('abc')}",
            "matrix": matrix,
            "platform": "linux/arm64" if is_arm else "linux/amd64",
        }
        if chance.random() < 0.8:
            local_ids.add(digest)
        for arch in archs:
            add_run(chance, record, arch, subject)
            if record == "environment":
                continue
            if chance.random() < 0.2:
                add_run(chance, chance.choice([record, *OTHERS]), arch, subject)
            if chance.random() < 0.4:
                sample.publish(digest, f"registry.example.com/cuda@{digest}", arch)
            if chance.random() < 0.08:
                store_withdrawal(digest, arch, "why")
    return local_ids


def random_host(chance):
    arch = chance.choice(list(GPUS))
    host = {"gpu": chance.choice(GPUS[arch]), "driver": chance.choice(DRIVERS)}
    if arch == 87:
        host |= {"driver": "", "jetpack": chance.choice(["", "5.1.2", "6.1"])}
    elif host["driver"] and chance.random() < 0.3:
        host |= {"gpu": f"{host['gpu']}@{host['driver']}", "driver": chance.choice(["", "535"])}
    host["cpu"] = chance.choice(["", "", "", "amd64", "arm64"])
    host["framework"] = chance.choice(["", "", "", "torch", "cupy", "jax"])
    return {name: value for name, value in host.items() if value}


def answer_of_pick(host, matrix):
    """Returns pick's choice, and the name of every image that it would take if the best went."""
    keywords = {name.replace("cpu", "platform"): value for name, value in host.items()}
    picker = Picker(read_wish(keywords | {"matrix": matrix}), "docker", api.Progress())
    picked = picker.choose()
    answer = {"reference": picked.reference, "names": [], "isForward": False}
    if not picked.winner:
        return answer
    sources = Sources(picker.ledger, picker.local_images.has, lambda reference, archs: None)
    names = {picked.winner.entry(picked.need).name}
    for loser, reasons in picked.losers:
        is_outranked = reasons[0].code == "outranked"
        if is_outranked and isinstance(find_reference(loser, picked.need, sources), str):
            names.add(loser.entry(picked.need).name)
    codes = [finding.code for finding in picker.report(picked).findings]
    return answer | {"names": sorted(names), "isForward": "forward-compatibility" in codes}


class EngineWith:
    """Stands in for an engine that has some images."""

    name = "docker"

    def __init__(self, ids):
        self.image_ids = lambda: ids
        self.program = lambda: "docker"


@pytest.mark.parametrize("seed", SEEDS)
def test_the_page_gives_the_answers_of_pick(seed, visit, tmp_path, monkeypatch):
    chance = random.Random(seed)
    engine = EngineWith(fill_store(chance))
    monkeypatch.setattr("imagesmith.engine.connect.connect", lambda *_: engine)
    monkeypatch.setattr(Picker, "_confirm_signature", lambda *_: None)  # no registry is asked
    if seed % 2:
        monkeypatch.setattr("imagesmith.report.page._CELLS_A_FILE", 7)
    matrix = "vision" if seed % 3 == 2 else None
    page = visit(api.report(out=tmp_path / "out", matrix=matrix).page)

    references = []
    for number in range(60):
        host = random_host(chance)
        expected = answer_of_pick(host, matrix)
        assert page.evaluate(ANSWER, urlencode(host | {"n": number})) == expected, host
        references.append(expected["reference"])
    assert None in references and len(set(references)) > 4
