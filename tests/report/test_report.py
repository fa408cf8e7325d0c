import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from regqa.quality.loop_table import LoopTable
from regqa.quality.next_labels import suggest_labels
from tests.commands import regqa, rows_of
from tests.phantoms import make_head, save
from tests.tools import need

ODD_TARGET, ODD_ATLAS = '<b>&"', "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def shown(finished, tmp_path_factory):
    """The report in Chromium, with what the page asked for or complained of, and its folder."""
    chromium = need("chromium")
    study = shutil.copytree(finished, tmp_path_factory.mktemp("report") / "<i>study")
    save(study / f"images/{ODD_TARGET}.nii.gz", make_head(22, anatomy=5)[0][::-1].transpose(1, 0, 2))
    for kind in ("images", "labels"):
        (study / kind / "s0.nii.gz").rename(study / kind / f"{ODD_ATLAS}.nii.gz")
    (study / "dataset.json").write_text('{"labels": {"1": "</script><u>one"}}')
    regqa("run", study, "-o", study / "out")
    regqa("report", study, study / "out", "-o", study / "page.html")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        page, events = browser.new_page(offline=True), []
        page.on("request", lambda request: events.append(request.url))
        page.on("pageerror", lambda error: events.append(str(error)))
        page.goto((study / "page.html").as_uri())
        yield page, events, study


def test_the_page_needs_nothing_else_and_ids_stay_text(shown):
    page, events, study = shown
    assert [event for event in events if not event.startswith("data:")] == [page.url]
    assert page.locator("u, img[src=x], h1 i, h3 b").count() == 0
    assert ODD_ATLAS in page.locator("#heat thead th").all_inner_texts()
    assert "</script><u>one" in page.locator(".key").inner_text()
    assert (study / "page.html").read_bytes() == (study / "out/report.html").read_bytes()


def test_it_opens_with_the_worst_scan_and_its_contours(shown):
    page, _, study = shown
    assert page.locator("section").evaluate_all("all => all.map(section => section.id)") == [
        "check",
        "heat",
        "trust",
        "next",
        "all",
        "verdicts",
        "pairs",
    ]
    assert page.locator("article").first.inner_text().startswith(ODD_TARGET)
    (flag,) = {row["flag"] for row in rows_of(study / "out/segmentations/volumes.csv")} - {""}
    assert page.locator("#check article .flag").inner_text() == flag
    coloured = """image => {
        const canvas = new OffscreenCanvas(image.naturalWidth, image.naturalHeight).getContext("2d");
        canvas.drawImage(image, 0, 0);
        const bytes = canvas.getImageData(0, 0, image.naturalWidth, image.naturalHeight).data;
        return bytes.filter((red, at) => at % 4 == 0 && Math.abs(red - bytes[at + 2]) > 80).length;
    }"""
    assert all(image.evaluate(coloured) > 200 for image in page.locator("#check article img").all()[1:])
    assert [page.locator(f"{plot} circle").count() for plot in ("#fused", "#single")] == [10, 20]
    assert sorted(page.locator("#next tbody th").all_inner_texts()) == ["s5", "s6", "s7"]
    estimates = [
        f"{float(row['dice']):.3f}"
        for row in rows_of(study / "out/dice.csv")
        if (row["target"], row["label"]) == ("s6", "all")
    ]
    assert page.locator("#heat tr", has_text="s6").locator("td").all_inner_texts() == estimates


def test_tables_sort_both_ways(shown):
    page = shown[0]
    for descending in (False, True):
        page.get_by_role("button", name="Volume (mL)").click()
        volumes = [float(text) for text in page.locator("#all tbody td:nth-child(6)").all_inner_texts()]
        assert volumes == sorted(volumes, reverse=descending)
        assert len(set(volumes)) == 4


def test_one_scan_of_an_unserved_group_is_worth_labelling_before_a_lone_worse_one():
    groups = np.array([0, 0, 0, 0, 1, 1, 1, 1, 2])
    dice = np.where(groups[:, None] == groups, 0.95, 0.7)
    loops = np.array([(i, j, k) for i in range(3) for j in range(9) for k in range(9) if len({i, j, k}) == 3])
    i, j, k = loops.T
    table = LoopTable(
        list("abcdefghi"), np.array([1]), loops, (dice[i, j] * dice[j, k] * dice[k, i])[:, None], np.arange(3)
    )
    first, second = suggest_labels(table, {3: 0.95, 4: 0.7, 5: 0.7, 6: 0.7, 7: 0.7, 8: 0.6}, 2)
    assert (groups[first.scan], first.also_serves, second.scan) == (1, 3, 8)
