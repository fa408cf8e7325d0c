"""What regqa tells its user."""

import logging

log = logging.getLogger("regqa")


def some_of(names: list[str], most: int = 5) -> str:
    """A list for a one-line message."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def first_line(error: BaseException) -> str:
    """An exception's cause, short enough for a one-line message."""
    lines = (getattr(error, "strerror", None) or str(error)).strip().splitlines()
    return lines[0] if lines else type(error).__name__
