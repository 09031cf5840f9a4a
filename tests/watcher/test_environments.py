"""The whole of `certify PATH -- COMMAND`, on a driver that is a stand-in."""

import os
import subprocess
import venv
from pathlib import Path

import pytest

from imagesmith import api
from imagesmith.gpu.discovery import Host
from imagesmith.store.certificate import read_certificate
from tests.cli_runner import codes, imagesmith, in_new_python
from tests.waiting import busy
from tests.watcher.stand_ins import GPU, with_gpu_code
from tests.wheels import write_files

pytestmark = pytest.mark.tools


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    venv.create(tmp_path / "my env", symlinks=True)
    return tmp_path / "my env"


@pytest.fixture
def certify(own_record, stand_ins, stand_in_watcher, folder, monkeypatch):
    monkeypatch.setattr("imagesmith.workflows.certify.find_gpus", lambda: Host((GPU,)))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(stand_ins))
    monkeypatch.setenv("PATH", f"{stand_ins}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")

    def run(workload, **more):
        (result,) = api.certify(folder, workload=workload, **more).results
        return result

    return run


@pytest.mark.parametrize(
    ("steps", "verdict", "code", "words"),
    [
        ("add probe", "certified", "module-refused", "went on without it"),
        ("capture replay", "certified", None, ""),
        ("add fft", "certified", "runtime-ptx", "cuFFT"),
        ("", "failed", "cpu-fallback", "launched no kernel"),
        ("capture", "failed", "cpu-fallback", "launched no kernel"),
        ("add scale_sm80", "failed", "arch-not-built", "kernel scale_sm80 in /"),
        ("add huge", "failed", "launch-failed", "ignored that"),
        ("stray", "failed", "crash", "CUDA error 700"),
        ("add fail", "failed", "workload-failed", "status 3: no good"),
        ("add abort", "failed", "crash", "signal 6"),
        ("add scale_ptx", "jit-only", "ptx-jit", "kernel scale_ptx in /"),
        ("fft scale_ptx", "jit-only", "ptx-jit", "kernel scale_ptx in /"),
        ("add module", "jit-only", "ptx-jit", "a kernel in /"),
        ("scale_ptx scale_sm80", "failed", "arch-not-built", "scale_sm80"),
        ("hang", "failed", "hang", "no answer"),
        ("forever", "error", "deadline", "still running"),
        ("add cubin:80", "failed", "arch-not-built", "a kernel in /"),
        ("cubin:80 cubin:90", "certified", "module-refused", "went on without it"),
        ("add ask:fp8_sm80", "certified", "module-refused", "did not try to launch"),
        ("fetch:a fetch:b_sm80 fetch:c add", "certified", "module-refused", "kernel b_sm80 in /"),
        ("ask:a ask:b scale_sm80 add", "failed", "arch-not-built", "kernel scale_sm80 in /"),
        ("add ask:b_sm80 run:b_sm80", "failed", "arch-not-built", "ignored that"),
        ("add ask:_ZN3cub4sm8011EmptyKernelIvEEvv", "failed", "arch-not-built", "EmptyKernel"),
        ("ask:only_sm80", "failed", "arch-not-built", "only_sm80"),
        ("tune:a,huge,b", "certified", "launch-failed", "timed candidates"),
        ("time:a,huge,b", "failed", "launch-failed", "ignored that"),
        ("run:huge tune:a,b", "failed", "launch-failed", "ignored that"),
        ("stray exit:0", "failed", "crash", "did not wait"),
        ("stray _exit:0", "failed", "crash", "did not wait"),
        ("stray reset add", "failed", "crash", "CUDA error 700"),
        ("add allocate:99000 say:ALLOC_FAILED exit:1", "error", "gpu-memory", "ALLOC_FAILED"),
        ("allocate:99000 say:ALLOC_FAILED add exit:1", "failed", "workload-failed", "status 1"),
        ("say:NameResolutionError exit:1", "failed", "workload-failed", "status 1"),
    ],
)
def test_each_kind_of_program(certify, steps, verdict, code, words):
    result = certify(f"program {steps}", timeout=2)
    assert (result.verdict, [f.code for f in result.findings]) == (verdict, [code] if code else [])
    assert words in "".join(finding.message for finding in result.findings)


