"""A whole review, from the page to the study and back."""

import csv
import shlex
import shutil

from tests.browser import choose, download, listed, press, reviewing, settle, visit
from tests.commands import refusal, regqa, rows_of
from tests.phantoms import save, voxels_of

FORMULA, COMMENT = "=1+1", '=HYPERLINK("x"), <b>leaks</b>; größer'


def reviews(study):
    return {row["id"].lstrip("'"): row["review"] for row in rows_of(study / "out/scans.csv") if row["review"]}


def test_rate_reload_download_accept_and_run_again(browser, study):
    out = study / "out"
    (study / "images/s7.nii.gz").rename(study / f"images/{FORMULA}.nii.gz")
    regqa("run", study, "-o", out)
    with reviewing(browser, out / "report.html") as page:
        page.select_option("[name=order]", "id")
        assert listed(page)[0] == FORMULA
        press(page, "ArrowUp", "c")
        page.keyboard.type(COMMENT)
        press(page, "Enter", "r")
        assert page.inner_text("#scan-id") == "s0"
        choose(page, "s5")
        press(page, "a")
        page.click("[data-decision=rejected]")
        page.click("[data-decision=accepted]")

        page.reload()
        settle(page)
        assert page.inner_text("#progress") == "3 of 8 decided; changes only in this browser: 3"
        page.select_option("[name=review]", "rejected")
        assert (listed(page), page.input_value("#comment")) == ([FORMULA], COMMENT)
        ratings = download(page, study / "ratings.csv")
        cells = [row[:3] for row in csv.reader(ratings.read_text("utf-8-sig").splitlines())]
        assert [f"'{FORMULA}", "rejected", f"'{COMMENT}"] in cells

        _, *arguments = shlex.split(page.inner_text("#next-step code"))
        regqa(*arguments[:-1], ratings)
        assert reviews(study) == {FORMULA: "rejected", "s5": "accepted", "s6": "accepted"}
        accepted = (out / "segmentations/s5.nii.gz").read_bytes()
        save(out / "segmentations/s6.nii.gz", voxels_of(study / "truth/s6.nii.gz"))
        (study / "labels/s4.nii.gz").unlink()
        page.select_option("[name=review]", "")
        choose(page, "s1")
        press(page, "r")  # after the download, so that only the browser has it
        regqa("run", study, "-o", out)
        assert (out / "segmentations/s5.nii.gz").read_bytes() == accepted
        stale = {FORMULA: "rejected, out of date", "s6": "accepted, out of date"}
        assert reviews(study) == stale | {"s5": "accepted"}

        page.reload()
        settle(page)
        assert page.inner_text("#progress") == "2 of 8 decided; changes only in this browser: 1"
        page.select_option("[name=review]", "stale")
        assert sorted(listed(page)) == sorted(stale)
        choose(page, "s6")
        assert page.inner_text("#scan-review").startswith("accepted, out of date")
        assert "the edited segmentation" in page.inner_text("#caption")
        press(page, "a")
        regqa("accept", study, out, "--ratings", download(page, ratings))
    assert reviews(study) == {FORMULA: "rejected, out of date", "s1": "rejected", "s5": "accepted", "s6": "accepted"}

    regqa("run", study, "-o", out)
    with reviewing(browser, out / "report.html") as page:  # a colleague's browser
        choose(page, FORMULA)
        assert (page.inner_text("#progress"), page.input_value("#comment")) == ("3 of 8 decided", COMMENT)


def test_studies_of_the_same_scans_keep_their_decisions_apart(browser, study):
    first, second = study / "out", shutil.copytree(study / "out", study / "other")
    regqa("report", study, first)
    regqa("run", study, "-o", second, "--atlases", "s0,s1,s2")
    with reviewing(browser, first / "report.html") as page:
        press(page, "a", "a", "r")
        ratings = download(page, study / "ratings.csv")
        visit(page, second / "report.html")
        assert page.inner_text("#progress") == "0 of 8 decided"
        visit(page, shutil.copy(first / "report.html", study / "copied.html"))
        assert page.inner_text("#progress").startswith("3 of 8")
    assert "another study" in refusal("accept", study, second, "--ratings", ratings)[0]
    regqa("accept", study, first.rename(study / "moved"), "--ratings", ratings)
    assert len(rows_of(study / "moved/review/decisions.csv")) == 3


def test_a_later_decision_from_the_shell_wins_in_the_page(browser, slices):
    out = slices / "out"
    regqa("run", slices, "-o", out)
    with reviewing(browser, out / "report.html") as page:
        name = page.inner_text("#scan-id")
        press(page, "a")
        ratings = download(page, slices / "ratings.csv")
        regqa("accept", slices, out, name, "--reject")
        assert "later decisions" in regqa("accept", slices, out, "--ratings", ratings)
        regqa("run", slices, "-o", out)
        page.reload()
        choose(page, name)
        assert page.inner_text("#scan-review") == "rejected"
        press(page, "u")
        regqa("accept", slices, out, "--ratings", download(page, ratings))
    assert reviews(slices) == {}


def test_a_comment_on_an_old_page_undoes_nothing_and_no_stray_key_decides(browser, slices):
    out = slices / "out"
    regqa("run", slices, "-o", out)
    with reviewing(browser, out / "report.html") as page:
        regqa("accept", slices, out, "s3", "--as-atlas")
        choose(page, "s3")
        page.fill("#comment", "neat")
        regqa("accept", slices, out, "--ratings", download(page, slices / "ratings.csv"))
        (kept,) = rows_of(out / "review/decisions.csv")
        assert (kept["decision"], kept["comment"], bool(kept["atlas"])) == ("accepted", "neat", True)

        page.dblclick("[data-decision=accepted]")
        press(page, "Space", "Enter")
        page.keyboard.down("r")
        settle(page)
        page.keyboard.down("r")  # the key repeats
        page.keyboard.up("r")
        page.focus("[name=order]")
        press(page, "a")
        assert page.inner_text("#progress").startswith("2 of 6")


def test_another_study_in_the_same_place_starts_with_no_decisions(browser, slices):
    regqa("run", slices, "-o", slices / "out")
    with reviewing(browser, slices / "out/report.html") as page:
        press(page, "r")
        shutil.rmtree(slices / "out")
        regqa("run", slices, "-o", slices / "out", "--atlases", "s0,s1")
        page.reload()
        assert page.inner_text("#progress") == "0 of 6 decided"
