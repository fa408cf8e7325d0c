"""What the page says and shows of a study with atlases."""

import ast
import shlex
import shutil
from collections import Counter

import numpy as np
import pytest

from regqa.core.colours import colour_of
from tests.browser import choose, coloured, layer, listed, pixels, press, reviewing, settle
from tests.commands import regqa, rows_of
from tests.phantoms import make_head, save, voxels_of

pytestmark = pytest.mark.xdist_group("report")
ODD_TARGET, ODD_ATLAS = "<b>&\"'$(id)", "<img src=x onerror=alert(1)>"
ONE, TWO = colour_of(0), colour_of(1)


@pytest.fixture(scope="module")
def odd(finished, tmp_path_factory):
    """With a scan of other anatomy, one stored in another axis order, and names that are markup."""
    study = shutil.copytree(finished, tmp_path_factory.mktemp("report") / "<i>study")
    save(study / f"images/{ODD_TARGET}.nii.gz", make_head(22, anatomy=5)[0][::-1].transpose(1, 0, 2))
    save(study / "images/s6.nii.gz", make_head(6)[0], orientation="SPR")
    for kind in ("images", "labels"):
        (study / kind / "s0.nii.gz").rename(study / kind / f"{ODD_ATLAS}.nii.gz")
    (study / "dataset.json").write_text('{"labels": {"1": "</script><u>one"}}')
    regqa("run", study, "-o", study / "out")
    return study


@pytest.fixture
def page(browser, odd):
    with reviewing(browser, odd / "out/report.html") as opened:
        yield opened


def test_it_opens_with_the_verdicts_of_the_table_and_the_worst_scan(page, odd):
    rows = rows_of(odd / "out/scans.csv")
    counts = Counter(row["verdict"] for row in rows)
    assert page.inner_text("#answer") == f"Of 9 scans: {counts['good']} good, 0 to check, 1 failed."
    assert "1 most registrations failed" in page.inner_text("#causes")
    assert list(zip(listed(page), page.locator("#scans .verdict").all_text_contents(), strict=True)) == [
        (row["id"], row["verdict"]) for row in rows
    ]
    assert (page.inner_text("#scan-id"), page.inner_text("#scan-reason")) == (ODD_TARGET, rows[0]["reason"])


def test_ids_and_names_stay_text_in_the_page_and_in_its_commands(page, odd):
    image, labels = (str(odd / kind / f"{ODD_TARGET}.nii.gz") for kind in ("images", "out/segmentations"))
    snap, slicer = map(shlex.split, page.locator("#commands code").all_text_contents())
    assert snap == ["itksnap", "-g", image, "-s", labels]
    assert [line.value.args[0].value for line in ast.parse(slicer[2]).body] == [image, labels]
    assert "</script><u>one" in page.inner_text("#labels")
    for tab in ("cohort", "atlases"):
        page.click(f"[data-tab={tab}]")
    assert ODD_ATLAS in page.locator("#heat thead th").all_inner_texts()
    assert page.locator("u, img, i, h2 b, th b, #scans b").count() == 0


def test_filters(page, odd):
    page.click("#answer .failed")
    assert listed(page) == [ODD_TARGET]
    page.click("#answer .good")
    page.fill("[name=text]", "S6")
    assert (listed(page), page.inner_text("#scan-id")) == (["s6"], "s6")
    page.fill("[name=text]", "nobody")
    assert not page.is_visible("#scan")
    page.click("#causes button >> nth=0")
    assert listed(page) == [ODD_TARGET]
    page.click("#answer .good")
    page.select_option("[name=label]", "2")
    rows = [row for row in rows_of(odd / "out/segmentations/volumes.csv") if row["label"] == "2" and not row["flag"]]
    assert listed(page) == [row["target"] for row in sorted(rows, key=lambda row: float(row["dice"]))]
    settle(page)
    assert coloured(pixels(page), TWO).any()
    assert page.locator("#labels input:checked").count() == 1


def test_the_viewer_holds_the_scan_and_its_very_labels_whatever_the_files_axis_order(page, odd):
    choose(page, "s6")
    (scan, truth), labels = make_head(6), layer(page, "labels")
    written = voxels_of(odd / "out/segmentations/s6.nii.gz").transpose(2, 1, 0)[:, ::-1]
    start = np.argwhere(written).min(axis=0) - np.argwhere(labels).min(axis=0)
    region = tuple(slice(first, first + size) for first, size in zip(start, labels.shape, strict=True))
    assert np.array_equal(labels, written[region])
    assert np.abs(layer(page, "grey") - scan[region]).mean() < 0.015 * scan.max()
    disputed = layer(page, "disagreement") > 0
    assert 0 < disputed.mean() < 0.1
    assert disputed[labels != truth[region]].mean() > 0.5