def test_launches_are_counted_by_library_in_every_process(certify, stand_ins):
    result = certify(["sh", "-c", "program a b fft & program a; wait"])
    (workload,) = result.workloads
    assert workload.launches == {f"{stand_ins}/program": 3, f"{stand_ins}/libcufft.so.12": 1}
    assert 0 < workload.first_kernel_seconds <= workload.seconds + 0.1
    assert f"{stand_ins}/libcufft.so.12" in result.cuda_libraries
    assert result.covers.workloads == ("sh",) and not result.certified_tags
    assert certify("program fft", strict=True).verdict == "jit-only"


@pytest.mark.parametrize(
    ("workload", "variable", "code"),
    [
        ("program add", "DRIVER_INJECTS_NOTHING", "not-watched"),
        ("program add", "DRIVER_HAS_NO_SWITCH", "jit-not-disabled"),
        ("env CUDA_DISABLE_PTX_JIT=0 program scale_ptx", "UNUSED", "jit-not-disabled"),
        ("env CUDA_CACHE_PATH=/ program add", "DRIVER_READS_CACHE_EARLY", "jit-not-disabled"),
        ("progam add", "UNUSED", "not-run"),
    ],
)
def test_what_cannot_be_seen_is_an_error(certify, monkeypatch, workload, variable, code):
    monkeypatch.setenv(variable, "1")
    result = certify(workload)
    assert (result.verdict, result.findings[0].code) == ("error", code)


@pytest.mark.parametrize("device", ["/dev/nvidia-uvm", "/dev/dxg"])
def test_a_process_that_escapes_is_noticed_on_linux_and_wsl(certify, device):
    with_own_devices = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*with_own_devices, "true"], check=False).returncode:
        pytest.skip("this host gives no mount namespace")
    escaped = f"env -u CUDA_INJECTION64_PATH DRIVER_DEVICE={device} program say:a say:b say:c"
    script = f"program add; mount -t tmpfs none /dev && touch {device} && {escaped}"
    result = certify([*with_own_devices, "sh", "-c", script])
    assert (result.verdict, result.findings[0].code) == ("error", "not-watched")


def test_a_limit_of_cupti_is_named(certify, monkeypatch):
    monkeypatch.setenv("CUPTI_GIVES_ERROR", "41")
    result = certify("program add")
    assert result.verdict == "error" and "confidential computing" in result.findings[0].message


def test_a_program_may_name_its_own_cache_and_gains_nothing_by_it(certify, tmp_path):
    own_cache = ["env", f"CUDA_CACHE_PATH={tmp_path}", "program"]
    subprocess.run([*own_cache, "module"], check=True)
    assert any(path.is_file() for path in tmp_path.iterdir())
    assert certify([*own_cache, "add", "fft"]).verdict == "certified"
    assert certify([*own_cache, "add", "module"]).verdict == "jit-only"


def test_ptx_that_does_nothing_needs_no_second_run(certify):
    result = certify("program empty add")
    assert (result.verdict, result.findings) == ("certified", ())
    assert len(read_certificate(result.certificate).record.workloads) == 1


def test_busy_time_memory_kernels_and_files_are_recorded(certify, stand_ins):
    first = "program allocate:300 allocate:200 free: allocate:100 repeat:slow"
    result = certify(["sh", "-c", f"{first}; program allocate:400 add"])
    (workload,) = result.workloads
    assert workload.gpu_busy_seconds == pytest.approx(5000 * 0.1, rel=0.25)
    assert workload.peak_gpu_memory == 500e6
    (run,) = read_certificate(result.certificate).record.workloads
    assert run.kernels == ["slow", "add"]
    assert {f"{stand_ins}/program", f"{stand_ins}/libcufft.so.12"} <= set(run.mapped)


