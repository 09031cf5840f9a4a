"""What a start keeps of a command's output, with an engine that only plays that output back."""

import json
import threading
from contextlib import nullcontext
from itertools import count
from types import SimpleNamespace

import pytest

from imagesmith.certify.judge_start import how_far, judge_start
from imagesmith.model.platform import host_platform
from imagesmith.model.record import Record
from imagesmith.model.verdict import Policy
from imagesmith.runners import start as starting
from imagesmith.runners import start_observer
from imagesmith.runners.interface import Options, Request
from imagesmith.runners.suite_files import HOME

BEGAN = {
    "event": "began",
    "one_liner": True,
    "arguments": "",
    "piped": False,
    "tried_network": False,
}
ENDED = {"event": "ended", "tried_network": False}
TRACEBACK = 'Traceback (most recent call last):\n  File "/app/app.py", line 1, in <module>\n'
DEATH = f"Process SpawnProcess-1:\n{TRACEBACK}"
ABSENT = "ModuleNotFoundError: No module named 'absent'\n"
NO_GPU = f"\nDuring handling of the above exception, another:\n\n{TRACEBACK}OSError: no GPU\n"
FAILED, UNPROVEN = [("failed", "import-failed")], [(None, "start-unproven")]


class Playback:
    """Plays texts and the hook's events. With no exit code, it then runs until it is stopped."""

    def __init__(self, play, exit_code=None):
        self.play, self.exit_code = play, exit_code

    def run_to_end(self, sandbox, follow):
        token = sandbox.files.get(f"{HOME}/token")
        stopped = threading.Event()

        def output():
            for item in self.play():
                if stopped.wait(0.005):
                    return
                if isinstance(item, str):
                    yield b"", item.encode()
                elif token:
                    yield b"", token + f" {json.dumps(item)}\n".encode()
            if self.exit_code is None:
                stopped.wait()

        follow(output(), stopped.set)
        return self.exit_code, ""

    def file_reader(self, _image):
        program = SimpleNamespace(link="", is_regular=True, mode=0o755, head=b"\x7fELF")
        return nullcontext(lambda _path: program)


def record_of(engine, command=("serve",), env=None):
    image = SimpleNamespace(
        id="id",
        command=command,
        env=env or {},
        volumes=(),
        working_dir="/",
        platform=str(host_platform()),
    )
    request = Request(image, "name", "", 80, Options(Policy()), (), scan=None)
    return Record(suite="", gpu_access="none", start=starting.start_image(engine, request))


def test_no_secret_of_the_image_reaches_the_record():
    secrets = [
        "Zx81kQp0Lm3Rt7Vb29Ny",
        "hf_" + "aB3dE6gH9j" * 4,
        "q7Wm2Xc9Lp4Ks8Td1Fh5",
        "Tr0ub4dor3",
    ]
    key, token, printed, password = secrets
    output = f"+ export SERVICE_TOKEN={printed}\nlogin with {password} and '{token}' failed\n"
    raised = {"event": "raised", "pid": 1, "depth": 0, "type": "KeyError", "message": password}
    engine = Playback(lambda: [output, raised], exit_code=1)
    record = record_of(engine, ["serve", "--api-key", key, "--port", "80"], {"PASSWORD": password})
    kept = record.model_dump_json() + how_far(record, Policy())
    assert [secret for secret in secrets if secret in kept] == []
    assert record.start.command == ["serve", "--api-key", "****", "--port", "80"]
    assert record.start.output.endswith("login with **** and **** failed\n")


def test_words_that_only_name_a_secret_are_kept():
    output = "tokenizer: libcuda.so.1: cannot open\nKeyError: 'HF_TOKEN'\nno token: pass --token\n"
    assert record_of(Playback(lambda: [output], exit_code=1)).start.output == output


def workers(ending, most=None):
    def play():
        for pid in range(2, 2 + most) if most else count(2):
            yield from (BEGAN | {"pid": pid}, ending, ENDED | {"pid": pid})

    return play


@pytest.mark.parametrize(
    ("play", "expected"),
    [
        (workers(DEATH + ABSENT), FAILED),
        (workers(DEATH + ABSENT, most=1), UNPROVEN),
        (workers(DEATH + ABSENT, most=4), UNPROVEN),  # probes, after which the program goes on
        (workers(DEATH + "ImportError: this needs a GPU\n"), UNPROVEN),
        (workers(DEATH + "ImportError: libcuda.so.1: cannot open\n"), []),
        (workers(DEATH + ABSENT + NO_GPU), []),
        (workers(TRACEBACK + ABSENT), []),  # a script that waits for a module
    ],
)
def test_a_server_whose_workers_die_on_an_import(play, expected, monkeypatch):
    monkeypatch.setattr(starting, "RUNNING_SECONDS", 0.3)
    monkeypatch.setattr(start_observer, "_AFTER_IMPORT_SECONDS", 0.3)
    monkeypatch.setattr(start_observer, "_LONGEST_SECONDS", 0.8)
    violations = judge_start(record_of(Playback(play)))
    assert [(violation.verdict, violation.finding.code) for violation in violations] == expected
