"""Fuzzes the readers of binaries and layers. Needs atheris.

Usage: python -m tests.scan.fuzz CORPUS tests/scan/samples -max_total_time=300 -rss_limit_mb=1000
"""

import sys
from contextlib import suppress

import atheris

with atheris.instrument_imports(include=["imagesmith.scan", "tarfile"]):
    from imagesmith.scan.archives import list_tar
    from imagesmith.scan.binary import read_binary
    from imagesmith.scan.inventory import Inventory
    from imagesmith.scan.judge import ScanJudge

    pass
    from imagesmith.scan.listing import Listing, Node
    from imagesmith.scan.sources import BrokenStreamError, Stream, decompressed
    from imagesmith.scan.tree import Tree
    from imagesmith.scan.window import DamagedError


def one_input(data):
    listing = Listing({"a.so": Node("file", binary=read_binary(Stream(iter([data])), len(data)))})
    with suppress(DamagedError, BrokenStreamError):
        listing = list_tar(decompressed(Stream(iter([data]))), lambda path, size: None)
    inventory = Inventory(Tree("image").apply(listing))
    judge = ScanJudge(inventory)
    return judge.on(90, "535"), judge.warnings


if __name__ == "__main__":
    atheris.Setup(sys.argv, one_input)
    atheris.Fuzz()
