"""The report as HTML. A small one is a single page that needs no other file."""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

import jinja2

from imagesmith import __version__
from imagesmith._util.text import printable
from imagesmith.compat.tables import table
from imagesmith.model.errors import InputError
from imagesmith.report.model import Report, with_evidence

MORE_PAGES = "pages"  # the folder of all but the first
_HERE = Path(__file__).parent
_EVIDENCE_A_PAGE = 80  # cells; each takes up to 20 kB
_CELLS_A_PAGE = 2000  # of the grid

Key = tuple[str, int]


def pages(report: Report) -> Iterator[tuple[str, str]]:
    """Yields the path and the text of each. A large one holds one certificate at a time."""
    keys = sorted(report.squares)
    if len(keys) <= _EVIDENCE_A_PAGE:
        cells = list(with_evidence(report, keys))
        yield "index.html", _page(report, names=report.names, squares=cells)
        return
    places: dict[Key, str] = {}
    for number, part in enumerate(_in_parts(keys, _EVIDENCE_A_PAGE), 1):
        path = f"{MORE_PAGES}/evidence-{number}.html"
        places |= dict.fromkeys(part, path)
        yield path, _page(report, squares=with_evidence(report, part), top="../", is_brief=True)
    grids = list(_in_parts(sorted(report.squares), _CELLS_A_PAGE)) or [[]]
    paths = ["index.html", *(f"{MORE_PAGES}/grid-{n}.html" for n in range(2, len(grids) + 1))]
    links = [(path, part[0][0]) for path, part in zip(paths, grids, strict=True) if part]
    for path, part in zip(paths, grids, strict=True):
        names = list(dict.fromkeys(name for name, _ in part))
        top = "../" * path.count("/")
        yield path, _page(report, names=names, places=places, top=top, links=links, path=path)


def require_ours(page: Path) -> None:
    if page.exists() and b"Made by imagesmith" not in page.read_bytes():
        raise InputError(f"{page} is not a report of imagesmith's.", "Choose another folder.")


def _in_parts(keys: Sequence[Key], size: int) -> Iterator[list[Key]]:
    """An image's cells stay together."""
    part: list[Key] = []
    for _, row in groupby(keys, lambda key: key[0]):
        if len(part) >= size:
            yield part
            part = []
        part += row
    if part:
        yield part


def _page(report: Report, **fields: Any) -> str:
    usual = {"names": (), "squares": (), "places": {}, "links": (), "top": "", "is_brief": False}
    return printable(template("page.html.j2").render(usual | fields, report=report)) + "\n"


@cache
def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    style, script = ((_HERE / file).read_text("utf-8") for file in ("page.css", "page.js"))
    same_on_each = {
        "anchor": _anchor,
        "gpus": {arch: row["gpus"] for arch, row in table("archs").items()},
        "style": style,
        "script": script,
        "policy": f"default-src 'none'; style-src {_allowed(style)}; script-src {_allowed(script)}",
        "version": __version__,
    }
    return environment.get_template(name, globals=same_on_each)


def _anchor(name: str, arch: int) -> str:
    return f"sm{arch}-{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:10]}"


def _allowed(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
