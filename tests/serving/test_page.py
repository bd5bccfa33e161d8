"""The clinician's page in a real browser."""

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.serving.conftest import TOKEN
from tests.support import dicom, encoded, phantom, program

expect.set_options(timeout=60_000)

SCAN = {"name": "<b>scan</b>.dcm", "mimeType": "application/dicom", "buffer": dicom(phantom(1, "malignant"))}
BLANK = {"name": "blank.png", "mimeType": "image/png", "buffer": encoded(0 * phantom())}
LETTER = {"name": "letter.txt", "mimeType": "text/plain", "buffer": b"Dear colleague"}


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"))
        page, errors = browser.new_page(viewport={"width": 768, "height": 1024}, has_touch=True), []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
        assert errors == []


def test_several_files_on_a_tablet(page, server):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(server.url)
    expect(page.locator("#drop")).to_be_visible()
    page.set_input_files("#files", [SCAN, BLANK, LETTER])
    scan, blank, letter = (page.locator("article").nth(index) for index in range(3))
    expect(scan.locator(".overlay")).to_be_visible()
    expect(scan.locator(".file")).to_have_text(SCAN["name"])
    expect(scan.locator("tbody tr")).to_have_count(3)
    expect(blank.locator(".reason")).to_have_text("The image is blank.")
    expect(blank.locator(".probabilities")).to_be_hidden()
    expect(letter.locator(".reason")).to_contain_text("not a PNG")
    assert page.evaluate("document.documentElement.scrollWidth") <= 768
    assert all(url.startswith((server.url, "data:", "blob:")) and "scan" not in url[:200] for url in requests)

    page.evaluate("window.print = () => {}")
    scan.get_by_role("button", name="Print").tap()
    page.emulate_media(media="print")
    for part in (
        scan.locator(".id"),
        scan.locator(".version"),
        scan.locator(".overlay"),
        page.get_by_text("not a medical device"),
    ):
        expect(part).to_be_visible()
    expect(blank).to_be_hidden()


def test_by_keyboard_with_a_token(page, strict):
    page.on("filechooser", lambda _: None)  # The browser takes a moment to start passing them on.
    page.goto(strict.url)
    expect(page.locator("#token")).to_be_visible()
    page.keyboard.press("Tab")
    page.keyboard.type(f"{TOKEN}\n")
    expect(page.locator("#files")).to_be_focused()
    with page.expect_file_chooser() as chooser:
        page.keyboard.press("Space")
    chooser.value.set_files(SCAN)
    overlay = page.locator(".overlay")
    expect(overlay).to_have_attribute("alt", "Grad-CAM overlay for malignant")
    first = overlay.get_attribute("src")
    for key in ("Tab", "ArrowDown", "Tab", "ArrowDown", "Tab", "Home"):
        page.keyboard.press(key)
    expect(overlay).to_have_attribute("alt", "SHAP overlay for normal")
    expect(overlay).to_have_css("opacity", "0")
    assert overlay.get_attribute("src") != first


def test_dropping_a_file(page, server):
    page.goto(server.url)
    expect(page.locator("#drop")).to_be_visible()
    script = (
        "bytes => { const t = new DataTransfer(); t.items.add(new File([new Uint8Array(bytes)], 'IM0001')); return t; }"
    )
    page.dispatch_event("#drop", "drop", {"dataTransfer": page.evaluate_handle(script, list(SCAN["buffer"]))})
    expect(page.locator(".label")).to_contain_text("malignant")
