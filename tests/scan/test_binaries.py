"""Single files: samples that nvcc compiled, and made-up ones."""

import io
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from imagesmith.scan.binary import count_targets, read_binary
from imagesmith.scan.sources import FileSource, Stream
from tests.cli_runner import codes, imagesmith
from tests.scan.made import SAMPLES, entry, fatbin, library

LISTED = {line.split()[0]: line.split()[1:] for line in (SAMPLES / "cuobjdump.txt").open()}
seeded = settings(derandomize=True, deadline=None, max_examples=300)


def read(data, chunk=1 << 20):
    file = io.BytesIO(data)
    return read_binary(Stream(iter(lambda: file.read(chunk), b"")), len(data), "made.so")


@pytest.mark.parametrize("name", LISTED)
def test_counts_equal_cuobjdumps(scan, name):
    (file,) = scan(SAMPLES / name)["files"]
    ours = Counter()
    for target, count in file["sass"].items():
        ours[f"sm_{target.rstrip('f')}.cubin"] += count
    ours.update({f"sm_{target}.ptx": count for target, count in file["ptx"].items()})
    assert ours == Counter(LISTED[name])


@pytest.mark.parametrize("path", sorted(SAMPLES.glob("*.cubin")), ids=lambda path: path.name)
def test_bare_cubins(scan, path):
    assert scan(path)["files"][0]["sass"] == {path.stem.partition("-")[2]: 1}


@pytest.mark.parametrize(
    ("name", "arch", "driver", "verdict", "code"),
    [
        ("sass80.so", 89, None, "native", 0),
        ("sass80.so", 87, None, "unsupported", 1),
        ("sass80.so", 80, "570", "unsupported", 1),  # cubins of CUDA 13
        ("cuda12-lz4.so", 75, "535", "native", 0),
        ("cuda12-lz4.so", 80, "575", "jit-only", 1),
        ("cuda12-lz4.so", 80, "570", "unsupported", 1),  # PTX 8.8
        ("sass90a.so", 100, None, "unsupported", 1),
        ("family.so", 103, None, "native", 0),
        ("family.so", 110, None, "unsupported", 1),
        ("concat.so", 90, None, "native", 0),
        ("concat.so", 90, "580", "unsupported", 1),
        ("static.a", 90, None, "native", 0),
        ("aarch64.so", 86, None, "native", 0),
        ("kernel80.ptx", 90, None, "jit-only", 1),
        ("lto80.fatbin", 80, None, "unknown", 3),
    ],
)
def test_verdicts(scan, name, arch, driver, verdict, code):
    report = scan(SAMPLES / name, *(["--driver", driver] if driver else []), arch=arch)
    assert (report["verdict"], report["code"]) == (verdict, code)


@pytest.mark.parametrize(
    ("name", "data", "verdict", "findings"),
    [
        ("ops.so", library(), "no-gpu-code", []),
        ("ops.so", library("80 90", *["80"] * 9), "unsupported", ["arch-not-built"]),
        ("ops.so", library("80 90", *["80 ptx80"] * 9), "jit-only", ["ptx-jit"]),
        ("ops.so", library("90", *["ptx75"] * 9), "jit-only", ["ptx-jit"]),
        ("ops.so", library(*["80 90"] * 9, "80"), "unsupported", ["arch-not-built"]),
        ("ops.so", library(*["80 90"] * 9, "80 100"), "unsupported", ["arch-not-built"]),
        ("ops.so", library("80 90", *["100"] * 9), "native", ["partial-code"]),
        ("ops.so", library("80 90", *["100a"] * 9), "native", []),
        ("ops.so", library("80", *["90a"] * 9), "unsupported", ["arch-not-built"]),
        ("ops.so", library(*["80 90"] * 9, "100a"), "native", []),
        ("libcublasLt.so.13", library("90", *["100"] * 9), "native", []),
        ("libcublasLt.so.13", library("90", *["100"] * 99), "unsupported", ["arch-not-built"]),
        ("ops.so", library("90", fatbin(entry("90", kind=77))), "unknown", ["unreadable"]),
        ("ops.so", library("80", b"\1" * 200), "unknown", ["unreadable"]),
        ("ops.so", library("90", outside=fatbin("90")[:8] + b"\xff" * 99), "native", []),
        ("ops.so", bytes(100), "unknown", ["unreadable"]),
    ],
)
def test_which_gaps_are_faults(scan, tmp_path, name, data, verdict, findings):
    (tmp_path / name).write_bytes(data)
    report = scan(tmp_path / name)
    assert (report["verdict"], codes(report)) == (verdict, findings)