def test_a_server_is_exercised_and_stopped(certify, tmp_path):
    late = f"sh -c 'test -e {tmp_path}/tried && program add; s=$?; touch {tmp_path}/tried; exit $s'"
    result = certify("program forever", exercise=late)
    assert (result.verdict, result.findings) == ("certified", ())
    assert read_certificate(result.certificate).record.workloads[0].exercise.tries == 2
    for server, second, code in [
        ("deaf forever", "sh -c 'sleep 0.3; program add'", "unclean-stop"),
        ("forever", "program add fail", "workload-failed"),
        ("hang", "program add", "cpu-fallback"),
        ("add", "sleep 0.5", "workload-failed"),
    ]:
        result = certify(f"program {server}", exercise=second, timeout=2)
        assert (result.verdict, result.findings[0].code) == ("failed", code)


@pytest.mark.parametrize(
    ("script", "verdict", "code"),
    [
        ("mkdir out || exit 1; program add module", "error", "not-run"),
        ("[ -e out ] || program add module; touch out", "error", "not-run"),
        ("mkdir out || exit 1; program scale_ptx", "jit-only", "ptx-jit"),
        ("program add; while sleep 0.2; do echo compiling; done", "error", "deadline"),
        ("program add; while :; do :; done", "error", "deadline"),
        ("program stuck", "failed", "hang"),
        ("program add; (sleep 0.5; program scale_sm80) &", "failed", "arch-not-built"),
        ("python trian.py", "error", "not-run"),
    ],
)
def test_scripts(certify, monkeypatch, tmp_path, script, verdict, code):
    monkeypatch.chdir(tmp_path)
    result = certify(["sh", "-c", script], timeout=2)
    assert (result.verdict, result.findings[0].code) == (verdict, code)


def test_an_editable_install_is_scanned(certify, folder, tmp_path):
    (tmp_path / "src/ops").mkdir(parents=True)
    (tmp_path / "src/ops/__init__.py").touch()
    (next(folder.glob("lib/*/site-packages")) / "ops.pth").write_text(f"{tmp_path}/src\n")
    for targets, verdict, code in [
        ("80", "failed", "arch-not-built"),
        ("90", "certified", "outside-environment"),
    ]:
        (tmp_path / "src/ops/_C.so").write_bytes(with_gpu_code(tmp_path, targets))
        result = certify("program add")
        assert (result.verdict, result.findings[0].code) == (verdict, code)


def test_condas_own_variables_are_set(certify, folder):
    files = {
        "conda-meta/state": '{"env_vars": {"A": "a b", "B": "***unset***"}}',
        "etc/conda/env_vars.d/x.json": '{"A": "other", "C": "c"}',
        "etc/conda/activate.d/x.sh": "export D=$C$CONDA_PREFIX",
    }
    write_files(folder, files)
    script = f'test "$A,$B,$D" = "a b,,c{folder}" && program add'
    assert certify(["sh", "-c", script]).verdict == "certified"


