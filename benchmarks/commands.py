"""Usage: python -m benchmarks.commands ARCHIVE BASE [--scales 1,10] [--runs 3] [--only GLOB]

Times each command from process start to exit, on the command line and through the API. BASE has
Python, and is in the `docker save` ARCHIVE. At scale 1 the inputs have their usual size, and at
scale 10 they are ten times as large. The index and the registry are on loopback. It needs root,
dockerd and docker-registry, and no GPU. `explain` and the first build have their own benchmarks.
`bisect`, `recertify` and `run` need a GPU, and are left out.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field
from fnmatch import fnmatch
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest.mock import patch

from benchmarks import command_inputs as inputs
from benchmarks.daemon import docker, fresh_daemon, fresh_registry
from imagesmith import api
from imagesmith._util.network import Network
from imagesmith.engine.connect import connect
from imagesmith.model.progress import Progress
from tests.publish.conftest import World

# A process starts with the peak memory of its parent, so a small Python starts the command.
MEASURE = """
import os, sys, time
began, to_stderr = time.perf_counter(), [(os.POSIX_SPAWN_DUP2, 2, 1)]
pid = os.posix_spawn(sys.executable, sys.argv[1:], os.environ, file_actions=to_stderr)
_, status, usage = os.wait4(pid, 0)
seconds, cpu_seconds = time.perf_counter() - began, usage.ru_utime + usage.ru_stime
print(os.waitstatus_to_exitcode(status), seconds, cpu_seconds, usage.ru_maxrss / 1024)
"""
FUNCTIONS = {"list": "list_", "import": "import_"}
FLAGS = {"sources": "from"}


@dataclass
class Case:
    """One command on one input. `prepare` runs before each run, and is not timed."""

    command: str
    input: str = ""
    arguments: list = field(default_factory=list)
    keywords: dict = field(default_factory=dict)
    prepare: Callable = lambda: None
    exit_code: int = 0

    def command_line(self):
        words = ["-m", "imagesmith", self.command, *filter(None, self.arguments)]
        for keyword, value in self.keywords.items():
            words.append("--" + FLAGS.get(keyword, keyword).replace("_", "-"))
            if value is not True:
                words.append(value)
        return words

    def api_call(self):
        function = FUNCTIONS.get(self.command, self.command)
        call = f"api.{function}(*{self.arguments!r}, **{self.keywords!r})"
        return ["-c", f"from imagesmith import api; {call}"]


def measure(case, words, exit_code, runs):
    """Returns the medians of the wall seconds, the CPU seconds and the peak MB."""
    figures = []
    for _ in range(runs):
        case.prepare()
        launcher = [sys.executable, "-S", "-c", MEASURE, sys.executable, *words]
        done = subprocess.run(launcher, capture_output=True, text=True, check=True)
        code, *numbers = map(float, done.stdout.split())
        if code != exit_code or "Traceback" in done.stderr:
            raise SystemExit(f"{words} exited with {code:.0f}:\n{done.stderr[-3000:]}")
        figures.append(numbers)
    return [statistics.median(column) for column in zip(*figures, strict=True)]


def remove(*paths):
    for path in map(Path, paths):
        shutil.rmtree(path, ignore_errors=True)
        path.unlink(missing_ok=True)


def enter(folder):
    """Makes a new folder the current one, with an empty home of imagesmith's beside it."""
    folder.mkdir()
    os.chdir(folder)
    os.environ["IMAGESMITH_HOME"] = f"{folder}-home"
    return Path(f"{folder}-home")


