"""The page, in headless Chromium."""

import pytest
from playwright.sync_api import expect

from imagesmith import api
from imagesmith.compat.gpu_names import parse_arch
from imagesmith.compat.tables import bundled
from imagesmith.model.finding import Finding
from imagesmith.report.gpus import WELL_KNOWN
from imagesmith.store.certificate import store
from tests.certify.records import store_record
from tests.report import sample
from tests.report.written import commands_in

pytestmark = [pytest.mark.tools, pytest.mark.usefixtures("own_record")]

HOSTILE = "</code></script><img src=x onerror=alert(1)> | **b** [a](http://x) @all `c`\n# d"
TORCH = sample.TORCH.removeprefix("vision-")
TVM = "vision-tvm0.27.0-cuda13.0-py3.12"


@pytest.fixture
def report(visit, tmp_path):
    return lambda: visit(api.report(out=tmp_path / "out").page)


@pytest.fixture
def page(report):
    sample.fill()
    return report()


@pytest.fixture(params=["one page", "evidence in files"])
def any_size(request, monkeypatch):
    if request.param != "one page":
        monkeypatch.setattr("imagesmith.report.page._CELLS_A_FILE", 1)


def field(page, name):
    return page.locator(f"[name={name}]")


def frameworks_in(locator):
    return [name.split("-")[1].rstrip("0123456789.") for name in locator.all_inner_texts()]


def shown(page):
    """Returns the frameworks in the grid, which must be those in the list below it."""
    in_grid = frameworks_in(page.locator("#grid tbody th"))
    assert list(dict.fromkeys(frameworks_in(page.locator("#list summary .name")))) == in_grid
    return in_grid


def clipboard(page):
    expect(page.get_by_role("button", name="Copied").first).to_be_visible()
    return page.evaluate("navigator.clipboard.readText()")


def test_a_host_puts_what_fits_first_and_hides_no_failure(any_size, page):
    status = page.get_by_role("status")
    field(page, "gpu").fill("NVIDIA H100 80GB@550")
    expect(status).to_contain_text("2 certified images fit sm_90 on linux/amd64 with driver 550.")
    assert shown(page) == ["jittor", "torch", "cupy", "jax", "tensorflow", "thrustrtc", "tvm"]
    assert page.locator("#grid strong").all_inner_texts() == [
        "best fit",
        "fits, by forward compatibility",
        *["does not fit"] * 2,
    ]
    status.get_by_role("link", name="1 failed on this GPU").click()
    expect(page.locator("#grid tbody th")).to_have_text([TVM])
    page.get_by_role("button", name="Clear").click()
    field(page, "gpu").fill("a100")
    expect(status).to_contain_text("No certified image fits")  # an inspected image is no answer
    expect(page.locator("#grid thead")).to_have_text("Imagesm_80A100, A30")
    for gpu, advice in (("Voodoo", "not one known GPU"), ("H100,A100", "Name one GPU")):
        field(page, "gpu").fill(gpu)
        expect(status).to_contain_text(advice)
        assert page.locator("#grid strong").count() == 0
    field(page, "gpu").fill("H100@12.4")
    expect(status).to_contain_text("is not a driver version")


def test_each_filter_is_in_the_address_and_is_one_step_back(page, visit):
    field(page, "text").press_sequentially("CUDNN9 py3")
    assert shown(page) == ["jax", "tensorflow", "torch"]
    field(page, "verdict").select_option("waived")
    assert shown(page) == shown(visit(page.url)) == ["tensorflow"]
    page.go_back()
    expect(field(page, "verdict")).to_have_value("")
    assert shown(page) == ["jax", "tensorflow", "torch"]
    page.go_back()
    expect(field(page, "text")).to_have_value("")
    field(page, "framework").select_option("tvm")
    assert shown(page) == ["tvm"]
    assert shown(visit(page.url.replace("tvm", "constructor&gpu=H100"))) == []


def test_a_failure_starts_with_its_findings_and_output_and_has_a_link(any_size, page, visit):
    field(page, "gpu").fill("H100")
    page.get_by_label(f"{TVM} on sm_90: failed").click()
    page.locator(".square[open]").get_by_role("button", name="Copy link").click()
    shared = visit(clipboard(page))
    opened = shared.locator(".square[open]")
    expect(opened.locator("section > *").nth(1)).to_contain_text("arch-undetected")
    expect(opened.locator("pre").first).to_contain_text("Traceback")
    expect(opened.locator("pre").first).to_be_in_viewport()
    expect(field(shared, "gpu")).to_have_value("H100")
    assert opened.locator(".command").count() == 0
    page.go_back()
    expect(page.get_by_label(f"{TVM} on sm_90: failed")).to_be_focused()
    gone = visit(shared.url.replace("tvm0", "tvm9"))
    expect(gone.get_by_role("status")).to_contain_text("This report has no")


def test_from_the_grid_to_a_copied_command_by_keyboard_alone(page, tmp_path):
    def tab_to(name):
        for _ in range(40):
            page.keyboard.press("Tab")
            if name in page.evaluate(
                "document.activeElement.ariaLabel ?? document.activeElement.innerText"
            ):
                return page.keyboard.press("Enter")
        pytest.fail(f"Tab does not reach {name}")

    tab_to(f"{sample.TORCH} on sm_90: certified")
    expect(page.locator(".square[open] > summary")).to_be_focused()
    tab_to("Copy")
    assert clipboard(page) == (
        "docker run --rm --interactive --tty --shm-size=2g --gpus=all "
        f"--env=NVIDIA_VISIBLE_DEVICES=all {sample.PINNED}"
    )
    assert [clipboard(page)] == commands_in(tmp_path / "out/index.html", "any-host")
    tab_to("passed")
    expect(page.locator(".square[open]").get_by_text("torch.topk_rows")).to_be_visible()
    tab_to("Scan: native")
    expect(page.get_by_role("cell", name="libtorch_cuda.so").first).to_be_visible()
    tab_to("Back to the grid")
    assert sample.TORCH in page.evaluate("document.activeElement.ariaLabel")


