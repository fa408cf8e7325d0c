"""Libraries that only one format needs."""

from importlib.util import find_spec


def require_extra(extra: str, library: str, purpose: str) -> None:
    """Raises a `ValueError` with the command that installs it."""
    if find_spec(library) is None:
        raise ValueError(f"{purpose} needs {library}; in regqa's clone, run: pip install '.[{extra}]'")
