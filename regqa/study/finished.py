"""Steps that need not be done again, because none of their files has changed."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from regqa.core.errors import WriteError
from regqa.io.files import fingerprint, stamp_of, write_text
from regqa.study.layout import Layout
from regqa.study.survey import CACHE_FOLDER


def unless_unchanged(
    layout: Layout, step: Callable[[], object], outputs: list[Path], inputs: list[Path], *settings: object
) -> bool:
    """Take a step, unless its files, its settings and regqa itself are as when it last ended. Say whether it ran."""
    record, before = layout.pairs / CACHE_FOLDER / f".{outputs[0].name}", (_edition(), settings, stamp_of(*inputs))
    with suppress(OSError):
        if record.read_bytes() == fingerprint(before, stamp_of(*outputs)).encode():
            return False
    step()
    with suppress(WriteError):
        write_text(record, fingerprint(before, stamp_of(*outputs)))
    return True


@cache
def _edition() -> object:
    return stamp_of(*sorted(path for path in Path(__file__).parents[1].rglob("*.*") if path.suffix != ".pyc"))
