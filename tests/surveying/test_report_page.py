"""report.html in Chromium, on a desktop and on a phone."""

import base64
import re
import shutil

import cv2
import numpy as np
import pytest
from deliverables import COVER, MARKUP, NAMES, scenes, survey_estate, true_places
from plantings import PIXEL_M, STAND, as_layer, places_of
from playwright.sync_api import expect, sync_playwright

import geocount
from geocount.surveying.output.web import map_data

DESKTOP = {"viewport": {"width": 1200, "height": 700}}
PHONE = {"viewport": {"width": 390, "height": 700}, "is_mobile": True, "has_touch": True}
# Generous, as a busy machine can take seconds to open a page.
expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def estate(tmp_path_factory):
    """With limits so low that it is treated as one of 1,000 ha and over 160,000 trees is."""
    folder = tmp_path_factory.mktemp("page")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(map_data, "_OVERVIEW_BYTES", 50_000)
        patch.setattr(map_data, "_DETAILED_TREES", 100)
        return folder / "out", survey_estate(folder)


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """With no imagery, on the grid of hectares."""
    folder = tmp_path_factory.mktemp("bare")
    return folder, geocount.survey(as_layer(STAND.trees), folder)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])


@pytest.fixture
def visit(browser):
    """Opens a survey's report, which must raise no error and ask for no other file."""
    contexts, faults = [], []

    def open_report(survey, device=DESKTOP):
        contexts.append(browser.new_context(offline=True, **device))
        page, address = contexts[-1].new_page(), (survey[0] / "report.html").as_uri()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on(
            "request", lambda request: request.url.startswith((address, "data:", "blob:")) or faults.append(request)
        )
        page.goto(address)
        page.wait_for_selector("#map[data-view]")
        return Map(page, survey[1])

    yield open_report
    for context in contexts:
        context.close()
    assert not faults


class Map:
    def __init__(self, page, result):
        self.page, self.canvas, self.tip = page, page.locator("#map"), page.locator("#tip")
        # The first view is centred on the trees.
        trees = true_places(result.trees)
        low, high = np.percentile([trees.real, trees.imag], (0.05, 99.95), axis=1)
        self._origin = complex(*(low + high) / 2) - self.middle()

    def view(self):
        self.page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
        return np.array(self.canvas.get_attribute("data-view").split(","), float)

    def middle(self):
        left, top, right, bottom = self.view()
        return complex(left + right, -top - bottom) / 2

    def centre(self):
        return self._origin + self.middle()

    def pixel_m(self):
        left, _, right, _ = self.view()
        return (right - left) / self.canvas.bounding_box()["width"]

    def on_screen(self, place):
        self.canvas.scroll_into_view_if_needed()
        offset, frame = (place - self.centre()) / self.pixel_m(), self.canvas.bounding_box()
        return frame["x"] + frame["width"] / 2 + offset.real, frame["y"] + frame["height"] / 2 - offset.imag

    def picture(self):
        self.view()
        return decoded(self.canvas.evaluate("(canvas) => canvas.toDataURL()"))

    def touch(self, *steps):
        """Each step is where the fingers are."""
        session = self.page.context.new_cdp_session(self.page)
        for kind, fingers in zip(["Start", *["Move"] * (len(steps) - 1), "End"], [*steps, []], strict=True):
            points = [{"x": x, "y": y, "id": finger} for finger, (x, y) in enumerate(fingers)]
            session.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})

    def scrolls_from(self, start):
        self.page.wait_for_function("(start) => scrollY > start + 50", arg=start)


def decoded(data_url):
    return cv2.imdecode(np.frombuffer(base64.b64decode(data_url.split(",")[1]), np.uint8), cv2.IMREAD_COLOR_RGB)


def details(name, feature):
    return "\n".join([name, *(f"{key.title()}: {feature[key]}" for key in ("id", "block", "row", "position"))])


