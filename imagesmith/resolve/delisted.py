"""Finds the releases in another tool's lock that the index no longer lists.

uv and pip install those from the addresses in the lock, and so does imagesmith.
"""

import html

from imagesmith._util import paths
from imagesmith._util.network import Network
from imagesmith._util.threads import map_in_threads
from imagesmith.config.packages import Index, LockedAddress, Packages
from imagesmith.resolve import torch_index
from imagesmith.resolve.asked import digest_of
from imagesmith.resolve.listing import listed_files


def ties_for_delisted(files: Packages, network: Network) -> tuple[Index, ...]:
    """Returns a page of links for each locked package that has a release which its index lacks."""
    hashes = dict(files.hashes)
    addresses: dict[str, list[LockedAddress]] = {}
    for file in files.locked_addresses:
        if file.file_name in hashes:
            addresses.setdefault(file.package, []).append(file)
    sources: dict[str, Index] = {}
    for index in files.indexes:
        sources |= dict.fromkeys(index.packages, index)
    for folder in files.torch_folders:
        address = torch_index.address_of(folder, network)
        sources |= dict.fromkeys(folder.packages, Index(address))

    def is_delisted(name: str) -> bool:
        source = sources.get(name, Index(network.index))
        listed = {file.name for file in listed_files(name, source.url, source.flat, network)}
        on_offer = {file.version for file in addresses[name] if file.file_name in listed}
        return any(file.version not in on_offer for file in addresses[name])

    answers = map_in_threads(is_delisted, addresses, at_once=8)
    ties = []
    for name, answer in zip(addresses, answers, strict=True):
        if answer:
            page = _page_of_links(addresses[name], hashes)
            ties.append(Index(page, (name,), explicit=True, flat=True))
    return tuple(ties)


def _page_of_links(addresses: list[LockedAddress], hashes: dict[str, str]) -> str:
    """Writes a page that links to these files into the cache, and returns the page's address."""
    links = []
    for file in addresses:
        target = html.escape(f"{file.url}#sha256={hashes[file.file_name]}")
        links.append(f'<a href="{target}">{html.escape(file.file_name)}</a>\n')
    page = paths.cache_dir() / "fetched/links" / f"{digest_of(links)}.html"
    paths.write_atomically(page, "".join(links))
    return page.as_uri()
