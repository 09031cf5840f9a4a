"""Starts the own commands of tiny images, and compares the judgement with plain `docker run`."""

import json
import subprocess
from pathlib import Path

import pytest

from imagesmith.certify.judge_start import judge_start
from imagesmith.model.record import Record
from imagesmith.model.verdict import Policy
from imagesmith.runners import start as starting
from imagesmith.runners import start_observer
from imagesmith.runners.interface import Options, Request
from tests.cli_runner import codes, imagesmith
from tests.engines import PODMAN_IS_SLOW, PYTHON_BASE
from tests.scan.made import fatbin

pytestmark = pytest.mark.engine

CATCHES = """
import sys, traceback
try:
    import ujson
except ImportError:
    traceback.print_exc()
    import argparse
    parser = argparse.ArgumentParser()
    parser.add_argument("model")
    parser.parse_args()
"""
SERVER = """
import sys, traceback
try:
    import late
except Exception:
    traceback.print_exc()
print("Startup failed.", file=sys.stderr)
sys.exit(3)
"""
GATHERS = """
import ctypes
errors = []
try:
    ctypes.CDLL("libmpi.so.40")
except OSError as error:
    errors.append(str(error))
raise RuntimeError(f"cannot load MPI: {errors}")
"""
FILES = {
    "crlf.sh": '#!/bin/sh\r\nexec "$@"\r\n',
    "plain.sh": '#!/bin/sh\nexec "$@"\n',
    "no_shebang.sh": 'exec "$@"\n',
    "tidy.sh": '#!/bin/sh\n"$@"\necho tidied up\n',
    "late.py": "import time\ntime.sleep(0.5)\nimport absent\n",
    "gives_up.py": "import sys\ntry:\n    import absent\nexcept ImportError:\n    sys.exit('no')\n",
    "translates.py": "try:\n    import absent\nexcept ImportError:\n    raise OSError('no app')\n",
    "falls_back.py": "try:\n    import absent\nexcept ImportError:\n    {}['TOKEN']\n",
    "lib/site-packages/server/__init__.py": SERVER,
    "lib/site-packages/mpi.py": GATHERS,
    "catches.py": CATCHES,
    "variable.py": "import os\nos.environ['TOKEN']\n",
    "dlopen.py": "import ctypes, sys\nctypes.CDLL(sys.argv[1])\n",
    "needs_lib.py": "import present\n",
    "lib/present.py": "",
    "lib/sitecustomize.py": "import builtins\nbuiltins.customized = True\n",
}
SH = 'CMD ["sh", "-c", {}]'


def shell(line):
    return SH.format(json.dumps(line))


# Each case: the last lines of its Dockerfile, and the code of the finding that is due.
AT_FAULT = {
    "crlf": ('ENTRYPOINT ["./crlf.sh"]', "cannot-start"),
    "no execute bit": ('ENTRYPOINT ["/app/late.py"]', "cannot-start"),
    "no shebang": ('ENTRYPOINT ["/app/no_shebang.sh"]', "cannot-start"),
    "no program": ('ENTRYPOINT ["./plain.sh"]\nCMD ["uvicorn"]', "cannot-start"),
    "no library": ('CMD ["./needs-libGL.so.1"]', "cannot-start"),
    "late import": ('CMD ["python3", "late.py"]', "import-failed"),
    "import in a wrapper": (shell("python3 late.py; s=$?; echo done; exit $s"), "import-failed"),
    "isolated Python": ('CMD ["python3", "-I", "late.py"]', "import-failed"),
    "gives up": ('CMD ["python3", "gives_up.py"]', "import-failed"),
    "other exception": ('CMD ["python3", "translates.py"]', "import-failed"),
    "caught by a server": (
        'ENV PYTHONPATH=lib/site-packages\nCMD ["python3", "-c", "import server"]',
        "import-failed",
    ),
    "no such script": ('CMD ["python3", "absent.py"]', "import-failed"),
    "no such module": ('CMD ["python3", "-m", "absent"]', "import-failed"),
    "dlopen": ('CMD ["python3", "dlopen.py", "libGL.so.1"]', "import-failed"),
    "gathered errors": (
        'ENV PYTHONPATH=lib/site-packages\nCMD ["python3", "-c", "import mpi"]',
        "import-failed",
    ),
    "status lost in a pipe": (shell("python3 needs_lib.py 2>&1 | tee log"), "import-failed"),
    "status lost in a wrapper": (
        'ENTRYPOINT ["./tidy.sh"]\nCMD ["python3", "needs_lib.py"]',
        "import-failed",
    ),
    "started again and again": (
        shell("for try in 1 2 3; do python3 needs_lib.py; done; echo gave up"),
        "import-failed",
    ),
}
NOT_AT_FAULT = {
    "optional step": (shell("python3 needs_lib.py; bash"), "start-unproven"),
    "optional step before the program": (
        shell("python3 needs_lib.py; python3 lib/present.py"),
        None,
    ),
    "default path in a pipe": (
        shell("PYTHONPATH=${PYTHONPATH:-lib} python3 needs_lib.py 2>&1 | cat"),
        None,
    ),
    "wrapper and shell": ('ENTRYPOINT ["./plain.sh"]\nCMD ["bash"]', None),
    "server": ('CMD ["python3", "-m", "http.server"]', None),
    "argument": ('CMD ["python3", "catches.py"]', None),
    "variable": ('CMD ["python3", "variable.py"]', None),
    "variable in a fallback": ('CMD ["python3", "falls_back.py"]', None),
    "code to be mounted": ('WORKDIR /work\nCMD ["python3", "train.py"]', None),
    "program in a variable": (shell('exec "$APP"'), None),
    "driver": ('CMD ["./needs-libcuda.so.1"]', None),
    "driver by dlopen": ('CMD ["python3", "dlopen.py", "libcuda.so.1"]', None),
    "driver's program": (shell("nvidia-smi && python3 late.py"), None),
    "probe": (shell("python3 -c 'import absent' || echo slow path; exit 1"), None),
    "default path": (shell("PYTHONPATH=${PYTHONPATH:-lib} python3 -c 'import present'"), None),
    "own sitecustomize": ('ENV PYTHONPATH=/app/lib\nCMD ["python3", "-c", "customized"]', None),
    "capabilities": (shell("chown 7 plain.sh && chmod 700 plain.sh && ./plain.sh"), None),
    "mount": ('VOLUME /code\nCMD ["bash", "/code/run.sh"]', "start-unproven"),
}


