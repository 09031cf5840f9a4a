"""The page, in headless Chromium, and the summary."""

import shutil

import pytest
from playwright.sync_api import expect

from imagesmith import api
from imagesmith.model.finding import Finding
from imagesmith.store.certificate import store
from tests.certify.records import store_record
from tests.cli_runner import imagesmith
from tests.engines import unavailable
from tests.report import sample
from tests.wheels import write_files

HOSTILE = "</code></script><img src=x onerror=alert(1)> | **b** [a](http://x) @all `c`\n# d"


@pytest.fixture(scope="module")
def chromium():
    if not shutil.which("chromium"):
        unavailable("needs Chromium")
    with sample.browser() as launched:
        yield launched


@pytest.fixture
def out(own_record, tmp_path):
    sample.fill()
    certificate, path = store_record("crash", name="other" + HOSTILE)
    certificate.findings.insert(0, Finding("crash", HOSTILE, HOSTILE))
    assert store(certificate) == path
    assert imagesmith("report", "--out", tmp_path / "report").code == 0
    return tmp_path / "report"


@pytest.fixture
def page(chromium, out):
    context = chromium.new_context(permissions=["clipboard-read", "clipboard-write"])
    opened, noise = context.new_page(), []
    opened.on("console", lambda message: noise.append(message.text))
    opened.on("pageerror", lambda error: noise.append(str(error)))
    opened.on("request", lambda request: "index.html" in request.url or noise.append(request.url))
    opened.goto((out / "index.html").as_uri())
    yield opened
    context.close()
    assert noise == []


def shown(page):
    return [name.split("-")[1] for name in page.locator("#grid tbody th:visible").all_inner_texts()]


@pytest.mark.tools
def test_the_filter(page):
    page.get_by_label("My GPU").fill("NVIDIA H100 80GB")
    assert shown(page) == ["jax0.11.2", "jittor1.3.11", "torch2.11.0"]
    page.get_by_label("My driver").fill("535")
    assert shown(page) == ["jittor1.3.11"]
    expect(page.get_by_role("status")).to_have_text("1 certified image fits sm_90 with driver 535.")
    page.get_by_label("My driver").fill("580")
    page.get_by_label("My GPU").fill("a100")
    assert shown(page) == []  # an inspected image is no answer
    page.get_by_label("My GPU").fill("Voodoo")
    expect(page.get_by_role("status")).to_contain_text("is not one known GPU")
    page.get_by_role("button", name="Clear").click()
    expect(page.locator("#grid tbody tr:visible")).to_have_count(7)


@pytest.mark.tools
def test_from_the_grid_to_a_copied_command_by_keyboard_alone(page):
    def tab_to(name):
        for _ in range(40):
            page.keyboard.press("Tab")
            if name in page.evaluate(
                "document.activeElement.ariaLabel ?? document.activeElement.innerText"
            ):
                return page.keyboard.press("Enter")
        pytest.fail(f"Tab does not reach {name}")

    tab_to(f"{sample.TORCH} on sm_90: certified")
    expect(page.locator("details[open]")).to_contain_text("torch.topk_rows")
    tab_to("Copy")
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == f"docker pull {sample.PINNED}"
    tab_to("Scan: native")
    expect(page.get_by_role("cell", name="libtorch_cuda.so").first).to_be_visible()
    tab_to("Back to the grid")
    assert sample.TORCH in page.evaluate("document.activeElement.ariaLabel")


@pytest.mark.tools
def test_only_a_certified_image_has_a_command(page):
    with_command = page.locator(".square:has(.command) > summary .badge")
    assert with_command.all_text_contents() == ["certified"] * 3


@pytest.mark.tools
def test_themes_and_a_narrow_screen(page):
    def brightness():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(colour[4:].partition(",")[0])

    assert brightness() > 200
    page.emulate_media(color_scheme="dark")
    assert brightness() < 50
    page.set_viewport_size({"width": 375, "height": 700})
    page.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


@pytest.mark.tools
def test_what_an_image_printed_stays_text(page, out):
    assert page.locator("img").count() == 0
    assert HOSTILE in page.locator("#grid tbody th").first.text_content()
    summary = (out / "summary.md").read_text()
    assert not any(mark in summary for mark in ("<img", "**b", "[a]", "@all", "\n# d", "`c"))
    assert {line.count("|") for line in summary.splitlines() if line.startswith("|")} == {4}
    assert f"`docker pull {sample.PINNED}`" in summary and "withdrawn: superseded" in summary


def test_a_matrix_adds_what_was_not_built(out, matrix, tmp_path):
    path = matrix("frameworks: {torch: 2.11.0}\ncuda: 13.0\narch: [70, 86, 90]")
    counts = imagesmith("report", "--out", out, "--matrix", path, "--json").json["counts"]
    assert (counts["excluded"], counts["not built"], counts["failed"]) == (1, 1, 1)
    (tmp_path / "index.html").write_text("mine")
    assert imagesmith("report", "--out", tmp_path).code == 2


@pytest.mark.tools
@pytest.mark.parametrize("name", ["index.html", "summary.md", "pages/grid-2.html"])
def test_a_file_of_the_users_is_never_replaced(own_record, tmp_path, name):
    text = "## CUDA images\n\nMade by imagesmith, and described by me.\n"
    folder = write_files(tmp_path / "out", {name: text})
    with pytest.raises(api.InputError, match="is not a report of imagesmith's"):
        api.report(out=folder)
    assert [path.read_text() for path in folder.rglob("*.*")] == [text]


def test_only_an_unchanged_report_is_replaced(out):
    write_files(out, {"pages/grid-notes.html": "mine"})
    summary = api.report(out=out).summary
    assert (out / "pages/grid-notes.html").read_text() == "mine"
    summary.write_text(summary.read_text() + "\nMy notes.\n")
    with pytest.raises(api.InputError, match=r"summary\.md is not"):
        api.report(out=out)


def test_a_large_report_has_pages_that_work_from_files(chromium, own_record, tmp_path, monkeypatch):
    monkeypatch.setattr("imagesmith.report.page._EVIDENCE_A_PAGE", 2)
    monkeypatch.setattr("imagesmith.report.page._CELLS_A_PAGE", 5)
    sample.fill()
    first = api.report(out=tmp_path / "out").page
    page = chromium.new_page()
    page.goto(first.as_uri())
    assert not page.locator("details").count()
    page.get_by_role("navigation").get_by_role("link").last.click()
    page.get_by_label("tvm0.27.0-cuda13.0-py3.12 on sm_90: failed").click()
    expect(page.locator("details[open]")).to_contain_text("arch-undetected")
    page.locator("details[open]").get_by_text("Back to the grid").click()
    assert page.url == first.as_uri()
    page.close()
    monkeypatch.setattr("imagesmith.report.page._EVIDENCE_A_PAGE", 80)
    assert list(api.report(out=tmp_path / "out").page.parent.rglob("*.html")) == [first]
