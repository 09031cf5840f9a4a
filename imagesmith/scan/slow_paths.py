"""Finds what makes an image slow, although the image works. Pure."""

from collections.abc import Iterator

from imagesmith.compat.libraries import library_facts
from imagesmith.compat.slow_paths import slow_variables
from imagesmith.model.finding import Finding
from imagesmith.scan.inventory import Inventory

VERBS_LIBRARY = "libibverbs"  # NCCL needs it for InfiniBand and RoCE
_PLACEHOLDER = "0.0.0"  # the version of a package that only holds its name on an index


def slow_paths(inventory: Inventory) -> Iterator[Finding]:
    """Yields a warning for each variable or missing part that makes the target slow."""
    yield from slow_variables(inventory.tree.env)
    if inventory.tree.kind == "image":  # a folder takes the libraries for InfiniBand from its host
        yield from _nccl_on_sockets(inventory)
    if inventory.is_environment:
        yield from _packages_without_fast_parts(inventory)


def _nccl_on_sockets(inventory: Inventory) -> Iterator[Finding]:
    """Warns if the image has NCCL, but nothing with which NCCL could use InfiniBand or RoCE."""
    libraries = {file.library for file in inventory.files if inventory.can_load(file)}
    has_plugin = any(name.startswith("libnccl-net") for name in libraries)
    if "libnccl" not in libraries or has_plugin:
        return
    lacking = VERBS_LIBRARY
    if VERBS_LIBRARY in libraries:
        if any("/libibverbs/lib" in path and "-rdmav" in path for path in inventory.nodes):
            return
        lacking = f"drivers for {VERBS_LIBRARY}"
    yield Finding(
        "slow-path",
        f"The image has NCCL but no {lacking}, so between nodes NCCL uses sockets.",
        "For InfiniBand or RoCE, install libibverbs1 and ibverbs-providers. One node needs none.",
        subject=VERBS_LIBRARY,
    )


def _packages_without_fast_parts(inventory: Inventory) -> Iterator[Finding]:
    """Warns of each package that is known to be slow without GPU code or a helper that it lacks."""
    installed = {package.name for package in inventory.packages if package.version != _PLACEHOLDER}
    with_code = set()
    for file in inventory.files:
        if file.binary.format == "elf" and file.binary.code:
            with_code.add(file.package)
    for package in inventory.packages:
        facts = library_facts(package.name)
        has_fast_part = package.name in with_code or installed & set(facts.slow_without)
        if facts.slow_because and not has_fast_part:
            remedy = "Install a build of it that has its GPU code."
            if facts.slow_without:
                remedy = f"Install {' or '.join(facts.slow_without)}."
            yield Finding(
                "slow-path",
                f"{package.name} {facts.slow_because}.",
                remedy,
                subject=package.name,
                package=package.name,
            )