def program_needing(library, folder):
    """Compiles a program that links to a library which no image has."""
    compile_c = ["gcc", "-xc", "-", "-o"]
    shared = [*compile_c, folder / library, "-shared", f"-Wl,-soname,{library}"]
    subprocess.run(shared, input=b"int f() { return 0; }", check=True)
    linked = [*compile_c, folder / "program", "-xnone", folder / library]
    subprocess.run(linked, input=b"int f(); int main() { return f(); }", check=True)
    return (folder / "program").read_bytes()


@pytest.fixture
def app(derive, tmp_path):
    (tmp_path / "derived/lib/site-packages/server").mkdir(parents=True)
    files = dict(FILES)
    for library in ("libGL.so.1", "libcuda.so.1"):
        files[f"needs-{library}"] = program_needing(library, tmp_path)
    lines = ("WORKDIR /app", "COPY . .", "RUN chmod +x *.sh needs-*")
    return derive(PYTHON_BASE, *lines, files=files, tag="imagesmith-test:app")


def start_of(engine, name, **policy):
    options = Options(Policy(**policy))
    request = Request(engine.image(name), name, "", 80, options, (), scan=None)
    return starting.start_image(engine, request)


def findings_of(start):
    violations = judge_start(Record(suite="", gpu_access="none", start=start))
    return [(violation.verdict, violation.finding.code) for violation in violations]


def plain_status(engine, name):
    command = [engine.program(), "run", "--rm", "--network=none", name]
    return subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL).returncode


@PODMAN_IS_SLOW
def test_only_the_images_own_faults_fail_it(engine, derive, app, monkeypatch):
    monkeypatch.setattr(starting, "RUNNING_SECONDS", 3)
    monkeypatch.setattr(start_observer, "_AFTER_IMPORT_SECONDS", 2)
    wrong = {}
    for name, (lines, code) in (AT_FAULT | NOT_AT_FAULT).items():
        image = derive(app, lines)
        start = start_of(engine, image)
        verdict = "failed" if name in AT_FAULT else None
        is_right = findings_of(start) == ([(verdict, code)] if code else [])
        if name == "server":
            is_right &= start.kept_running and any("libc.so" in path for path in start.mapped)
        elif start.refusal:
            is_right &= plain_status(engine, image) > 0
        else:
            is_right &= plain_status(engine, image) == start.exit_code
        if not is_right:
            wrong[name] = start.model_dump(exclude={"mapped"})
    assert wrong == {}