def test_sides_are_marked_where_the_anatomy_is(page):
    """Label 1 lies left of label 2, in front of it and higher."""

    def middle(plane, colour):
        return np.argwhere(coloured(pixels(page, plane), colour)).mean(axis=0)

    def places(plane):
        found = []
        for label, colour in ((1, ONE), (2, TWO)):
            page.click(f"#labels button[value='{label}']")
            found.append(middle(plane, colour))
        left, right, bottom, top = page.locator(f"#{plane} .side").all_text_contents()
        down, rightwards = found[0] > found[1]
        return (right if rightwards else left) + (bottom if down else top), left

    choose(page, "s6")
    assert [places(plane) for plane in ("axial", "coronal", "sagittal")] == [("LA", "L"), ("LS", "L"), ("AS", "A")]
    page.check("[name=radiological]")
    assert [places(plane) for plane in ("axial", "coronal", "sagittal")] == [("LA", "R"), ("LS", "R"), ("AS", "A")]


def test_scrolling_windows_and_contours(page):
    choose(page, "s5")
    page.click("#labels button[value='1']")
    first = pixels(page)
    assert coloured(first, ONE).sum() > 100
    press(page, "ArrowUp")
    assert not np.array_equal(pixels(page), first)
    page.hover("#axial canvas")
    page.mouse.wheel(0, 100)
    page.wait_for_function("at => viewer.cursor[2] == at", arg=int(page.evaluate("placeOfLabel(viewer.view, 1)[2]")))
    assert np.array_equal(pixels(page), first)

    page.uncheck("#labels li:has([value='1']) input")
    assert not coloured(pixels(page), ONE).any()
    page.click("#all-labels")
    press(page, "o")
    plain = pixels(page)
    assert not coloured(plain, ONE).any()
    page.fill("[name=level]", "0.3")
    assert pixels(page).mean() < 0.7 * plain.mean()
    page.get_by_role("button", name="Reset").click()
    press(page, "d")
    assert (np.ptp(pixels(page), axis=2) > 30).sum() > 100 + (np.ptp(plain, axis=2) > 30).sum()


def test_a_registration_flickers_and_shows_its_edges_and_error(page):
    choose(page, "s5")
    press(page, "v")
    assert page.get_attribute("#stage", "data-view").endswith("/s5")
    assert np.corrcoef(layer(page, "grey").ravel(), layer(page, "moving").ravel())[0, 1] > 0.95
    assert coloured(pixels(page), "#2cf58a").sum() > 200
    press(page, "e")
    fixed = pixels(page)
    press(page, "s")
    assert 0 < np.abs(pixels(page) - fixed).mean() < 15
    press(page, "s", "f")
    for words in (", moved", "Grey: s5.", ", moved"):
        page.locator("#caption b", has_text=words).wait_for()
    sound = layer(page, "error").mean()
    choose(page, ODD_TARGET)
    assert layer(page, "error").mean() > 3 * sound


def test_the_cohort_and_the_atlases(page, odd):
    page.click("[data-tab=atlases]")
    assert [page.locator(f"{plot} circle").count() for plot in ("#fused", "#single")] == [10, 20]
    assert sorted(page.locator("#label-next tbody th").all_inner_texts()) == ["s5", "s6", "s7"]
    estimates = [
        f"{float(row['dice']):.3f}"
        for row in rows_of(odd / "out/dice.csv")
        if (row["target"], row["label"]) == ("s6", "all")
    ]
    assert page.locator("#heat tr", has_text="s6").locator("td").all_inner_texts() == estimates
    for descending in (False, True):
        page.locator("#heat").get_by_role("button", name="s1").click()
        column = [float(text) for text in page.locator("#heat tbody td:nth-child(3)").all_inner_texts()]
        assert column == sorted(column, reverse=descending)

    page.click("[data-tab=cohort]")
    worst = rows_of(odd / "out/errors.csv")[0]
    assert page.locator("#volumes tbody tr").count() == 2
    page.hover("#pairs", position={"x": 150 + 22 * 2.5, "y": 150 + 22 * 0.5})
    assert page.inner_text("#pair-pointed").startswith(f"s1 onto {ODD_TARGET}: ")
    page.click("#doubted-pairs button >> nth=0")
    settle(page)
    assert page.get_attribute("#stage", "data-view") == f"{worst['moving']}/{worst['fixed']}"
    assert page.is_visible("#axial canvas")


def test_a_narrow_window_needs_no_sideways_scrolling(browser, odd):
    with reviewing(browser, odd / "out/report.html", width=380) as page:
        assert pixels(page).shape[1] > 300
        for tab in ("review", "cohort", "atlases"):
            page.click(f"[data-tab={tab}]")
            assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_a_page_elsewhere_is_the_same_page(odd):
    regqa("report", odd, odd / "out", "-o", odd / "page.html")
    assert (odd / "page.html").read_bytes() == (odd / "out/report.html").read_bytes()
