"""What `diff` finds between two images, and in what order."""

from imagesmith import api
from imagesmith.history.changes import Change, changes
from imagesmith.history.snapshot import snapshot_of
from imagesmith.scan.inventory import Inventory
from imagesmith.scan.tree import Tree
from tests.certify.records import captured
from tests.cli_runner import imagesmith
from tests.scan.made import layout, library, oci, write

SITE = "usr/lib/python3.12/site-packages"


def installed(name, version, **files):
    info = f"{name}-{version}.dist-info"
    record = "".join(f"{name}/{file}.so,,\n" for file in files)
    return {
        f"{SITE}/{info}/METADATA": f"Name: {name}\nVersion: {version}\n".encode(),
        f"{SITE}/{info}/RECORD": record.encode(),
        **{f"{SITE}/{name}/{file}.so": data for file, data in files.items()},
    }


def image(folder, ops, archs, cudart, *env):
    runtime = library(soname=f"libcudart.so.{cudart[:2]}")
    files = installed("ops", ops, _C=library(archs, needs=[f"libcudart.so.{cudart[:2]}"]))
    files |= installed("pillow", ops) | installed("same", "1.0")
    files |= {f"usr/lib/libcudart.so.{cudart}": runtime, "data": b"x" * 1000 * int(cudart[:2])}
    return write(folder, layout(oci(files, env=env)))


def test_what_could_explain_a_failure_comes_first(tmp_path, own_record):
    old = image(tmp_path / "old", "1.0", "70 80", "12.6.77", "HF_TOKEN=hunter2", "LANG=C")
    new = image(tmp_path / "new", "2.0", "80 90", "13.0.96", "HF_TOKEN=other3", "NCCL_ALGO=Ring")
    ran = imagesmith("diff", old, new, "--arch", "70,80,90", "--json")
    rows = [(each["suspect"], each["kind"], each["name"]) for each in ran.json["changes"]]
    assert rows == [
        (True, "arch", "sm_70"),
        (True, "driver-floor", "driver"),
        (True, "package", "ops"),
        (True, "cuda-library", "libcudart"),
        (True, "variable", "NCCL_ALGO"),
        (False, "arch", "sm_90"),
        (False, "package", "pillow"),
        (False, "variable", "HF_TOKEN"),
        (False, "variable", "LANG"),
        (False, "size", "size"),
    ]
    shown = imagesmith("diff", old, new, "--exit-code")
    assert (ran.code, shown.code, "no machine code for sm_70" in shown.out) == (0, 1, True)
    assert "hunter2" not in ran.out + shown.out
    assert api.diff(old, old).changes == ()


def test_a_new_fault_and_a_known_bug(tmp_path, own_record):
    def torch(name, version, cuda, needs=()):
        files = installed("torch", version) | installed("ops", "1", _C=library("80", needs=needs))
        files[f"{SITE}/torch/version.py"] = f"cuda = '{cuda}'".encode()
        return write(tmp_path / name, layout(oci(files)))

    old, new = torch("old", "1.7.1", "11.0"), torch("new", "1.12.0", "11.6", ["libcublas.so.11"])
    first, second, *_ = api.diff(old, new, arch=86).changes
    assert (first.kind, first.name) == ("fault", "library-missing: ops")
    assert (second.kind, "topk" in second.note) == ("known-bug", True)


def test_checks_that_changed_their_outcome_or_time():
    def tested(checks):
        return snapshot_of(Inventory(Tree("image")), [], {90: checks})

    good, bad = captured("torch").checks, captured("wrong-topk").checks
    found = changes(tested(good), tested(bad))
    failed = [f"{check.name} on sm_90" for check in bad if check.status == "failed"]
    assert failed and [each.name for each in found[: len(failed)]] == failed
    slow = [type(good[0])(good[0].name, "native", 60), *good[1:]]
    times = (f"{good[0].seconds:.2f} s", "60.00 s")
    assert changes(tested(good), tested(slow)) == [
        Change("time", f"{good[0].name} on sm_90", *times, True)
    ]


def test_a_fall_back_to_a_slow_kernel_shows():
    def ran(microseconds, memory, *kernels):
        (run,) = captured("workload-healthy").record.workloads
        measured = {"busy_microseconds": microseconds, "peak_memory": memory, "kernels": kernels}
        runs = [run.model_copy(update=measured)]
        return snapshot_of(Inventory(Tree("image")), [], {}, {90: runs})

    fast = ran(100_000, 10**9, "_Z5flashPf", "_Z4gemmILi128EEvPf", "add")
    slow = ran(900_000, 10**9, "_Z7softmaxPf", "_Z4gemmILi32EEvPf", "add")
    assert [(c.kind, c.before, c.after, c.suspect) for c in changes(fast, slow)] == [
        ("gpu-time", "100.0 ms", "900.0 ms", True),
        ("kernel", "flash", None, True),
        ("kernel", "a variant of gemm", None, True),
        ("kernel", None, "a variant of gemm", True),
        ("kernel", None, "softmax", True),
        ("gpu-memory", "1.0 GB", "1.0 GB", False),
    ]
    assert changes(ran(100_000, 10**9, "add"), ran(120_000, 10**9 + 10**6, "add")) == []
    assert changes(ran(None, None), slow) == []
