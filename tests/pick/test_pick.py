"""Choosing among certificates from an H100, stored for other days, archs and releases."""

import shlex
import shutil
from dataclasses import replace

import pytest

from imagesmith._util import paths
from imagesmith.certify.recertify import due
from imagesmith.model.contents import Contents
from imagesmith.model.finding import Finding
from imagesmith.pick.rules import Need
from imagesmith.pick.selection import Sources, pick
from imagesmith.store.ledger import read_ledger, store_publication, store_withdrawal
from imagesmith.store.projects import ProjectImages
from tests.certify.records import FOLDER, captured, store_record
from tests.cli_runner import codes, imagesmith

pytestmark = pytest.mark.usefixtures("own_record")

H100 = Need((90,), "linux/amd64", "580.178.04")


def digest(*arguments, **options):
    return store_record(*arguments, **options)[0].image.config_digest


def picked(ledger=None, is_local=lambda entry: True, **changes):
    found = pick(replace(H100, **changes), Sources(ledger or read_ledger(), is_local, None))
    return found.reference or [why[0].code for _, why in found.losers]


def test_stdout_is_the_reference_alone():
    best = digest(days=-9)
    older = digest(version="2.9.1")
    digest("cupy")
    ran = imagesmith("pick", "--gpu", "H100", "--driver", 580)
    assert (ran.code, ran.out) == (0, best + "\n")
    ran = imagesmith("pick", "--arch", 90, "--framework", "pytorch==2.9", "--explain")
    assert ran.out == older + "\n" and ran.err.count("It does not have torch 2.9") == 2


def test_a_certificate_of_the_first_release_is_offered():
    stored = captured("torch").image.config_digest
    (paths.state_dir() / "certificates" / stored[7:]).mkdir(parents=True)
    shutil.copy(FOLDER / "torch.json", paths.state_dir() / "certificates" / stored[7:])
    (entry,) = read_ledger().entries
    assert (picked(), entry.is_cell) == (stored, True)
    assert entry.name == "default-torch2.11.0-cuda13.0-cudnn9-py3.12"


@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ({"archs": (80,)}, "wrong-arch"),
        ({"archs": (90, 80)}, "wrong-arch"),
        ({"driver": "535"}, "driver-too-old"),
        ({"driver": "580.10"}, "driver-too-old"),
        ({"platform": "linux/arm64"}, "platform-unsupported"),
        ({"contents": Contents(cuda="12")}, "not-asked-for"),
        ({"contents": Contents(python="3.1")}, "not-asked-for"),
        ({"contents": Contents((("torch", "2.1"),))}, "not-asked-for"),
        ({"contents": Contents((("torch", ""), ("cupy", "")))}, "not-asked-for"),
        ({"is_local": lambda entry: False}, "image-missing"),
    ],
)
def test_what_rules_an_image_out(changes, code):
    digest()
    assert picked(**changes) == [code]


def test_every_gpu_of_a_host_needs_a_certificate_of_one_image():
    both = digest(version="2.9.1")
    digest(digest=both, arch=89, version="2.9.1")
    digest()
    digest(arch=89)
    assert picked(archs=(89, 90)) == both


@pytest.mark.parametrize(
    ("later", "is_offered"),
    [("crash", False), ("ptx-only", False), ("jit-at-import", True), ("torch-other-arch", True)],
)
def test_the_last_word(later, is_offered):
    image = digest(days=-2)
    digest(later, image, days=-1, arch=90)
    assert picked() == (image if is_offered else ["not-certified"])
    digest(digest=image)
    assert picked() == image


def test_a_withdrawal_stands_until_a_later_pass():
    image = digest(days=1)  # the clock has gone back since
    store_withdrawal(image, 90, "why")
    digest("jit-at-import", image, days=2)
    digest("crash", image, days=3)
    assert (picked(), due(read_ledger(), [90])) == (["not-certified"], [])
    digest(digest=image, days=4)
    assert picked() == image


def test_a_damaged_file_helps_no_image():
    certificate, path = store_record(days=-1)
    whole = path.read_bytes()
    path.write_bytes(whole[:-9])
    assert picked() == ["unreadable"]
    listed = imagesmith("list", "--json")
    assert (listed.json["images"], "damaged" in listed.err) == ([], True)
    path.write_bytes(whole)
    failure = store_record("crash", certificate.image.config_digest)[1]
    text = failure.read_text()
    for old, new in [
        ('"verdict": "failed"', '"verdict": "certified"'),
        ('"verdict": "failed"', '"verdict": "faimed"'),
        ('"arch": "90"', '"arch": "80"'),
        ('"created": "2', '"created": "1'),
        (certificate.image.config_digest, "sha256:" + "0" * 64),
        (text, "\0"),
    ]:
        failure.write_text(text.replace(old, new))
        assert (picked(), read_ledger().damaged) == (["not-certified"], [failure])