LAUNCHER = """
import shutil, sys
def find(name):
    if not shutil.which(name):
        raise Exception(f"no command {name}")
try:
    find(f"tool-{sys.argv[1]}")
except Exception as error:
    sys.exit(str(error))
sys.exit(f"tool-{sys.argv[1]} needs an argument")
"""
SUPERVISOR = """
import importlib, multiprocessing
while True:
    worker = multiprocessing.get_context("spawn").Process(
        target=importlib.import_module, args=["absent"]
    )
    worker.start()
    worker.join()
"""


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["docker"], indirect=True)
def test_launchers_and_a_supervisor(engine, derive, monkeypatch):
    monkeypatch.setattr(start_observer, "_LONGEST_SECONDS", 12)
    lines = ("COPY tool /usr/bin/", "RUN cp /bin/true /usr/bin/tool-present")
    base = derive(PYTHON_BASE, *lines, files={"tool": LAUNCHER}, tag="imagesmith-test:launcher")

    def findings(*arguments):
        image = derive(base, f"CMD {json.dumps(['python3', *arguments])}")
        return findings_of(start_of(engine, image))

    assert findings("/usr/bin/tool", "absent") == [("failed", "cannot-start")]
    assert findings("/usr/bin/tool", "present") == []
    assert findings("-c", SUPERVISOR) == [("failed", "import-failed")]

    monkeypatch.setattr(starting, "RUNNING_SECONDS", 1)
    hands_over = ["python3", "-c", "import os; os.execvp('sleep', ['sleep', '99'])"]
    start = start_of(engine, derive(base, f"CMD {json.dumps(hands_over)}"))
    assert start.kept_running and start.seconds < 11


@PODMAN_IS_SLOW
def test_user_and_read_only_reach_the_command_and_the_suite(engine, with_torch):
    restricted = "os.getuid() == 12345 and os.statvfs('/').f_flag & os.ST_RDONLY"
    code = f"import os\nif {restricted}:\n    open('/tmp/x', 'w')\n    import absent\n"
    image = with_torch('CMD ["python3", "-c", "import torch"]', code=code)

    def certify(*flags):
        return imagesmith("certify", image, "--engine", engine.name, "--json", "--arch=80", *flags)

    assert certify().result["verdict"] == "inspected"
    result = certify("--user=12345", "--read-only").result
    assert (result["verdict"], result["reused"]) == ("failed", False)
    assert codes(result) == ["import-failed", "import-failed"]
    assert "as user 12345, on a read-only root, exited with 1" in result["covers"]["start"]
    policy = json.loads(Path(result["certificate"]).read_text())["policy"]
    assert (policy["user"], policy["read_only"]) == ("12345", True)
    again = certify("--user=12345", "--read-only").result
    assert (again["verdict"], again["reused"], codes(again)) == ("failed", True, codes(result))


@pytest.mark.parametrize("engine", ["docker"], indirect=True)
def test_an_export_carries_the_start_that_this_host_made(engine, with_torch, tmp_path, home):
    image = with_torch('ENTRYPOINT ["/etc/passwd"]')
    ran = imagesmith("export", image, "--arch=80", "--out", tmp_path / "out", "--engine=docker")
    assert ran.code == 0, ran.err
    tickets = [json.loads(path.read_text()) for path in home.rglob("exports/*.json")]
    (ticket,) = [ticket for ticket in tickets if ticket["image_id"] == engine.image(image).id]
    assert ticket["own_start"]["unexecutable"] == "/etc/passwd lacks its execute bit"
    assert ticket["entrypoint"] == "skipped"


@pytest.mark.parametrize("engine", ["docker"], indirect=True)
def test_an_extension_beside_the_application_needs_its_framework_symbols(
    engine, with_torch, derive, tmp_path
):
    def compiled(name, source):
        command = ["g++", "-shared", "-fPIC", "-xc++", "-", "-o", tmp_path / name]
        subprocess.run(command, input=source.encode(), check=True)
        return (tmp_path / name).read_bytes()

    (tmp_path / "fatbin").write_bytes(fatbin("80"))
    kernels = f'asm(".section .nv_fatbin,\\"a\\"\\n.incbin \\"{tmp_path}/fatbin\\"\\n.text");'
    calls = "namespace c10 {{ void {0}(); }} void own(); void f() {{ c10::{0}(); own(); }}"
    files = {
        "libc10.so": compiled("c10", "namespace c10 { void kept() {} }"),
        "fits.so": compiled("fits", kernels + calls.format("kept")),
        "stale.so": compiled("stale", kernels + calls.format("gone")),
    }
    base = with_torch(code="import ctypes; ctypes.CDLL('/usr/lib/libc10.so')")
    lines = ("COPY libc10.so /usr/lib/", "COPY fits.so stale.so /app/ops-1/", "WORKDIR /app")
    image = derive(base, *lines, files=files, tag="imagesmith-test:extension")
    result = imagesmith("certify", image, "--engine=docker", "--json", "--arch=80").result
    assert (result["verdict"], codes(result)) == ("failed", ["abi-mismatch"])
    assert result["findings"][0]["message"].startswith("app/ops-1/stale.so cannot load")
