import shutil

import pytest

from tests.engines import unavailable
from tests.report import sample


@pytest.fixture(scope="module")
def chromium():
    if not shutil.which("chromium"):
        unavailable("needs Chromium")
    with sample.browser() as launched:
        yield launched


@pytest.fixture
def visit(chromium):
    """Opens an address in a new tab. The page must log nothing, and load only local files."""
    context = chromium.new_context(permissions=["clipboard-read", "clipboard-write"])
    context.set_default_timeout(15_000)
    noise = []
    context.on("console", lambda message: noise.append(message.text))
    context.on("weberror", lambda error: noise.append(str(error.error)))
    context.on("request", lambda sent: sent.url.startswith("file:") or noise.append(sent.url))

    def open_tab(address):
        page = context.new_page()
        page.goto(address if isinstance(address, str) else address.as_uri())
        return page

    yield open_tab
    context.close()
    assert noise == []
