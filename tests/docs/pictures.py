"""Usage: python -m tests.docs.pictures

Takes the manual's picture of the report, from the records that the tests have.
"""

import os
import tempfile
from pathlib import Path

from tests.cli_runner import imagesmith
from tests.report.sample import browser, fill

PICTURE = Path(__file__).parents[2] / "docs/images/report.png"

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, browser() as chromium:
        report = Path(scratch, "report")
        os.environ["IMAGESMITH_HOME"] = str(Path(scratch, "home"))
        fill()
        imagesmith("report", "--out", report, "--matrix", "vision")
        page = chromium.new_page(viewport={"width": 1000, "height": 620})
        page.goto((report / "index.html").as_uri())
        page.screenshot(path=PICTURE)
