"""The page for each other kind of study, and for one that is too large to show whole."""

import shlex

import nibabel as nib
import numpy as np
from PIL import Image

from regqa.core.colours import colour_of
from regqa.pipeline import reporting
from tests.browser import choose, coloured, data_of, download, layer, listed, pixels, press, reviewing, settle
from tests.commands import refusal, regqa, rows_of
from tests.phantoms import SAMPLES, make_cohort, make_head, save, voxels_of


def test_a_prediction_is_never_mistaken_for_regqas_own(browser, study):
    truth = voxels_of(study / "truth/s5.nii.gz")
    save(study / "masks/s5.nii.gz", shifted := np.roll(truth, 3, axis=0))
    regqa("run", study, "-o", study / "out", "--predictions", study / "masks")
    with reviewing(browser, study / "out/report.html") as page:
        choose(page, "s5")
        assert page.inner_text("#caption").startswith("Coloured contours: the prediction.")
        assert str(study / "masks/s5.nii.gz") in page.inner_text("#commands")
        theirs, ours = (np.argwhere(layer(page, name)) for name in ("prediction", "labels"))
        assert len(theirs) == np.count_nonzero(shifted)
        assert np.allclose(theirs.mean(axis=0) - ours.mean(axis=0), [3, 0, 0], atol=0.5)
        page.click("#labels button[value='1']")
        press(page, "o")
        red, _, blue = np.moveaxis(pixels(page), 2, 0)
        assert np.argwhere(red > blue + 50)[:, 1].mean() > np.argwhere(blue > red + 50)[:, 1].mean() + 50
        press(page, "x", "g")
        assert not coloured(pixels(page), colour_of(0)).any()
        assert "Dotted white: regqa's segmentation" in page.inner_text("#caption")
        assert f"{np.sum(shifted == 1) * 1.5 * 1.25 * 2 / 1000:.3g} mL" in page.inner_text("#labels")

        choose(page, "s6")
        assert page.inner_text("#caption").startswith("Contours: regqa's segmentation.")
        assert "no prediction" in page.inner_text("#scan-reason")


def test_pictures_without_labels_are_one_plane_with_no_sides_as_they_were_saved(browser, tmp_path):
    (tmp_path / "images").mkdir()
    for number in range(4):
        picture = make_head(number, (56, 64))[0]
        Image.fromarray((picture / 4).astype(np.uint8)).save(tmp_path / f"images/s{number}.png")
    regqa("run", tmp_path, "-o", tmp_path / "out")
    with reviewing(browser, tmp_path / "out/report.html") as page:
        assert page.locator("figure:visible").count() == 1
        assert set(page.locator(".side").all_text_contents()) == {""}
        assert not page.is_visible("#legend")
        press(page, "e", "ArrowUp")
        grey = pixels(page).min(axis=2)
        row, column = np.argwhere(grey > 230).mean(axis=0) / grey.shape
        assert row < 0.45 < 0.52 < column  # where the bright structure is in the file
        name = page.inner_text("#scan-id")
        press(page, "r")
        regqa("accept", tmp_path, tmp_path / "out", "--ratings", download(page, tmp_path / "ratings.csv"))
    rows = rows_of(tmp_path / "out/errors.csv")
    assert [bool(row["review"]) for row in rows] == [name in (row["moving"], row["fixed"]) for row in rows]


def test_ct_against_a_template_is_radiological_and_in_hounsfield_units(browser, tmp_path):
    images = [SAMPLES / f"images/torso_0{number}.nii.gz" for number in range(3)]
    (tmp_path / "cohort.csv").write_text(f"id,image\na,{images[1]}\nb,{images[2]}\n")
    labels = SAMPLES / "labels/torso_00.nii.gz"
    regqa("run", tmp_path / "cohort.csv", "-o", tmp_path / "out", "--template", images[0], "--template-labels", labels)
    views = data_of(tmp_path / "out/report.html")["views"]
    assert views["a/template"]["layers"]["grey"]["data"] == views["b/template"]["layers"]["grey"]["data"]
    with reviewing(browser, tmp_path / "out/report.html") as page:
        choose(page, "a")
        assert sorted(listed(page)) == ["a", "b"]
        assert page.locator("#axial .side").all_text_contents()[:2] == ["R", "L"]
        assert page.inner_text("#caption").startswith("Grey: a, moved. Edges: template.")
        first = np.median(layer(page, "grey")[layer(page, "labels") == 3])
        assert abs(first - np.median(voxels_of(images[0])[voxels_of(labels) == 3])) < 8
        soft = pixels(page).mean()
        page.get_by_role("button", name="Lung", exact=True).click()
        assert pixels(page).mean() > 1.3 * soft

        warp, snap = page.locator("#commands code").first.text_content().split(" && ")
        regqa(*shlex.split(warp)[1:])
        assert nib.load(shlex.split(snap)[-1]).shape == nib.load(images[0]).shape
        press(page, "v")
        assert page.inner_text("#caption").startswith("Contours: the template's labels.")


def test_too_many_scans_leave_pictures_for_the_worst_and_a_sample_and_the_rest_on_request(
    browser, tmp_path, monkeypatch
):
    cohort, out = make_cohort(tmp_path, scans=24, atlases=3, shape=(56, 64)), tmp_path / "out"
    save(cohort / "images/s9.nii.gz", make_head(22, (56, 64), anatomy=5)[0][::-1])
    monkeypatch.setattr(reporting, "_PAGE_BYTES", 0)
    monkeypatch.setattr(reporting, "_LEAST_FOR_PICTURES", room := 25_000)
    regqa("run", cohort, "-o", out, "--partners", 0, "--jobs", 1)
    text, data = (out / "report.html").read_text("utf-8"), data_of(out / "report.html")
    assert 0.8 * room < sum(len(line) - 50 for line in text.splitlines() if 'id="block' in line) <= room
    ranked = [scan["id"] for scan in data["scans"] if not scan["isAtlas"]]
    pictured = [name for name in ranked if name in data["views"]]
    assert pictured[:3] == ranked[:3] == ["s9", *ranked[1:3]]
    assert 3 < len(pictured) < len(ranked)
    assert pictured != ranked[: len(pictured)]

    with reviewing(browser, out / "report.html") as page:
        choose(page, missing := next(name for name in ranked if name not in pictured))
        regqa(*shlex.split(page.inner_text("#no-picture code"))[1:], "--show", "s0/s1")
        page.reload()
        settle(page)
        assert (page.inner_text("#scan-id"), page.is_visible("#axial canvas")) == (missing, True)
    assert "s0/s1" in data_of(out / "report.html")["views"]
    assert "'s99'" in refusal("report", cohort, out, "--show", "s1,s99")[0]

    regqa("accept", cohort, out, *pictured)
    regqa("report", cohort, out)
    assert data_of(out / "report.html")["views"].keys().isdisjoint(pictured)
