"""What the report and the audit page share: templates, style, scripts and security policy."""

import base64
import hashlib
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from imagesmith import __version__
from imagesmith._util.text import printable, some, tally
from imagesmith.model.errors import InputError
from imagesmith.report.gpus import gpus_of

_HERE = Path(__file__).parent


def is_our_page(html: str) -> bool:
    """Returns True if `html` has the footer of the pages that imagesmith writes."""
    return '<footer class="quiet">Made by imagesmith ' in html


def require_ours(path: Path, is_ours: Callable[[str], bool] = is_our_page) -> None:
    """Raises InputError if `path` exists, and `is_ours` does not know its text as imagesmith's."""
    if not os.path.lexists(path):
        return
    if not (path.is_file() and is_ours(path.read_text("utf-8", "replace"))):
        raise InputError(f"{path} is not a report of imagesmith's.", "Choose another folder.")


def frame(*scripts: str) -> dict[str, Any]:
    """Returns the variables of a page with these scripts, which are the only ones that may run.

    The policy lets those scripts load more. That is how a large report gets its evidence.
    """
    style = (_HERE / "page.css").read_text("utf-8")
    script = "\n".join((_HERE / name).read_text("utf-8") for name in scripts)
    sources = f"style-src {_csp_hash(style)}; script-src {_csp_hash(script)} 'strict-dynamic'"
    return {
        "style": style,
        "script": script,
        "policy": f"default-src 'none'; base-uri 'none'; {sources}",
        "version": __version__,
    }


@cache
def template(name: str) -> jinja2.Template:
    """Loads a template, which escapes every value that it is given."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters.update(printable=printable, some=some, tally=tally, gpus_of=gpus_of)
    return environment.get_template(name)


def _csp_hash(text: str) -> str:
    """Returns the hash by which a Content Security Policy allows an inline style or script."""
    digest = hashlib.sha256(text.encode()).digest()
    return f"'sha256-{base64.b64encode(digest).decode()}'"