def test_the_value_of_a_variable_is_kept_nowhere(certify, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2@db.internal")
    result = certify("program fail", env=["HOST=db.internal", "TOKEN"])
    assert result.verdict == "failed"
    assert (
        result.workloads[0].variables == ("HOST", "TOKEN")
        and "no good: ***" in result.findings[0].message
    )
    assert "hunter2" not in result.certificate.read_text()


def test_nothing_that_it_started_goes_on(certify, tmp_path):
    script = f"setsid sh -c 'echo $$ >{tmp_path}/pid; exec sleep 600' & sleep 0.3; program add"
    assert certify(["sh", "-c", script]).verdict == "certified"
    assert not os.path.exists(f"/proc/{(tmp_path / 'pid').read_text().strip()}")  # noqa: PTH110


def test_a_workload_that_gets_no_cpu_has_not_hung(certify):
    core = str(min(os.sched_getaffinity(0)))
    spin = ["taskset", "-c", core, "sh", "-c", "while :; do :; done"]
    with busy(spin):
        result = certify(spin, timeout=1)
    assert (result.verdict, result.findings[0].code) == ("error", "cpu-starved")


def test_it_is_bound_to_its_files_and_is_never_an_image(certify, folder, tmp_path):
    first = certify("program add")
    assert certify("program add").image_id == first.image_id
    changed = certify(["sh", "-c", f"touch '{folder}/new'; program add"])
    assert (changed.verdict, changed.findings[0].code) == ("error", "wrong-digest")
    assert certify("program add").image_id != first.image_id

    listed = api.list_().images
    assert {(each.name, each.verdict, each.environment) for each in listed} == {
        (str(folder), "certified", True)
    }
    page = api.report(out=tmp_path / "report").page.read_text()
    assert "1 launches by program" in page and "docker run" not in page
    picked = in_new_python("pick", "--gpu", "90", "--explain", "--json")
    assert picked.code == 1 and str(folder) not in picked.out
    assert in_new_python("withdraw", first.image_id[7:19], "--json").code == 2


def test_with_no_gpu_it_is_at_best_inspected(folder, own_record, stand_in_watcher):
    ran = imagesmith(
        "certify", folder.name, "--arch", "80", "--json", "--", "python", "-V", cwd=folder.parent
    )
    assert (ran.code, ran.result["verdict"], codes(ran.result)) == (1, "inspected", ["no-gpu"])


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        (["./none"], "There is no folder"),
        (["."], "not a virtual or conda environment"),
        (["my env", "--mount", ".:/data", "--", "true"], "sees the host's files"),
        (["my env", "--exercise", "true"], "none is named"),
        (["my env", "--env", "CUDA_DISABLE_PTX_JIT=0", "--", "true"], "imagesmith sets"),
        (["my env", "--mount", "data", "--", "true"], "not a mount"),
        (["my env", "--mount", ".:/usr/lib/", "--", "true"], "would hide"),
        (["my env", "--mount", ".:/usr/local/cuda/lib64", "--", "true"], "or add to"),
        (["my env", "--exercise", "a && b", "--", "true"], "needs a shell"),
        (["my env", "--exercise", " ", "--", "true"], "is empty"),
        (["my env", "--env", "A=1"], "there is none"),
        (["my env", "--"], "No command"),
    ],
)
def test_bad_input(folder, words, problem):
    ran = imagesmith("certify", "--arch", "80", *words, cwd=folder.parent)
    assert ran.code == 2 and problem in ran.err


@pytest.mark.parametrize(
    ("variables", "seen"),
    [
        ({}, "unset"),
        ({"CUDA_VISIBLE_DEVICES": GPU.uuid}, "0"),
        ({"DRIVER_HAS_TWO_GPUS": "1"}, "1"),
        ({"DRIVER_HAS_TWO_GPUS": "1", "CUDA_DEVICE_ORDER": "FASTEST_FIRST"}, "1"),
    ],
)
def test_the_gpu_is_named_by_its_number(certify, monkeypatch, variables, seen):
    """Servers such as LitServe read the variable as numbers, and take the CPU for a UUID."""
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    script = f'echo "${{CUDA_VISIBLE_DEVICES-unset}}" | grep -x {seen} && program add'
    assert certify(["sh", "-c", script]).verdict == "certified"


def test_ptx_that_a_program_writes_is_put_down_to_the_library_that_loads_it(certify, tmp_path):
    """OpenMM hands its PTX to the driver through a temporary file."""
    shipped, written = tmp_path / "shipped.ptx", tmp_path / "written.ptx"
    shipped.write_text(".visible .entry from_file() { st.global.u32 [0], 1; ret; }")
    script = f"cp -n {shipped} {written}; program file:{shipped} file:{written}"
    result = certify(["sh", "-c", script])
    _, with_jit = read_certificate(result.certificate).record.workloads
    assert {Path(source.file).name for source in with_jit.jitted} == {"shipped.ptx", "program"}
    assert result.verdict == "jit-only"
