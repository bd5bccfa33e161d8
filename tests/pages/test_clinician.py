"""The clinician's page in a real browser."""

import re

import pytest
from playwright.sync_api import expect

from tests.exams.support import loop, scan, ultrasound
from tests.pages.checks import overflows_a4, serious_violations
from tests.server import TOKEN
from tests.support import encoded, write_files

EXAMS = re.compile(":exam")


def upload(name, content):
    return {"name": name, "mimeType": "application/octet-stream", "buffer": content}


CANCER = upload("<b>scan</b>.dcm", ultrasound(scan(1, "malignant")))
NORMAL = upload("normal.png", encoded(scan(0, "normal")))
BLANK, LETTER = upload("blank.dcm", ultrasound(0 * scan())), upload("letter.pdf", b"%PDF Dear colleague")


@pytest.fixture
def opened(page, server):
    page.goto(server.url)
    expect(page.locator("#drop")).to_be_visible()
    return page


def card(page, file):
    return page.locator("article", has_text=file["name"])


def test_a_batch_is_sorted_by_concern_and_says_what_each_result_means(opened, server):
    requests = []
    opened.on("request", lambda request: requests.append(request.url))
    opened.set_input_files("#files", [NORMAL, BLANK, LETTER, CANCER])
    expect(opened.locator(".headline")).to_have_text(
        ["Suspicious for cancer", "Not assessed", "Not assessed", "Cancer is unlikely: no lesion seen"]
    )
    expect(card(opened, CANCER).locator(".size")).to_contain_text(re.compile(r"\d × [\d.]+ mm"))
    expect(card(opened, CANCER).locator("polygon").last).to_be_visible()
    expect(card(opened, NORMAL).locator(".caution")).to_contain_text(re.compile(r"can be wrong.* Of \d+ images of"))
    expect(card(opened, BLANK)).to_contain_text("This does not mean normal")
    expect(card(opened, BLANK).locator(".image")).to_be_visible()
    expect(card(opened, LETTER)).to_contain_text("not a PNG")
    assert not re.search(r"\bok\b", opened.inner_text("body"), re.IGNORECASE)
    assert opened.evaluate("document.documentElement.scrollWidth") <= 768
    assert all(url.startswith((server.url, "data:", "blob:")) and "scan" not in url[:200] for url in requests)
    assert serious_violations(opened) == []


def test_a_diagnosis_is_recorded_on_a_result_or_by_its_id(opened):
    opened.set_input_files("#files", [CANCER])
    result, earlier = card(opened, CANCER), opened.locator("#earlier")
    result.get_by_label("Final diagnosis").select_option("benign")
    result.get_by_role("button", name="Record").tap()
    expect(result.locator(".diagnosis")).to_contain_text("Recorded: benign")
    earlier.locator("summary").tap()
    earlier.get_by_label("Final diagnosis").select_option("malignant")
    for identifier, reply in (("small-1", "Not recorded. No result"), (result.locator(".id").inner_text(), "Recorded")):
        earlier.get_by_label("Result id").fill(identifier)
        earlier.get_by_role("button", name="Record").tap()
        expect(earlier.get_by_role("status")).to_contain_text(reply)
    assert serious_violations(opened) == []


def test_a_sheet_prints_whole_with_only_the_captions_of_what_it_shows(opened):
    opened.set_input_files("#files", [CANCER, NORMAL])
    result = card(opened, CANCER)
    result.get_by_label("Heat map").select_option("malignant")
    expect(result.locator(".overlay")).to_have_attribute("alt", "Grad-CAM heat map for malignant")
    expect(result.locator("figcaption")).to_contain_text("Heat map for malignant")
    result.locator(".target").select_option("")
    result.get_by_label("Outline").uncheck()
    opened.evaluate("window.print = () => {}")
    result.get_by_role("button", name="Print").tap()
    expect(result).to_have_class("printing")
    assert not overflows_a4(opened)
    expect(card(opened, NORMAL)).to_be_hidden()
    expect(result.locator("figcaption")).to_have_text("")
    expect(result.locator(".time")).to_contain_text("GMT+9")
    for part in (".image", ".id", ".version", ".caution"):
        expect(result.locator(part)).to_be_visible()
    assert result.locator(".id").bounding_box()["height"] < 30
    assert len(re.findall(rb"/Type /Page\b", opened.pdf(prefer_css_page_size=True))) == 1


