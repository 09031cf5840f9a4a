"""The files that an image would have, from its locked wheels, for a scan before any build."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field

from imagesmith._util.jobs import Jobs
from imagesmith._util.network import Network
from imagesmith._util.text import some
from imagesmith.builder.layered.grouping import groups_of
from imagesmith.builder.layered.wheel_layers import WheelLayers
from imagesmith.builder.steps import SITE_PACKAGES
from imagesmith.model.finding import Finding
from imagesmith.resolve.lockfile import Package
from imagesmith.resolve.supply import files_of
from imagesmith.resolve.uv import Target
from imagesmith.scan import cache
from imagesmith.scan.listing import Listing, Node
from imagesmith.scan.tree import Tree

_AT_ONCE = 3


@dataclass(frozen=True)
class Preview:
    packages: Sequence[Package]
    target: Target
    network: Network
    env: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    unread: Sequence[str] = ()  # what else may hold GPU code, and takes a build

    def findings(self) -> list[Finding]:
        """Says what only a build can show."""
        compiled = [p.name for p in self.packages if p.compiles == "cuda" or p.layer == "source"]
        if unread := [*compiled, *self.unread]:
            message = f"Only a build shows the GPU code of {some(unread)}."
            return [Finding("not-scanned", message, "Run `imagesmith build`.")]
        return []

    def tree(self, base: Tree | None, report: Callable[[str], None]) -> Tree:
        """The wheels stay in the cache as layers, so the layer builder fetches none again."""
        tree = base or Tree("image", platform=str(self.target.platform))
        tree.is_planned = True
        tree.env, tree.labels = {**tree.env, **self.env}, {**tree.labels, **self.labels}
        wheels = [package for package in self.packages if _is_wheel(package)]
        fetched = files_of([each for each in wheels if each.origin], self.target, self.network)
        at_hand = {path.name: path for paths in fetched.values() for path in paths}
        with closing(Jobs(_AT_ONCE)) as jobs:
            layers = WheelLayers(jobs, self.network, lambda layer: None)
            started = layers.start(wheels, self.target, at_hand, report)
            groups = groups_of([each.result() for each in started.values()])
            for layer in [layers.layer(group) for group in groups]:
                if (listing := cache.load(layer.result().diff_id)) is None:
                    raise OSError("What the wheels hold could not be kept in the cache")
                tree.apply(listing)
        return tree.apply(_as_installed([p for p in self.packages if not _is_wheel(p)]))


def _is_wheel(package: Package) -> bool:
    return package.file_names[0].endswith(".whl")


def _as_installed(sources: Sequence[Package]) -> Listing:
    """So that a package that is yet to be built does not count as missing."""
    listing = Listing()
    for package in sources:
        folder = f"{package.name.replace('-', '_')}-{package.version}.dist-info"
        node = Node("file", lines=(f"Version: {package.version}",))
        listing.add(f"{SITE_PACKAGES.lstrip('/')}/{folder}/METADATA", node)
    return listing
