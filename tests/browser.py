"""The report in Chromium."""

import json
import re
from contextlib import contextmanager

import numpy as np
from playwright.sync_api import sync_playwright

from tests.tools import need


@contextmanager
def chromium():
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=need("chromium")) as browser:
        yield browser


@contextmanager
def reviewing(browser, path, width=1300):
    """A page in a profile of its own, which must ask for nothing and raise nothing."""
    with browser.new_context(offline=True, viewport={"width": width, "height": 800}) as context:
        page, events = context.new_page(), []
        page.set_default_timeout(20_000)
        page.on("request", lambda request: request.is_navigation_request() or events.append(request.url))
        page.on("pageerror", lambda error: events.append(str(error)))
        page.on("dialog", lambda dialog: events.append(dialog.message))
        visit(page, path)
        yield page
        assert [event for event in events if not event.startswith(("data:", "blob:"))] == []


def visit(page, path):
    page.goto(path.absolute().as_uri())
    settle(page)


def settle(page):
    """Wait for the view that was asked for."""
    page.wait_for_selector("#stage:not([data-view=''])", state="attached")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
        settle(page)


def choose(page, name):
    page.locator("#scans .id").get_by_text(name, exact=True).click()
    settle(page)


def listed(page):
    return page.locator("#scans .id").all_text_contents()


def pixels(page, plane="axial"):
    """By row, column and colour."""
    height, flat = page.locator(f"#{plane} canvas").evaluate(
        """canvas => {
            const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
            return [canvas.height, Array.from(data, byte => byte.toString(16).padStart(2, "0")).join("")];
        }"""
    )
    return np.frombuffer(bytes.fromhex(flat), np.uint8).reshape(height, -1, 4)[..., :3].astype(int)


def coloured(picture, colour):
    """Where it has that colour, given as #rrggbb."""
    return np.abs(picture - list(bytes.fromhex(colour[1:]))).max(axis=2) < 40


def layer(page, name):
    """A layer of the view as the page has unpacked it, with axes to the right, the front and the top."""
    shape, flat = page.evaluate(
        """name => {
            const { view } = viewer, values = [];
            for (let x = 0; x < view.shape[0]; x++) for (let y = 0; y < view.shape[1]; y++)
                for (let z = 0; z < view.shape[2]; z++) values.push(valueAt(view, name, [x, y, z]));
            return [view.shape, JSON.stringify(values)];
        }""",
        name,
    )
    return np.reshape(json.loads(flat), shape)


def download(page, path):
    with page.expect_download() as waiting:
        page.click("#download")
    assert waiting.value.suggested_filename == "ratings.csv"
    waiting.value.save_as(path)
    return path


def data_of(report):
    """What the page's script is given."""
    return json.loads(re.search(r'id="study">(.*?)</script>', report.read_text("utf-8"))[1])