@pytest.mark.parametrize("device", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_the_first_screen_says_how_far_to_trust_the_count(visit, estate, device):
    page = visit(estate, device).page
    expect(page.locator("#trust")).to_be_in_viewport(ratio=1)
    expect(page.locator("#trust")).to_contain_text(
        re.compile("accuracy of this count is unknown.*no verdict.*No audit")
    )
    assert page.evaluate("document.documentElement.scrollWidth") == device["viewport"]["width"]
    assert page.title() == f"{COVER['title']}: tree survey"
    assert page.locator("tbody th").all_text_contents() == NAMES


def test_the_legend_gives_the_headline_numbers(visit, estate):
    page, summary = visit(estate).page, estate[1].summary
    headline = {lines[0]: lines[1] for lines in map(str.splitlines, page.locator(".figures div").all_inner_texts())}
    legend = dict(re.findall(r"(\w[\w ]*) \(([\d,]+)\)", "|".join(page.locator("#legend label").all_inner_texts())))
    for name, label, count in (
        ("Trees counted", "Trees", summary["count"]),
        ("Gaps to replant", "Gaps", summary["gaps"]),
        ("Trees lost", "Trees lost", summary["change"]["lost"]),
    ):
        assert headline[name] == legend[label] == str(count)
    assert headline["Weak trees"] == legend.get("weak", "0")


def test_sorting_by_stocking_shows_the_worst_real_block(visit, estate):
    page, blocks = visit(estate, PHONE).page, estate[1].blocks.sort_values("stocking_pct", kind="stable")
    assert blocks["block"].iloc[0] == "Sliver"
    scroller = page.locator("#scroller")
    scroller.scroll_into_view_if_needed()
    scroller.evaluate("(box) => { box.style.maxHeight = '130px'; box.scrollTop = 999; }")
    assert scroller.evaluate("(box) => box.scrollTop") > 0
    page.get_by_role("button", name="Stocking").press("Enter")
    names = page.locator("tbody th")
    assert [name.strip() for name in names.all_text_contents()] == [*blocks["block"][1:], "Sliver"]
    assert scroller.evaluate("(box) => box.scrollTop") == 0
    assert all(name.bounding_box()["height"] < 35 for name in names.all())


def test_a_block_of_the_table_is_outlined_on_the_map(visit, bare):
    map_, block = visit(bare), bare[1].blocks.iloc[[5]]
    map_.page.get_by_label(re.compile("Trees")).uncheck()
    map_.page.get_by_label(re.compile("Gaps")).uncheck()
    picture = map_.picture()
    assert (picture == 255).all(axis=2).mean() > 0.9
    assert ((picture[..., 0] < 100) & (picture[..., 1] > 120)).sum() > 1000  # green lines on the white
    map_.page.get_by_role("button", name=block["block"].item(), exact=True).click()
    expect(map_.canvas).to_be_in_viewport(ratio=0.99)
    assert abs(map_.centre() - true_places(block.centroid)[0]) < 1


def test_a_gap_has_sharp_imagery_and_the_zoom_ends(visit, estate):
    map_ = visit(estate)
    map_.page.get_by_role("button", name="Next gap").click()
    for checkbox in map_.page.locator("#legend label:first-child:not(:has-text('Imagery')) input").all():
        checkbox.uncheck()
    for _ in range(12):
        map_.canvas.press("+")
    pixel_m, centre, picture = map_.pixel_m(), map_.centre(), map_.picture()
    assert PIXEL_M / 6 < pixel_m < PIXEL_M / 4

    to_grid = np.mean(places_of(estate[1].gaps) / true_places(estate[1].gaps))

    def fine_detail_shown(offset_m):
        """How well the map's finest detail matches the raster's, over 12 m."""
        middle_px = ((centre + offset_m) * to_grid).conjugate() / PIXEL_M
        source = cv2.getRectSubPix(scenes()[1].pixels[..., 1], (48, 48), (middle_px.real - 0.5, middle_px.imag - 0.5))
        x, y, half = picture.shape[1] // 2 + round(offset_m / pixel_m), picture.shape[0] // 2, round(6 / pixel_m)
        shown = cv2.resize(picture[y - half : y + half, x - half : x + half, 1], (48, 48), interpolation=cv2.INTER_AREA)
        shown, source = (each - cv2.GaussianBlur(each.astype(float), (0, 0), 1) for each in (shown, source))
        return (shown * source).sum() / (source * source).sum()

    gaps = true_places(estate[1].gaps)
    away_m = max((-21, 21), key=lambda offset_m: np.abs(gaps - centre - offset_m).min())
    assert fine_detail_shown(0) > 0.5 > fine_detail_shown(away_m)
    for _ in range(20):
        map_.canvas.press("-")
    assert map_.pixel_m() < 1


def test_a_tap_that_wobbles_describes_a_tree(visit, bare):
    map_, trees = visit(bare, PHONE), bare[1].trees
    map_.page.get_by_label("Zoom in").tap()
    map_.page.get_by_label(re.compile("Gaps")).uncheck()
    for index in np.argsort(np.abs(true_places(trees) - map_.centre()))[[0, 9]]:
        x, y = map_.on_screen(true_places(trees)[index])
        map_.touch([(x, y)], [(x + 1, y)])
        expect(map_.tip).to_have_text(details("Tree", trees.iloc[index]))
    map_.touch(*([(x + step, y)] for step in range(0, 100, 20)))
    expect(map_.tip).to_be_hidden()


def test_one_finger_scrolls_past_the_map_and_two_zoom_it(visit, bare):
    map_ = visit(bare, PHONE)
    x, y = map_.on_screen(map_.centre())
    before, start = map_.pixel_m(), map_.page.evaluate("scrollY")
    map_.touch(*([(x, y - apart), (x, y + apart)] for apart in range(40, 81, 10)))
    assert (map_.pixel_m(), map_.page.evaluate("scrollY")) == (pytest.approx(before / 2, rel=0.15), start)
    map_.touch(*([(x, y - step)] for step in range(0, 200, 25)))
    map_.scrolls_from(start)


def test_the_wheel_scrolls_past_the_map_unless_ctrl_is_held(visit, bare):
    map_ = visit(bare)
    map_.page.mouse.move(*map_.on_screen(map_.centre()))
    before, start = map_.pixel_m(), map_.page.evaluate("scrollY")
    map_.page.mouse.wheel(0, 100)
    map_.scrolls_from(start)
    assert map_.pixel_m() == before
    map_.page.keyboard.down("Control")
    map_.page.mouse.wheel(0, -100)
    assert map_.pixel_m() < 0.8 * before


def test_the_keyboard_reaches_the_map_and_its_gaps(visit, bare):
    map_, gaps = visit(bare), bare[1].gaps
    keyboard = map_.page.keyboard
    keyboard.press("Tab")
    expect(map_.canvas).to_be_focused()
    for key, index in (("n", 0), ("n", 1), ("p", 0), ("p", -1)):
        keyboard.press(key)
        expect(map_.tip).to_have_text(details("Gap", gaps.iloc[index]))
    assert abs(map_.centre() - true_places(gaps)[-1]) < 0.5
    keyboard.press("ArrowLeft")
    expect(map_.tip).to_be_hidden()
    assert map_.centre() == pytest.approx(true_places(gaps)[-1] - 80 * map_.pixel_m(), abs=0.5)
    keyboard.press("ArrowRight")
    keyboard.press("Enter")
    expect(map_.tip).to_have_text(details("Gap", gaps.iloc[-1]))


def test_a_lost_tree_and_a_gap_have_their_details_among_very_many_trees(visit, estate):
    map_, result = visit(estate), estate[1]
    gap = result.gaps[result.gaps["block"] == MARKUP].iloc[[0]]
    lost = result.changes.iloc[np.abs(true_places(result.changes) - true_places(gap)).argmin()]
    assert (lost["status"], lost["id"] > 5000) == ("lost", True)
    place, gap = true_places(gap)[0], gap.iloc[0]
    map_.page.mouse.click(*map_.on_screen(place))
    expect(map_.tip).to_contain_text("Lost tree")
    expect(map_.tip).to_contain_text(details("", {**gap, "id": lost["id"]}))
    map_.page.get_by_label(re.compile("Trees lost")).uncheck()
    map_.page.mouse.click(*map_.on_screen(place))
    expect(map_.tip).to_contain_text(details("", gap))


def test_the_printed_map_fills_the_width_of_the_page(visit, estate):
    map_ = visit(estate)
    page, before = map_.page, map_.view()
    map_.canvas.evaluate("(canvas) => addEventListener('beforeprint', () => (window.printed = canvas.toDataURL()))")
    page.pdf(format="A4")
    printed = decoded(page.evaluate("printed"))
    assert printed.shape[1] > 2000
    assert (printed.min(axis=2) < 230).mean() > 0.7  # the site fills the map
    assert map_.view() == pytest.approx(before)

    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 688, "height": 1017})  # A4, within its margins
    frame = map_.canvas.bounding_box()
    assert (frame["width"], frame["height"]) == pytest.approx((688, len(printed) / 3), abs=2)
