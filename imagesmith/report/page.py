"""The report as one HTML page that needs no other file."""

import base64
import hashlib
from pathlib import Path

import jinja2

from imagesmith import __version__
from imagesmith._util.text import printable
from imagesmith.compat.tables import table
from imagesmith.report.model import Report

_HERE = Path(__file__).parent


def page(report: Report) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    style, script = ((_HERE / name).read_text("utf-8") for name in ("page.css", "page.js"))
    text = environment.get_template("page.html.j2").render(
        report=report,
        squares=sorted(report.squares.values(), key=lambda square: (square.name, square.arch)),
        anchor=_anchor,
        gpus={arch: row["gpus"] for arch, row in table("archs").items()},
        style=style,
        script=script,
        policy=f"default-src 'none'; style-src {_allowed(style)}; script-src {_allowed(script)}",
        version=__version__,
    )
    return printable(text) + "\n"


def _anchor(name: str, arch: int) -> str:
    return f"sm{arch}-{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:10]}"


def _allowed(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