def test_one_stray_cubin_is_not_what_makes_it_run(scan, tmp_path):
    (tmp_path / "a.so").write_bytes(library("80 86 89", *["80 86"] * 9))
    assert scan(tmp_path / "a.so", arch=89)["files"][0]["archs"]["89"]["via"] == "86"


def test_fatbins_outside_the_section(scan, tmp_path):
    (tmp_path / "libcufft.so").write_bytes(library("75", outside=fatbin("90") * 3))
    (tmp_path / "blas.so").write_bytes(library("90", "90", outside=fatbin("100f")))
    blas, fft = scan(tmp_path)["files"]
    assert (fft["verdict"], fft["sass"]) == ("native", {"75": 1, "90": 3})
    assert (blas["sass"], blas["extra"]["sass"]) == ({"90": 2}, {"100f": 1})


TARGETS = st.sampled_from(["52", "75", "80", "90", "90a", "100f", "121"])


@seeded
@given(
    modules=st.lists(st.lists(TARGETS, min_size=1, max_size=4), min_size=1, max_size=6),
    payload=st.sampled_from([0, 8, 4088, 300_000]),
    padding=st.sampled_from([0, 1, 3900, 262_000]).flatmap(lambda n: st.integers(n, n + 300)),
    chunk=st.sampled_from([997, 4096, 1 << 20]),
)
def test_what_was_written_is_read_wherever_the_chunks_fall(modules, payload, padding, chunk):
    fatbins = [fatbin(*(entry(target, payload=payload) for target in m)) for m in modules]
    binary = read(library(*fatbins, needs=["libcudart.so.13"], outside=bytes(padding)), chunk)
    assert count_targets(binary.modules, "sass") == Counter(t for m in modules for t in m)
    assert (binary.problem, binary.needs) == (None, ("libcudart.so.13",))


BINARIES = st.sampled_from([*sorted(SAMPLES.glob("*.so")), *sorted(SAMPLES.glob("*.*bin"))])


@seeded
@given(path=BINARIES, share=st.floats(0, 0.999))
def test_a_file_cut_short_is_never_taken_for_whole(path, share):
    data = path.read_bytes()
    assert read(data[: 4 + int((len(data) - 5) * share)]).problem


@seeded
@given(
    path=BINARIES | st.just(SAMPLES / "static.a"),
    edits=st.lists(st.tuples(st.floats(0, 1), st.binary(min_size=1, max_size=8)), max_size=40),
)
def test_corrupt_files_give_an_answer_from_a_file_and_a_stream(tmp_path_factory, path, edits):
    data = bytearray(path.read_bytes())
    for share, noise in edits:
        at = 8 + int((len(data) - 16) * share**3)
        data[at : at + len(noise)] = noise
    spoiled = tmp_path_factory.getbasetemp() / "spoiled"
    spoiled.write_bytes(data)
    with spoiled.open("rb") as file:
        assert read_binary(FileSource(file), len(data), "made.so") == read(bytes(data))


@pytest.mark.parametrize(
    ("padding", "verdict"), [(168, "native"), (160, "unknown"), (424, "unknown")]
)
def test_only_alignment_excuses_a_gap_between_fatbins(tmp_path, padding, verdict):
    (tmp_path / "ops.so").write_bytes(library("90", bytes(padding), "90"))
    assert (
        imagesmith("scan", tmp_path / "ops.so", "--arch", 90, "--json").json["verdict"] == verdict
    )


def test_only_cufft_may_leave_an_arch_to_the_jit(scan, tmp_path):
    for name in ("libcufft.so.11", "libcurand.so.10"):
        (tmp_path / name).write_bytes(library("90 100 ptx90"))
    fft = scan(tmp_path / "libcufft.so.11", arch=120)
    assert (fft["verdict"], fft["findings"][0]["code"]) == ("native", "runtime-ptx")
    assert scan(tmp_path / "libcufft.so.11", arch=80)["verdict"] == "unsupported"
    assert scan(tmp_path / "libcurand.so.10", arch=120)["verdict"] == "jit-only"
