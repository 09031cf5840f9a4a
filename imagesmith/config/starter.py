"""The text of a first matrix, for a host. Pure."""

import json
from dataclasses import dataclass

from imagesmith.compat.archs import is_tegra
from imagesmith.frameworks.registry import recipes
from imagesmith.gpu.discovery import Host
from imagesmith.model.fleet import FleetGpu, archs_of
from imagesmith.model.platform import Platform
from imagesmith.model.versions import numbers

_FOR_A_FLEET = """\
# As few images as serve all those GPUs. Without this line, each arch gets an image of its own.
combine: fewest

"""
_FOR_JETSONS = """
# A Jetson takes a wheel that is built for its JetPack, or hours to build torch.
# wheel: [torch-2.5.0-cp310-cp310-linux_aarch64.whl]
from_source: true
"""


@dataclass(frozen=True)
class Found:
    """What `init` has found in a folder. Paths start from the matrix."""

    project: str | None = None
    main_file: str | None = None
    dockerfile: str | None = None
    frameworks: tuple[str, ...] = ()  # named in the folder's files, or else imported by its code
    extras: tuple[str, ...] = ()


def starter_matrix(
    name: str,
    fleet: tuple[FleetGpu, ...],
    frameworks: dict[str, list[str]],
    host: Host,
    folder: Found,
    platform: Platform | None = None,
) -> str:
    """Returns the commented YAML that `imagesmith init` writes.

    `host` has no GPUs if the fleet is not the host's. `frameworks` are listed in the matrix, each
    with its versions.
    """
    if folder.dockerfile and not (folder.project or frameworks):
        contents = _dockerfile_section(folder)
    else:
        has_jetson = any(is_tegra(gpu.arch) for gpu in fleet)
        contents = _packages_section(frameworks, folder, has_jetson)
        if len(archs_of(fleet)) > 1:
            contents = _FOR_A_FLEET + contents
    return f"""\
# Each combination of these values is an image. `imagesmith plan` lists them, and says why any
# is left out. `imagesmith build` builds them, and tests those for which this host has the GPU.
schema: 1

# Part of every tag.
name: "{name}"

# GPUs, as 80, 8.0, sm_80 or A100. {_gpu_comment(host)}
arch: [{", ".join(map(str, fleet))}]

# The oldest driver that must run the images.
{_driver_line(host)}
{_platform_section(platform)}
{contents}"""


def _gpu_comment(host: Host) -> str:
    """Returns a sentence that names the host's GPUs, or that asks for some if it has none."""
    names = dict.fromkeys(" ".join(gpu.name.split()) for gpu in host.gpus)
    gpus = ", ".join(names)
    if gpus:
        return f"This host has: {gpus}."
    return "Name those that the images must run on."


def _driver_line(host: Host) -> str:
    """Returns the `driver` line with the host's oldest driver branch, or else an example."""
    branches = [numbers(gpu.driver)[0] for gpu in host.gpus if numbers(gpu.driver)]
    oldest = min(branches, default=None)
    if oldest:
        return f"driver: {oldest}"
    return "# driver: 535"


def _platform_section(platform: Platform | None) -> str:
    """Returns the `platform` line with its comment, or nothing if the fleet does not tell it."""
    if platform is None:
        return ""
    return f"\n# The processor of those nodes.\nplatform: {platform}\n"


def _dockerfile_section(folder: Found) -> str:
    """Returns the part of the matrix that builds the folder's own Dockerfile."""
    return f"""\
# It is built once for each set of arguments that it takes, such as CUDA_VERSION and CUDA_ARCH.
dockerfile: {json.dumps(folder.dockerfile)}

# cuda: [12.6.3, 12.8.1]
# args: {{BASE: "nvidia/cuda:{{cuda}}-runtime-ubuntu24.04"}}
"""


def _packages_section(frameworks: dict[str, list[str]], folder: Found, has_jetson: bool) -> str:
    """Returns the part of the matrix that names the project, the frameworks and the versions."""
    text = _project_section(folder) if folder.project else ""
    if frameworks:
        text += f"# Each with its versions, or latest. There are: {', '.join(recipes())}.\n"
        text += "frameworks:\n"
        for name, versions in frameworks.items():
            text += f"  {name}: [{', '.join(versions)}]\n"
        text += "\n"
    jetson = _FOR_JETSONS if has_jetson else ""
    return f"""\
{text}# auto follows the framework. Or list versions, as in [3.10, 3.12].
python: auto
cuda: auto
{jetson}
# pip: [pillow, "pandas>=2"]
# apt: [git]
# env: {{OMP_NUM_THREADS: 4}}
# exclude: [{{python: 3.10, arch: 90}}]
"""


def _project_section(folder: Found) -> str:
    """Returns the `project` line of the matrix, with comments on the keys that go with it."""
    source = str(folder.main_file)
    if folder.frameworks:
        source += f", which names {' and '.join(folder.frameworks)}"
    path = json.dumps(folder.project)
    lines = [f"# The packages come from {source}. The code goes to /app.", f"project: {path}"]
    if folder.extras:
        lines.append(f"# project: {{path: {path}, extras: [{', '.join(folder.extras)}]}}")
    lines += ["# user: 1000", "# entrypoint: [python, main.py]"]
    lines.append("# workloads: [[python, smoke.py]]  # commands that must pass on the GPU")
    if folder.dockerfile:
        lines.append(f"# Or build your own: dockerfile: {json.dumps(folder.dockerfile)}")
    return "\n".join([*lines, "", ""])
