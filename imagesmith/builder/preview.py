"""The files that an image would have, from its locked wheels, for a scan before any build."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import get_args

from imagesmith._util.network import Network
from imagesmith._util.text import some
from imagesmith.builder.conda_preview import CondaPreview
from imagesmith.builder.layered.grouping import groups_of
from imagesmith.builder.layered.wheel_layers import WheelLayers, parts_of
from imagesmith.builder.steps import SITE_PACKAGES
from imagesmith.model.finding import Finding
from imagesmith.resolve.lockfile import Layer, Package
from imagesmith.resolve.supply import files_of
from imagesmith.resolve.uv import Target
from imagesmith.scan import cache
from imagesmith.scan.listing import Listing, Node
from imagesmith.scan.tree import Tree


@dataclass(frozen=True)
class Preview:
    """The locked packages of an image that is not built yet, with its variables and labels."""

    packages: Sequence[Package]
    target: Target
    network: Network
    env: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    unread: Sequence[str] = ()  # what else may hold GPU code, and takes a build
    conda: CondaPreview | None = None

    def findings(self) -> list[Finding]:
        """Returns a warning that names the parts whose GPU code only a build can show, if any."""
        unread = []
        for package in self.packages:
            if package.compiles == "cuda" or package.layer == "source":
                unread.append(package.name)
        unread += self.unread
        if not unread:
            return []
        message = f"Only a build shows the GPU code of {some(unread)}."
        return [Finding("not-scanned", message, "Run `imagesmith build`.")]

    def tree(self, base: Tree | None, report: Callable[[str], None]) -> Tree:
        """Downloads the wheels, and returns the files that the image would have on top of `base`.

        The wheels stay in the cache as layers, so the layer builder fetches none of them again.
        """
        tree = base or Tree("image", platform=str(self.target.platform))
        tree.is_planned = True
        tree.env = {**tree.env, **self.env}
        tree.labels = {**tree.labels, **self.labels}
        if self.conda:
            names = {package.name for package in self.packages}
            for listing in self.conda.listings(names, report):
                tree.apply(listing)
        wheels, sources = [], []
        for package in self.packages:
            if package.file_names[0].endswith(".whl"):
                wheels.append(package)
            else:
                sources.append(package)
        for listing in self._list_wheels(wheels, report):
            tree.apply(listing)
        return tree.apply(_stand_in_metadata(sources))

    def _list_wheels(
        self, wheels: Sequence[Package], report: Callable[[str], None]
    ) -> list[Listing]:
        """Turns the wheels into layers in the cache, and returns the files of each layer."""
        from_addresses = [package for package in wheels if package.origin]
        local_files = {}
        for paths in files_of(from_addresses, self.target, self.network).values():
            for path in paths:
                local_files[path.name] = path
        listings = []
        with closing(WheelLayers(self.network, lambda layer: None)) as layers:
            downloads = layers.start(wheels, self.target, local_files, report)
            groups = []
            for names in _names_by_step(wheels):
                groups += groups_of(parts_of(downloads, names))
            started = [layers.layer(group) for group in groups]
            for layer in started:
                listing = cache.load(layer.result().diff_id)
                if listing is None:
                    raise OSError("What the wheels hold could not be kept in the cache")
                listings.append(listing)
        return listings


def _names_by_step(wheels: Sequence[Package]) -> list[list[str]]:
    """Groups the packages' names as the steps of a build do, so that the same files win a path."""
    names: dict[object, list[str]] = {}
    for package in sorted(wheels, key=lambda package: get_args(Layer).index(package.layer)):
        step = package.layer, package.torch_index, bool(package.origin)
        names.setdefault(step, []).append(package.name)
    return list(names.values())


def _stand_in_metadata(sources: Sequence[Package]) -> Listing:
    """Returns a METADATA file for each source package, so that it does not count as missing."""
    listing = Listing()
    for package in sources:
        folder = f"{package.name.replace('-', '_')}-{package.version}.dist-info"
        node = Node("file", lines=(f"Version: {package.version}",))
        listing.add(f"{SITE_PACKAGES.lstrip('/')}/{folder}/METADATA", node)
    return listing