@contextmanager
def serving_index(folder):
    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 256

    with Server(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        os.environ["IMAGESMITH_INDEX_URL"] = f"http://127.0.0.1:{server.server_port}"
        try:
            yield
        finally:
            server.shutdown()


def cases_with_no_input(folder, scale, base):
    enter(folder)
    if scale == 1:
        yield Case("--help")
        yield Case("completion", arguments=["bash"])
        yield Case("schema")
        yield Case("doctor", exit_code=int(bool(api.doctor().findings)))
        yield Case("keygen", keywords={"out": "k"}, prepare=partial(remove, "k.key", "k.pub"))


def cases_of_a_matrix(folder, scale, base):
    enter(folder)
    inputs.write_matrix(Path("imagesmith.yaml"), 500 * scale)
    yield Case("plan", f"{500 * scale:,} combinations")


def cases_of_a_project(folder, scale, base):
    home = enter(folder)
    package_count, file_count = 50 * scale, 500 * scale
    size = f"{package_count:,} packages, {file_count:,} files"
    inputs.write_index(home / "index", package_count)
    inputs.write_project(folder, package_count, file_count)
    out = str(home / "out")
    forget_all = partial(remove, home / "cache", "imagesmith.lock", out)

    with serving_index(home / "index"):
        yield Case("init", size, [], {"arch": "80"}, partial(remove, "imagesmith.yaml"))
        matrix = {"name": "app", "project": ".", "arch": 80, "base": base}
        Path("imagesmith.yaml").write_text(json.dumps(matrix))
        yield Case("plan", f"{size}, no lock", prepare=forget_all)
        yield Case("lock", f"{size}, no lock", prepare=forget_all)
        yield Case("scan", f"{size}, no lock", [None], {"project": "."}, forget_all)
        api.lock()
        yield Case("plan", size)
        yield Case("lock", size)
        yield Case("render", size, [], {"out": out}, partial(remove, out))
        yield Case("wheelhouse", size, [], {"out": out}, partial(remove, out))
        yield Case("outdated", size)
        yield from cases_of_its_image(home, size)


def cases_of_its_image(home, size):
    def change_a_line():
        Path("app/changed.py").write_text(f"# {os.urandom(8).hex()}\n")

    (first,) = api.build().results
    assert first.verdict == "inspected", first.findings
    yield Case("build", f"{size}, unchanged")
    yield Case("build", f"{size}, one line changed", prepare=change_a_line)
    (last,) = api.build().results
    size, image, out = f"an image with {size}", [last.image], home / "export"
    yield Case("scan", size, image, {"arch": "80"})
    yield Case("diff", size, [first.image_id, last.image_id])
    yield Case("certify", f"{size}, no GPU", image, {"arch": "80", "force": True}, exit_code=1)
    yield Case("export", size, image, {"arch": "80", "out": str(out)}, partial(remove, out))
    (script,) = api.export(last.image, arch=80, out=home / "carried").exported
    subprocess.run(["bash", script.script], capture_output=True, check=True)
    yield Case("import", f"{size}, no GPU", [str(home / "carried")], exit_code=3)


def cases_of_a_record(folder, scale, base):
    enter(folder)
    inputs.store_certificates(200 * scale)
    inputs.write_fleet(Path("nodes.json"), 100 * scale)
    size, nodes = f"{200 * scale:,} certificates", f"{100 * scale:,} nodes"
    api.keygen()
    yield Case("clean", size, [], {"dry_run": True})
    yield Case("policy", nodes, [], {"fleet": "nodes.json"})
    # With no engine, every certified image counts as present.
    no_engine = {"IMAGESMITH_ENGINE": "docker", "DOCKER_HOST": f"unix://{folder}/none"}
    with patch.dict(os.environ, no_engine):
        yield Case("list", size)
        yield Case("report", size, [], {"out": "report"}, partial(remove, "report"))
        yield Case("pick", size, [], {"gpu": "H100", "driver": "580"})
        yield Case("pick", f"{size}, {nodes}", [], {"fleet": "nodes.json"}, exit_code=1)


def cases_of_a_repository(folder, scale, base):
    home = enter(folder)
    with fresh_registry(folder) as (host, _):
        os.environ["DOCKER_CONFIG"] = str(folder)
        world = World(connect("docker", Network.from_host(), Progress()), folder, host, ())
        repository, size = world.repository, f"{5 * scale} images in the repository"

        def certify_an_image(version="2.11.0"):
            with redirect_stdout(None):
                return world.image("torch", version=version)

        def publish_an_image(version="2.11.0"):
            image = certify_an_image(version)
            (published,) = api.publish(image.id, to=repository, tag="newest").published
            return published.reference

        for number in range(5 * scale):
            reference = publish_an_image(f"2.11.{number}")
        tag = certify_an_image().tags[0]
        forget_the_registry = partial(remove, home / "cache")
        from_there = {"sources": repository}
        yield Case("verify", size, [reference], {"arch": "90"}, forget_the_registry)
        yield Case("pick", size, [], from_there | {"gpu": "H100"}, forget_the_registry)
        yield Case("list", size, [], from_there, forget_the_registry)
        yield Case("publish", size, [tag], {"to": repository}, certify_an_image)
        yield Case("withdraw", size, [tag], prepare=publish_an_image)


GROUPS = [
    cases_with_no_input,
    cases_of_a_matrix,
    cases_of_a_project,
    cases_of_a_record,
    cases_of_a_repository,
]


def print_row(case, runs):
    cells = [measure(case, case.command_line(), case.exit_code, runs)]
    if case.command not in ("--help", "completion"):
        cells.append(measure(case, case.api_call(), 0, runs))
    texts = [f"{wall:.2f} s, {cpu:.2f} CPU s, {memory:.0f} MB" for wall, cpu, memory in cells]
    print(f"| `{case.command}` | {case.input} | {' | '.join(texts)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(usage=__doc__.removeprefix("Usage: "))
    parser.add_argument("archive", type=Path)
    parser.add_argument("base")
    parser.add_argument("--scales", default="1,10")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", default="*", help="the groups of cases, such as *record")
    options = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PATH"] += ":/usr/sbin"
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[1])
    os.environ |= {"PIP_CONFIG_FILE": os.devnull, "PIP_FIND_LINKS": "", "UV_NO_CONFIG": "1"}
    print("| Command | Input | Command line | API |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch, fresh_daemon(Path(scratch, "docker")):
        docker("load", "--input", options.archive)
        for group in GROUPS:
            if not fnmatch(group.__name__, options.only):
                continue
            for scale in map(int, options.scales.split(",")):
                for case in group(Path(scratch, f"{group.__name__}{scale}"), scale, options.base):
                    print_row(case, options.runs)


if __name__ == "__main__":
    main()
