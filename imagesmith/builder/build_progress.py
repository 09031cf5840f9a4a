"""Turns the lines that BuildKit and Podman print into progress that a person can read."""

import re
from collections.abc import Callable

from imagesmith._util.meter import Meter

_STEP = re.compile(r"#\d+ \[[^\]]*\d+/\d+\] (.*)|(?:\[\d+/\d+\] )?STEP \d+/\d+: (.*)")
_OUR_STEPS = {
    r"install-(debs|jetpack)": "installing system packages",
    r"install-conda .*/opt/python": "installing Python",
    r"install-conda .*/opt/nvcc": "installing nvcc",
    r"install-conda|uv\.txt$": "fetching the installer",
    r"install-wheels /run/cuda": "installing the CUDA libraries",
    r"install-wheels /run/framework": "installing the framework",
    r"install-wheels /run/build": "installing the build tools",
    r"install-wheels|uv pip install": "installing packages",
    r"build-torch": "compiling torch",
    r"build-package .*/opt/src/(?:extension-)?([\w.-]+)": r"compiling \1",
    r"link-toolkit": "linking the CUDA toolkit",
    r"/opt/prepare/(?:prepare|warm)_(\w+)": r"preparing \1",
    r"load-extensions": "loading the extensions",
    r"export-changes": "collecting what has changed",
    r"add-user|prefer-installed": "setting up the application",
    r"^(COPY|ADD) ": "copying files",
}
_OUTPUT = {
    r"exporting (layers|to image)|^(\[\d+/\d+\] )?COMMIT": "writing the image",
    r"transferring context: ([\d.]+ ?\w+)": r"sending files to the engine: \1",
    r"Get:\d+ \S+ \S+ \S+ (\S+) .*\[(.+)\]$": r"downloading \1 (\2)",
    r"(?:Unpacking|Setting up) ([\w.+-]+)\S* \(": r"installing \1",
    r"Installed (\d+) packages? in": "compiling bytecode",
    r"^(compiling kernels .*|nothing has changed .*)": r"\1",
}
_DOWNLOADING = re.compile(r"\bDownloading ([\w.-]+) \(([\d.]+)([KMG])iB\)")
_DOWNLOADED = re.compile(r"\bDownload(?:ed|ing) ([\w.-]+)$")


class BuildProgress:
    def __init__(self, report: Callable[[str], None], is_users: bool) -> None:
        """Of the user's own Dockerfile, each instruction is shown as it is."""
        self._report, self._is_users = report, is_users
        self._meter = Meter("downloading", report)
        self._sizes: dict[str, int] = {}

    def read(self, line: str) -> None:
        if step := _STEP.fullmatch(line):
            self._begin(re.sub(r"--mount=\S+ +", "", step[1] or step[2] or ""))
        elif found := _DOWNLOADING.search(line):
            self._sizes[found[1]] = int(float(found[2]) * 1024 ** (1 + "KMG".index(found[3])))
            self._meter.expect(self._sizes[found[1]])
            self._meter.advance(found[1], 0)
        elif found := _DOWNLOADED.search(line):
            self._meter.advance(found[1], self._sizes.pop(found[1], 0))
        elif text := _first_match(_OUTPUT, line):
            self._report(text)

    def _begin(self, instruction: str) -> None:
        if self._is_users:
            self._report(instruction)
        elif text := _first_match(_OUR_STEPS, instruction):
            self._report(text)
        elif instruction.startswith("RUN "):
            self._report(f"running {instruction.removeprefix('RUN ')}")


def _first_match(templates: dict[str, str], line: str) -> str | None:
    for pattern, template in templates.items():
        if found := re.search(pattern, line):
            return found.expand(template)
    return None
