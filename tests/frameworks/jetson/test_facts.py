import pytest
from packaging.requirements import Requirement

from imagesmith.compat import toolkits
from imagesmith.compat.jetpack import jetpack_of, jetpacks, same_line
from imagesmith.frameworks.registry import recipes
from imagesmith.frameworks.torch.recipe import Torch
from imagesmith.frameworks.torch.source_build import (
    against_jetpack,
    build_requirements,
    commit_of,
    edits_for,
    run_requirements,
    source_releases,
)
from imagesmith.model.versions import numbers

PACKS = {pack.version: pack for pack in jetpacks()}
THREADS = ["block-limit", "kernel-threads", "thcunn-threads"]


def test_jetpacks_come_newest_first():
    assert list(PACKS) == sorted(PACKS, key=numbers, reverse=True)
    assert [pack.l4t for pack in jetpacks()] == sorted(
        (pack.l4t for pack in jetpacks()), key=numbers, reverse=True
    )


@pytest.mark.parametrize("pack", jetpacks(), ids=str)
def test_the_parts_of_a_jetpack_fit_each_other(pack):
    assert jetpack_of(pack.l4t) == pack
    assert pack.generic or same_line(pack.base.rpartition(":r")[2], pack.l4t)
    assert toolkits.against_compiler(pack.cuda, pack.gcc) is None
    assert not any(toolkits.against_arch(pack.cuda, arch) for arch in pack.archs)
    assert any(against_jetpack(version, pack) is None for version in source_releases())


def test_an_unlisted_l4t_is_assumed_only_within_its_series():
    assert (jetpack_of("36.4").version, jetpack_of("36.4.7").version) == ("6.1", "6.2.1")
    assert jetpack_of("36.4.7").doubt is None
    assert "36.4.9" in jetpack_of("36.4.9").doubt
    assert jetpack_of("36.9.0") is jetpack_of("28.2.1") is jetpack_of("") is None


@pytest.mark.parametrize(
    ("image", "host", "runs"),
    [
        ("32.7.1", "32.7.6", True),
        ("32.6.1", "32.7.1", False),
        ("35.1.0", "35.6.4", True),
        ("35.4.1", "36.3.0", False),
        ("36.3.0", "36.4.0", False),
        ("36.4.0", "36.5.0", True),
        ("38.2.0", "39.2.0", True),
        ("28.2.1", "31.1.0", False),
    ],
)
def test_lines(image, host, runs):
    assert same_line(image, host) is runs


@pytest.mark.parametrize(
    ("version", "jetpack", "code", "words"),
    [
        ("1.11.0", "4.6", "python-unsupported", "Python 3.7 or later"),
        ("1.5.0", "5.1", "library-mismatch", "CUDA up to 10"),
        ("2.4.0", "5.1", "toolkit-too-old", "CUDA 11.8 or later"),
        ("1.3.0", "4.6", "no-such-build", "1.3.0"),
    ],
)
def test_objections_to_a_source_build(version, jetpack, code, words):
    finding = against_jetpack(version, PACKS[jetpack])
    assert finding.code == code
    assert words in finding.message


@pytest.mark.parametrize(
    ("version", "archs", "gcc", "cudnn", "edits"),
    [
        ("1.4.0", [53], 7, "8.0", [*THREADS, "cudnn-version", "cudnn-rnn"]),
        ("1.5.1", [62], 7, "7.6.3", THREADS),
        ("1.8.1", [53, 72], 7, "8.2.1", [*THREADS, "no-neon", "copysign"]),
        ("1.8.1", [72], 9, "8.6.0", THREADS),
        ("1.10.2", [72], 7, "8.2.1", ["block-limit", "kernel-threads", "no-neon"]),
        ("1.11.0", [72], 9, "8.6.0", []),
        ("2.0.1", [72, 87], 9, "8.6.0", ["orin-arch"]),
        ("2.1.0", [87], 9, "8.6.0", []),
    ],
)
def test_edits_follow_the_release_arch_gcc_and_cudnn(version, archs, gcc, cudnn, edits):
    assert edits_for(version, archs, gcc, cudnn) == edits


@pytest.mark.parametrize("version", source_releases())
def test_requirements_name_each_package_once(version):
    assert len(commit_of(version) or "0" * 40) == 40
    for python in {pack.python for pack in jetpacks() if not against_jetpack(version, pack)}:
        needs = build_requirements(version, python)
        by_name = {Requirement(need).name: Requirement(need) for need in needs}
        assert len(by_name) == len(needs)
        assert {"cmake", "numpy", "setuptools"} <= set(by_name)
        assert set(run_requirements(version, python)) < set(needs)
        assert python != "3.6" or "1.19.5" not in by_name["numpy"].specifier


def on_arm(version, cuda=None):
    torch = Torch(recipes()["torch"].plugin)
    return {b.cuda: b for b in map(torch.on_arm, torch.builds(version, cuda)) if b}


def test_pypis_arm_wheel_is_taken_only_where_it_has_cuda():
    assert on_arm("1.13.1") == {}
    assert on_arm("2.10.0")["12.8"].local == "cu128"
    assert (on_arm("2.11.0")["13.0"].local, on_arm("2.11.0")["12.8"].local) == ("", "cu128")


def test_arm_builds_have_their_own_archs():
    build = on_arm("2.13.0")["13.0"]
    assert (build.sass, build.gaps, build.sass_confirmed) == ((80, 90, 100, 110, 120), (), True)
    assert list(on_arm("2.8.0")) == ["12.9"]
    assert on_arm("2.6.0")["12.6"].on_request


def test_an_arm_build_newer_than_the_facts_is_doubted():
    builds = on_arm("2.99.0", "14.0")
    assert builds["14.0"].sass is None
    assert builds["13.2"].doubt
    assert not builds["13.2"].sass_confirmed
