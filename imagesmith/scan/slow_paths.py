"""What an image lacks, so that it works but slowly. Pure."""

from collections.abc import Iterator

from imagesmith.compat.libraries import library_facts
from imagesmith.compat.slow_paths import slow_variables
from imagesmith.model.finding import Finding
from imagesmith.scan.inventory import Inventory

VERBS_LIBRARY = "libibverbs"  # NCCL needs it for InfiniBand and RoCE
_PLACEHOLDER = "0.0.0"  # the version of a package that only holds its name on an index


def slow_paths(inventory: Inventory) -> Iterator[Finding]:
    yield from slow_variables(inventory.tree.env)
    if inventory.tree.kind == "image":  # a folder takes these from its host
        yield from _nccl_on_sockets(inventory)
    if inventory.is_environment:
        yield from _without_fast_parts(inventory)


def _nccl_on_sockets(inventory: Inventory) -> Iterator[Finding]:
    libraries = {file.library for file in inventory.files if inventory.can_load(file)}
    has_plugin = any(name.startswith("libnccl-net") for name in libraries)
    if "libnccl" not in libraries or has_plugin:
        return
    lacking = "libibverbs"
    if "libibverbs" in libraries:
        if any("/libibverbs/lib" in path and "-rdmav" in path for path in inventory.nodes):
            return
        lacking = "drivers for libibverbs"
    yield Finding(
        "slow-path",
        f"The image has NCCL but no {lacking}, so between nodes NCCL uses sockets.",
        "For InfiniBand or RoCE, install libibverbs1 and ibverbs-providers. One node needs none.",
        subject=VERBS_LIBRARY,
    )


def _without_fast_parts(inventory: Inventory) -> Iterator[Finding]:
    installed = {p.name for p in inventory.packages if p.version != _PLACEHOLDER}
    with_code = {f.package for f in inventory.files if f.binary.format == "elf" and f.binary.code}
    for package in inventory.packages:
        facts = library_facts(package.name)
        is_served = package.name in with_code or installed & set(facts.slow_without)
        if facts.slow_because and not is_served:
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
