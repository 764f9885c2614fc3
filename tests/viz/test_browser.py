"""The report as a reader meets it, in Chromium."""

import io
import shutil

import numpy as np
import pytest
from PIL import Image

from capblocks.viz import write_report
from tests.viz.samples import BOTTOM_RIGHT, LAYOUTS, TOP_LEFT, explanation

playwright = pytest.importorskip("playwright.sync_api", reason="needs the dev extra's playwright")
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on PATH")


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(
            executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"]
        )


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report, and then checks that it raised no error and asked for nothing."""
    page, problems, path = browser.new_page(offline=True), [], tmp_path / "report.html"
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: problems.append(message.text))
    page.on(
        "request", lambda request: request.url.startswith("data:") or problems.append(request.url)
    )

    def show(*explanations, **options):
        write_report(explanations, path, progress=False, **options)
        page.goto(path.as_uri())
        return page

    yield show
    page.close()
    assert problems == [path.as_uri()]


def brightness(page, *points):
    """At fractions of the photo, which is wider than its frame and so has bands above and below."""
    shot = np.asarray(Image.open(io.BytesIO(page.locator("figure").screenshot())).convert("L"))
    rows, width = shot.shape
    return [int(shot[int(rows / 2 + (y - 0.5) * width * 2 / 3), int(x * width)]) for x, y in points]


def lit_corners(page):
    return [value > 150 for value in brightness(page, TOP_LEFT, BOTTOM_RIGHT)]


@pytest.mark.parametrize("boxes", LAYOUTS.values(), ids=LAYOUTS)
def test_pointing_at_a_word_lights_its_regions(show, boxes):
    page = show(explanation(boxes, attention={"regions": np.eye(len(boxes))[[0, -1]]}))
    page.get_by_role("button", name="first").hover()
    assert lit_corners(page) == [True, False]
    page.get_by_role("button", name="last").hover()
    assert lit_corners(page) == [False, True]
    page.locator("h1").hover()
    assert lit_corners(page) == [True, True]


def test_tabbing_to_a_word_shows_its_regions_pairs_balance_and_triplets(show):
    page = show(explanation(labels=["cat", "ball", "mat"]))
    page.get_by_role("searchbox").focus()
    page.keyboard.press("Tab")
    assert page.locator(".lit").inner_text() == "first"
    assert page.locator(".note").inner_text() == (
        "cat (100%) · cat → mat (10%) · balance: region 75%, relation 25%"
    )
    assert brightness(page, (0.45, 0.631))[0] > 200  # halfway along the link's curve
    page.keyboard.press("Tab")
    assert brightness(page, TOP_LEFT)[0] < 100 < brightness(page, (0.95, 0.9))[0]
    widths = "rows => rows.map(row => row.style.getPropertyValue('--weight'))"
    assert page.locator(".triplets li").evaluate_all(widths) == ["0%", "100%"]
    page.get_by_role("searchbox").focus()
    assert page.locator("canvas, .lit").count() == 0


def test_regions_without_boxes_are_bars_in_their_order(show):
    page = show(explanation(None))
    page.get_by_role("button", name="last").hover()
    assert [value > 150 for value in brightness(page, (0.15, 0.9), (0.85, 0.9))] == [False, True]
    assert page.locator(".note").inner_text().startswith("region 2 (100%)")


def test_markup_in_any_text_stays_text(show):
    text = """"'></title></script><script>window.ran=1</script><img src=x>&amp;"""
    texts = {"labels": [text] * 3, "triplets": [[text] * 3] * 2, "references": [text]}
    page = show(explanation(words=[text] * 2, id=text, **texts), title=text)
    page.locator("button").first.hover()
    assert page.evaluate("[window.ran, document.scripts.length, document.images.length]") == [
        None,
        1,
        1,
    ]
    assert page.title() == text
    assert page.locator("img").get_attribute("alt") == f"{text} {text}"
    for part in "h1", "h2", "button", ".note", ".triplets li", ".references li":
        assert page.locator(part).first.text_content().startswith(text)


def test_cards_can_be_ordered_by_score_and_filtered(show):
    references = {"unscored": [], "right": ["first last"], "wrong": ["a dog"]}
    page = show(*(explanation(id=name, references=texts) for name, texts in references.items()))
    names = page.locator("article:not([hidden]) h2")
    for order, expected in {
        "Lowest CIDEr-D first": ["wrong", "right", "unscored"],
        "Highest CIDEr-D first": ["right", "wrong", "unscored"],
        "As given": list(references),
    }.items():
        page.get_by_label("Order").select_option(label=order)
        assert names.all_text_contents() == expected
    page.get_by_role("searchbox").fill("WRO")
    assert (names.all_text_contents(), page.locator("output").inner_text()) == (["wrong"], "1 of 3")
