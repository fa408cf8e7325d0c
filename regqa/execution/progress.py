"""Progress: a bar on a terminal, and plain lines in a log."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

from regqa.core.messages import log

_QUIET_SECONDS = 15


@contextmanager
def progress(title: str, total: int) -> Iterator[Callable[..., object]]:
    """Yield a function to call with the number of steps just done, one by default."""
    if sys.stderr.isatty():
        with tqdm(
            total=total, desc=title, unit="", disable=not total or not log.isEnabledFor(logging.INFO), smoothing=0.05
        ) as bar:
            yield bar.update
        return
    started = last_line = time.monotonic()
    done = 0

    def advance(steps: int = 1) -> None:
        nonlocal done, last_line
        done += steps
        now = time.monotonic()
        if steps and (done == total or now - last_line > _QUIET_SECONDS):
            log.info("%s: %d of %d in %s", title, done, total, tqdm.format_interval(now - started))
            last_line = now

    yield advance