def test_a_dropped_folder_is_an_exam_whose_loop_can_be_stepped_through_and_enlarged(opened, tmp_path):
    frames = loop((scan(0, "normal"), 45), (scan(1, "malignant"), 30))
    files = {"a/loop": ultrasound(frames, side="R"), "still": ultrasound(scan(2, "normal")), "note.txt": "Seen."}
    drag = {"items": [], "files": [str(write_files(tmp_path / "Visit 3", files))], "dragOperationsMask": 1}
    devtools = opened.context.new_cdp_session(opened)
    for kind in ("dragEnter", "dragOver", "drop"):
        devtools.send("Input.dispatchDragEvent", {"type": kind, "x": 300, "y": 120, "data": drag})
    expect(opened.locator(".breasts li")).to_have_text([re.compile("Right.*Suspicious"), re.compile("Left.*unlikely")])
    expect(opened.locator(".left-out")).to_contain_text("note.txt")
    viewer = opened.locator(".pictures figure")
    expect(viewer.locator("figcaption")).to_contain_text("53 and 68 decided the result")
    viewer.get_by_label("Frame").press("Home")
    expect(viewer.locator("figcaption")).to_contain_text("Frame 8 of 75")
    expect(viewer.locator(".outlines")).to_be_hidden()
    width = viewer.locator(".image").bounding_box()["width"]
    viewer.get_by_role("button", name="Zoom in").tap()
    assert viewer.locator(".image").bounding_box()["width"] == pytest.approx(1.5 * width, rel=0.05)
    assert serious_violations(opened) == []


def test_a_hung_request_blocks_no_other_and_can_be_cancelled(opened):
    opened.route(EXAMS, lambda route: None, times=1)
    opened.set_input_files("#files", NORMAL)
    expect(card(opened, NORMAL).locator(".image")).to_be_visible()
    opened.set_input_files("#files", CANCER)
    expect(card(opened, CANCER)).to_contain_text("Suspicious")
    with opened.expect_event("requestfailed"):
        card(opened, NORMAL).get_by_role("button", name="Cancel").tap()
    expect(opened.locator("article")).to_have_count(1)


@pytest.mark.parametrize(
    "fail",
    [
        lambda route: route.abort(),
        lambda route: route.fulfill(status=502, body='{"error": "upstream {broke}"}'),
        lambda route: route.fulfill(body="<html>"),
        lambda route: route.fulfill(json={"exams": None}),
    ],
    ids=["unreachable", "gateway", "not json", "wrong json"],
)
def test_an_outage_is_no_finding_and_can_be_retried(opened, fail):
    opened.route(EXAMS, fail, times=1)
    opened.set_input_files("#files", NORMAL)
    expect(opened.locator(".headline")).to_have_text("No result: the service failed")
    expect(opened.locator(".image")).to_be_visible()
    assert not re.search(r"[{<]|Error|undefined|null", opened.inner_text("article"))
    opened.get_by_role("button", name="Try again").tap()
    expect(opened.locator(".headline")).to_contain_text("no lesion seen")


def test_a_file_that_has_moved_is_not_taken_for_an_outage(opened, tmp_path):
    path = write_files(tmp_path, {"scan.png": NORMAL["buffer"]}) / "scan.png"
    opened.route(EXAMS, lambda route: route.abort(), times=1)
    opened.set_input_files("#files", path)
    expect(opened.get_by_role("button", name="Try again")).to_be_visible()
    path.unlink()
    opened.get_by_role("button", name="Try again").tap()
    expect(opened.locator("article")).to_contain_text(re.compile("Not assessed.*moved, changed or deleted", re.DOTALL))


def test_the_header_follows_a_new_model(page, server):
    page.route("**/model", lambda route: route.fulfill(json=route.fetch().json() | {"model_version": "old@1"}), times=1)
    page.goto(server.url)
    expect(page.locator("#name")).to_have_text("old@1")
    page.set_input_files("#files", NORMAL)
    expect(page.locator("#name")).to_contain_text("small@")


def test_signing_in_by_keyboard_and_again_after_the_token_changes(page, strict):
    page.on("filechooser", lambda _: None)  # The browser takes a moment to start passing them on.
    page.goto(strict.url)
    expect(page.locator("#token")).to_be_visible()
    assert serious_violations(page) == []
    page.keyboard.press("Tab")
    page.keyboard.type("пароль\n")
    expect(page.locator("#problem")).to_contain_text("only Latin letters")
    page.locator("#token").clear()
    page.keyboard.type(f"{TOKEN}\n")
    expect(page.locator("#files")).to_be_focused()
    with page.expect_file_chooser() as chooser:
        page.keyboard.press("Space")
    chooser.value.set_files(CANCER)
    expect(page.locator(".headline")).to_have_text("Suspicious for cancer")

    page.route(EXAMS, lambda route: route.fulfill(status=401), times=1)
    page.set_input_files("#files", NORMAL)
    expect(page.locator("#problem")).to_contain_text("has changed")
    page.locator("#token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page.locator(".headline")).to_have_text(["Suspicious for cancer", "Cancer is unlikely: no lesion seen"])
    with page.expect_event("dialog") as asked:
        page.close(run_before_unload=True)
    assert asked.value.type == "beforeunload"
    with page.expect_event("close"):  # Chromium can crash if it is closed under an open dialog.
        asked.value.accept()
