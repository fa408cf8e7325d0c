"""What regqa tells its user."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger("regqa")


def some_of(names: list[str], most: int = 5) -> str:
    """A list for a one-line message."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def first_line(error: BaseException) -> str:
    """An exception's cause, short enough for a one-line message."""
    lines = (getattr(error, "strerror", None) or str(error)).strip().splitlines()
    return lines[0] if lines else type(error).__name__


@contextmanager
def each_warning_once() -> Iterator[None]:
    """For stages in a row, which would each warn of the same thing."""
    seen: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        is_repeat = record.levelno == logging.WARNING and record.getMessage() in seen
        seen.add(record.getMessage())
        return not is_repeat

    log.addFilter(is_new)
    try:
        yield
    finally:
        log.removeFilter(is_new)