def test_earlier_builds_other_cpus_and_own_tags(report):
    sample.add("torch", TORCH, days=-3)  # never the best, so it is left out
    sample.publish(sample.add("torch", TORCH, days=-2), tags=["vision-torch-sm90", "1.4.0-sm90"])
    sample.add("crash", TORCH, days=-1)
    on_arm = sample.add("torch", TORCH, platform="linux/arm64")
    page = report()
    assert page.locator("#grid .badge").all_inner_texts() == ["failed", "certified", "certified"]
    field(page, "gpu").fill("GH200")
    expect(page.locator("#best .command code")).to_contain_text(on_arm)
    field(page, "gpu").fill("H100")
    expect(page.locator("#best .command code")).to_contain_text(sample.PINNED)
    field(page, "text").fill("1.4.0")
    expect(page.locator("#grid .build")).to_have_count(1)
    expect(page.locator("#grid .tags")).to_have_text("1.4.0-sm90")


def test_waivers_checks_behind_and_what_deep_left_out(any_size, report):
    sample.add("waived", "waived")
    sample.add("deep-faults", "deep")
    page = report()
    page.get_by_label("vision-waived on sm_90: certified, waived, behind").click()
    expect(page.locator(".square[open]")).to_contain_text("leaves out package:old-arch")
    expect(page.locator(".square[open]")).to_contain_text("New or changed since its run: ")
    page.get_by_label("vision-deep on sm_90: failed").click()
    page.locator("#list").get_by_text("and left out 81").click()
    expect(page.locator("#list").get_by_text("cauchy")).to_be_visible()


def test_themes_and_a_narrow_screen(report):
    def brightness():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(colour[4:].partition(",")[0])

    for arch in (75, 80, 86, 89, 90):
        sample.add("crash" if arch == 90 else "torch", TORCH, arch=arch)
    page = report()
    assert brightness() > 200
    page.emulate_media(color_scheme="dark")
    assert brightness() < 50
    page.set_viewport_size({"width": 375, "height": 700})
    page.get_by_label("on sm_90: failed").scroll_into_view_if_needed()
    assert page.evaluate("document.querySelector('.scroll').scrollLeft") > 200
    expect(page.locator("#grid tbody th")).to_be_in_viewport(ratio=0.99)
    for summary in page.locator(".square > summary").all():
        summary.click()
    page.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_what_an_image_printed_stays_text(any_size, report, visit, tmp_path):
    sample.publish(sample.add("torch", TORCH), tags=[HOSTILE])
    certificate, _ = store_record("crash", name="other" + HOSTILE)
    certificate.findings.insert(0, Finding("crash", HOSTILE, HOSTILE))
    for attempt in certificate.record.attempts:
        attempt.output = f"\x1b[31m{HOSTILE}\x1b[0m token=hunter2"
    store(certificate)
    page = report()
    assert page.locator("#grid tbody th").first.text_content() == "other" + HOSTILE
    page.locator("#grid a").first.click()
    shared = visit(page.url + "&text=<img src=x>")
    expect(shared.locator(".square[open] .findings").first).to_contain_text(HOSTILE)
    assert shared.locator("#list pre").first.text_content() == f"{HOSTILE} token=****"
    assert page.locator("img").count() == shared.locator("img").count() == 0
    summary = (tmp_path / "out/summary.md").read_text()
    assert not any(mark in summary for mark in ("<img", "**b", "[a]", "@all", "\n# d", "`c"))
    assert {line.count("|") for line in summary.splitlines() if line.startswith("|")} == {3}


def test_a_long_grid_grows_on_request_and_the_filter_sees_all_of_it(report, visit, tmp_path):
    for number in range(103):
        sample.add("tvm", f"n{number:03}")
    page = report()
    expect(page.locator("#count")).to_contain_text("The first 100 of 103 images")
    expect(visit(page.url + "#open=vision-n102.sm_90").locator(".square[open] dl")).to_be_visible()
    page.get_by_role("button", name="Show more").click()
    expect(page.get_by_label("vision-n100 on")).to_be_focused()
    field(page, "text").fill("n102")
    api.report(out=tmp_path / "out")  # the open page must not take this one's evidence
    page.get_by_label("vision-n102 on").click()
    expect(page.locator(".square[open]")).to_contain_text("belongs to a later report")


def test_a_small_report_shows_its_evidence_without_scripts(chromium, tmp_path):
    sample.fill()
    page = chromium.new_page(java_script_enabled=False)
    page.goto(api.report(out=tmp_path / "out").page.as_uri())
    assert sample.PINNED in page.inner_text("main") and "Traceback" in page.inner_text("main")
    page.close()


def test_a_column_names_gpus_of_its_own_arch():
    with_products = {int(arch) for arch, row in bundled("archs").items() if row["gpus"]}
    assert set(WELL_KNOWN) == with_products
    for arch, names in WELL_KNOWN.items():
        assert set(map(parse_arch, names)) == {arch}
