"""The size of finished reports, and the seconds that Chromium takes to open them, change scan and scroll."""

import shutil
import statistics
import time
from pathlib import Path

import click
from playwright.sync_api import Browser, sync_playwright

from measuring import print_table

_OPENINGS, _SCANS, _SLICES = 3, 10, 20
_DRAWN = "#stage:not([data-view=''])"
_PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


def measure(browser: Browser, report: Path) -> list[float]:
    with browser.new_context(offline=True, viewport={"width": 1600, "height": 900}) as context:
        page = context.new_page()

        def seconds(key: str) -> float:
            started = time.perf_counter()
            page.keyboard.press(key) if key else page.goto(report.resolve().as_uri())
            page.wait_for_function(f'document.querySelector("{_DRAWN}")')
            page.evaluate(_PAINTED)
            return time.perf_counter() - started

        times = [seconds("")]
        if page.is_visible("[name=pictured]"):
            page.check("[name=pictured]")
        times += [statistics.median(map(seconds, keys)) for keys in ("n" * _SCANS, ["ArrowUp"] * _SLICES)]
        counts = "[study.scans.length, study.scans.filter(hasPictures).length]"
        return [*page.evaluate(counts), *times]


@click.command(help=__doc__)
@click.argument("reports", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path))
def main(reports: tuple[Path, ...]) -> None:
    rows = []
    for report in reports:
        results = []
        for _ in range(_OPENINGS):
            with (
                sync_playwright() as driver,
                driver.chromium.launch(executable_path=shutil.which("chromium")) as browser,
            ):
                results.append(measure(browser, report))
        rows.append([report, report.stat().st_size / 1e6, *map(statistics.median, zip(*results, strict=True))])
    print_table(["report", "MB", "scans", "with pictures", "opening", "next scan", "next slice"], rows)


if __name__ == "__main__":
    main()
