"""Steps that need not be done again, because none of their files has changed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from regqa.core.errors import WriteError
from regqa.io.files import fingerprint, stamp_of, write_text
from regqa.study.facts import CACHE_FOLDER
from regqa.study.layout import Layout

_SUFFIX = ".finished"


def unless_unchanged(
    layout: Layout, step: Callable[[], object], outputs: list[Path], inputs: list[Path], *settings: object
) -> bool:
    """Take a step, unless its files, its settings and regqa itself are as when it last ended. Say whether it ran."""
    record = layout.pairs / CACHE_FOLDER / f".{outputs[0].name}{_SUFFIX}"
    before = [fingerprint(edition(), settings), *map(_stamp, inputs)]
    with suppress(OSError, ValueError):
        if record.read_text("ascii").split() == [*before, *map(_stamp, outputs)]:
            return False
    step()
    with suppress(WriteError):
        write_text(record, "\n".join([*before, *map(_stamp, outputs)]))
    return True


@contextmanager
def still_finished(layout: Layout, path: Path) -> Iterator[None]:
    """Around a change to a file that gives no step a reason to be taken again."""
    before = _stamp(path)
    yield
    for record in (layout.pairs / CACHE_FOLDER).glob(f".*{_SUFFIX}"):
        with suppress(OSError, ValueError, WriteError):
            write_text(record, record.read_text("ascii").replace(before, _stamp(path)))


def _stamp(path: Path) -> str:
    return fingerprint(stamp_of(path))


@cache
def edition() -> object:
    """What changes with any of regqa's own files."""
    return stamp_of(*sorted(path for path in Path(__file__).parents[1].rglob("*.*") if path.suffix != ".pyc"))
