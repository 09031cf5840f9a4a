"""Turns the lines that BuildKit and Podman print into progress that a person can read."""

import re
from collections.abc import Callable

from imagesmith._util.meter import Meter

# The line that starts an instruction, as BuildKit and as Podman print it.
_STEP = re.compile(r"#\d+ \[[^\]]*\d+/\d+\] (.*)|(?:\[\d+/\d+\] )?STEP \d+/\d+: (.*)")
# What to show for an instruction of our own Dockerfiles. The first pattern that matches wins.
_OUR_STEPS = {
    r'/run/secrets/\.run.*? "?--"?,? (?:"\$0" -c )?(.*)': r"running \1",
    r"install-(debs|jetpack)": "installing system packages",
    r"install-environment": "installing the conda environment",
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
# What to show for a line of output.
_OUTPUT = {
    r"exporting (layers|to image)|^(\[\d+/\d+\] )?COMMIT": "writing the image",
    r"transferring context: ([\d.]+ ?\w+)": r"sending files to the engine: \1",
    r"Get:\d+ \S+ \S+ \S+ (\S+) .*\[(.+)\]$": r"downloading \1 (\2)",
    r"(?:Unpacking|Setting up) ([\w.+-]+)\S* \(": r"installing \1",
    r"Installed (\d+) packages? in": "compiling bytecode",
    r"^(compiling kernels .*|nothing has changed .*)": r"\1",
}
# uv prints these when a download starts and when it ends.
_DOWNLOAD_STARTED = re.compile(r"\bDownloading ([\w.-]+) \(([\d.]+)([KMG])iB\)")
_DOWNLOAD_ENDED = re.compile(r"\bDownload(?:ed|ing) ([\w.-]+)$")
_BYTES_IN_UNIT = {"K": 1024, "M": 1024**2, "G": 1024**3}


class BuildProgress:
    """Reads the output of one build, and reports in a few words what the build is doing."""

    def __init__(self, report: Callable[[str], None], is_user_dockerfile: bool) -> None:
        self._report = report
        self._is_user_dockerfile = is_user_dockerfile
        self._meter = Meter("downloading", report)
        self._download_sizes: dict[str, int] = {}  # by package

    def read(self, line: str) -> None:
        """Takes one line of the build's output, and reports progress if the line shows any."""
        if step := _STEP.fullmatch(line):
            instruction = step[1] or step[2] or ""
            self._report_instruction(re.sub(r"--mount=\S+ +", "", instruction))
        elif started := _DOWNLOAD_STARTED.search(line):
            package, amount, unit = started.groups()
            size = int(float(amount) * _BYTES_IN_UNIT[unit])
            self._download_sizes[package] = size
            self._meter.expect(size)
            self._meter.advance(package, 0)
        elif ended := _DOWNLOAD_ENDED.search(line):
            package = ended[1]
            self._meter.advance(package, self._download_sizes.pop(package, 0))
        elif text := _expand_first_match(_OUTPUT, line):
            self._report(text)

    def _report_instruction(self, instruction: str) -> None:
        """Reports that a Dockerfile instruction starts. The user's own are shown as written."""
        if self._is_user_dockerfile:
            self._report(instruction)
        elif text := _expand_first_match(_OUR_STEPS, instruction):
            self._report(text)
        elif instruction.startswith("RUN "):
            self._report(f"running {instruction.removeprefix('RUN ')}")


def _expand_first_match(templates: dict[str, str], line: str) -> str | None:
    """Returns the template of the first pattern found in the line, with its groups put in."""
    for pattern, template in templates.items():
        if match := re.search(pattern, line):
            return match.expand(template)
    return None