def test_a_withdrawal_tells_of_tags_that_it_cannot_reach():
    ran = imagesmith("withdraw", digest(), "--json")
    assert (ran.code, ran.json["findings"][0]["code"]) == (3, "engine-error")
    assert picked() == ["not-certified"]


def test_known_bugs_and_l4t():
    image = digest()
    ledger = read_ledger()
    contents = Contents((("torch", "1.13.1"),), "11.7", l4t="35.4.1")
    ledger.entries[0] = replace(ledger.entries[0], contents=replace(contents, l4t=None))
    assert picked(ledger) == ["known-bug"]
    ledger.entries[0] = replace(
        ledger.entries[0], waived=("torch-topk-wrong-indices",), contents=contents
    )
    assert picked(ledger, contents=Contents(l4t="35.6.0")) == image
    assert picked(ledger, contents=Contents(l4t="36.4.0")) == ["driver-mismatch"]
    clean = digest(version="1.11.0")
    ledger.entries += [entry for entry in read_ledger().entries if entry.config_digest == clean]
    assert picked(ledger) == clean


@pytest.mark.parametrize(
    "flags",
    [
        "--gpu A100 --driver 535",
        "--gpu V100,H100 --framework torch,cupy",
        "--gpu A100 --driver 470 --framework torch==2.11 --cuda 13",
        "--gpu GH200 --framework jax --python 3.13",
        "--gpu Orin --jetpack 5.1.2",
    ],
)
def test_when_nothing_fits_the_command_that_is_printed_plans(flags):
    ran = imagesmith("pick", *flags.split())
    assert (ran.code, ran.out) == (1, "")
    program, verb, *words = shlex.split(ran.err.splitlines()[-1])
    assert (program, verb, imagesmith("plan", *words).code) == ("imagesmith", "build", 0)


def test_no_command_is_printed_for_an_image_that_would_be_jit_only():
    found = imagesmith("pick", "--gpu", "H100", "--framework", "tensorflow", "--json").json
    assert (found["build"], codes(found)) == (None, ["ptx-jit"])


def test_what_cannot_be_built_says_why():
    found = imagesmith("pick", "--gpu", "B200", "--framework", "jittor", "--json").json
    assert found["build"] is None and "arch-not-built" in codes(found)


@pytest.mark.parametrize(
    ("words", "code"),
    [
        ("pick", 3),
        ("run", 3),
        ("recertify", 3),
        ("pick --gpu 90 --from 127.0.0.1:9/x", 2),
        ("pick --gpu 90 --from team/cuda", 2),
        ("publish --to 127.0.0.1:9/x", 2),
        ("publish --to https://me:s3cret@127.0.0.1:9/x", 2),
        ("verify 127.0.0.1:9/x:y --key gone.pub", 2),
        ("withdraw nothing", 2),
        ("keygen --out /", 2),
    ],
)
def test_mistakes(words, code):
    ran = imagesmith(*words.split(), "--json")
    assert (ran.code, bool(ran.json["error"]["remedy"]), "s3cret" in ran.err) == (code, True, False)


def test_an_image_with_no_framework_is_picked_only_from_its_matrix():
    stored = digest("workload-healthy", matrix="search")
    assert (picked(), picked(project=ProjectImages("search", None))) == (["not-asked-for"], stored)
    assert "--matrix search" in imagesmith("pick", "--gpu", "H100").err
    assert "--matrix search" not in imagesmith("pick", "--gpu", "A100").err


def test_an_untested_image_that_would_fit_is_named():
    for days in range(1, 6):  # earlier builds
        digest("torch-other-arch", days=-days)
    stored = digest("torch-other-arch")
    ran = imagesmith("pick", "--gpu", "A100")
    assert (ran.code, f"imagesmith certify {stored[7:19]}" in ran.err) == (1, True)


def test_an_image_that_bisect_built_is_passed_over():
    trial = digest(matrix="bisect-2-9-torch")
    assert picked() == ["not-asked-for"]
    assert picked(project=ProjectImages("bisect-2-9-torch", None)) == trial


@pytest.mark.parametrize(
    ("answer", "is_offered"), [(None, True), ("unreachable", True), ("no-certificate", False)]
)
def test_a_withdrawal_by_another_host_counts_for_an_image_that_is_here(answer, is_offered):
    image = digest(days=-1)
    store_publication(read_ledger().entries[0], f"registry.example/cuda@{image}", ["tag"], [])
    sources = Sources(read_ledger(), lambda _: True, lambda *_: answer and Finding(answer, "", ""))
    assert pick(H100, sources).reference == (image if is_offered else None)
