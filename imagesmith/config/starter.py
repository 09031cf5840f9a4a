"""The text of a first matrix, for a host. Pure."""

from imagesmith.compat.archs import is_tegra
from imagesmith.frameworks.registry import recipes
from imagesmith.gpu.discovery import Host
from imagesmith.model.versions import numbers


def starter_matrix(
    name: str, archs: tuple[int, ...], frameworks: dict[str, list[str]], host: Host
) -> str:
    """`host` has no GPUs if the archs are not its own."""
    gpus = ", ".join(dict.fromkeys(" ".join(gpu.name.split()) for gpu in host.gpus))
    whose = f"This host has: {gpus}." if gpus else "Name those that the images must run on."
    branch = min((numbers(gpu.driver)[0] for gpu in host.gpus if numbers(gpu.driver)), default=None)
    driver = f"driver: {branch}" if branch else "# driver: 535"
    releases = "".join(f"  {n}: [{', '.join(versions)}]\n" for n, versions in frameworks.items())
    jetson = (
        "\n# A Jetson takes a wheel that is built for its JetPack, or hours to build torch.\n"
        "# wheel: [torch-2.5.0-cp310-cp310-linux_aarch64.whl]\nfrom_source: true\n"
    )
    return f"""\
# Each combination of these values is an image. `imagesmith plan` lists them, and says why any
# is left out. `imagesmith build` builds them, and certifies those whose GPU is at hand.
schema: 1

# Part of every tag.
name: "{name}"

# GPUs, as 80, 8.0, sm_80 or A100. {whose}
arch: [{", ".join(map(str, archs))}]

# The oldest driver that must run the images.
{driver}

# Each with its versions, or latest. There are: {", ".join(recipes())}.
frameworks:
{releases}
# auto follows the framework. Or list versions, as in [3.10, 3.12].
python: auto
cuda: auto
{jetson * any(map(is_tegra, archs))}
# pip: [pillow, "pandas>=2"]
# apt: [git]
# env: {{OMP_NUM_THREADS: 4}}
# exclude: [{{framework: cupy, python: 3.10}}]
"""
