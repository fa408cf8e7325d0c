"""Whole files or none, and fingerprints of their contents."""

import hashlib
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from regqa.core.errors import RegqaError, WriteError
from regqa.core.messages import first_line

PathLike = str | os.PathLike
_PARTIAL = ".regqa-partial"


@contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path that takes the name `path` only once it is written in full."""
    path = Path(path)
    scratch = path.with_name(f".{uuid.uuid4().hex}{_PARTIAL}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        scratch.replace(path)
    except OSError as error:
        raise WriteError(f"{path}: cannot be written: {first_line(error)}") from error
    finally:
        with suppress(OSError):
            scratch.unlink()


def write_text(path: PathLike, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def read_text(path: PathLike, limit: int) -> str:
    """The text of a UTF-8 file of at most `limit` bytes."""
    try:
        if os.path.getsize(path) > limit:
            raise RegqaError(f"{path}: is larger than the limit of {limit >> 20} MB for such a file")
        return Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise RegqaError(f"{path}: {first_line(error)}") from error
    except UnicodeDecodeError as error:
        raise RegqaError(f"{path}: is not UTF-8 text; save it with that encoding") from error


def stamp_of(*paths: PathLike) -> list[tuple[int, ...] | None]:
    """What changes whenever a file does. No tool can set the change time back, as `cp -p` does the other."""
    stamps: list[tuple[int, ...] | None] = []
    for path in paths:
        try:
            state = os.stat(path)
            stamps.append((state.st_ino, state.st_size, state.st_mtime_ns, state.st_ctime_ns))
        except OSError:
            stamps.append(None)
    return stamps


def split_part(source: PathLike) -> tuple[Path, str]:
    """The path on disk, and the channel or series that `#` picks in it. A name that exists with its `#` is whole."""
    whole, mark, part = os.fspath(source).rpartition("#")
    if not mark or Path(part).name != part or os.path.lexists(source) or not os.path.lexists(whole):
        return Path(source), ""
    return Path(whole), part


def with_part(path: Path, part: str) -> Path:
    return Path(f"{path}#{part}") if part and not split_part(path)[1] else path


def visible_entries(folder: Path) -> list[Path]:
    """A folder's contents without hidden files, such as the `._` companions that macOS leaves."""
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith(".") and entry.name != "__MACOSX")


def files_under(folder: Path) -> list[Path]:
    """The visible files at any depth. Links are followed, but into no folder twice."""
    files, waiting, seen = [], [folder], {folder.resolve()}
    while waiting:
        for entry in visible_entries(waiting.pop()):
            if not entry.is_dir():
                files.append(entry)
            elif entry.resolve() not in seen:
                seen.add(entry.resolve())
                waiting.append(entry)
    return files


def sweep_partial(folder: Path, older_than: float, deep: bool = True) -> None:
    """Delete the scratch files that killed runs left under a folder."""
    for scratch in (folder.rglob if deep else folder.glob)(f".*{_PARTIAL}"):
        with suppress(OSError):
            if scratch.stat().st_mtime < older_than:
                scratch.unlink()


def protect_inputs(outputs: Iterable[PathLike | None], inputs: Iterable[object]) -> None:
    """Refuse to write over an input, under any of its names, or to write two outputs to one file."""
    read = {os.path.realpath(split_part(path)[0]) for path in inputs if isinstance(path, PathLike)}
    written = set()
    for output in filter(None, outputs):
        real = os.path.realpath(output)
        if real in read:
            raise RegqaError(f"{output}: is an input of this command; choose another output")
        if real in written:
            raise RegqaError(f"{output}: is named for two outputs")
        written.add(real)


def fingerprint(*parts: object) -> str:
    """A short hash of bytes and of values that print the same on every run."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part if isinstance(part, bytes | memoryview) else repr(part).encode())
        digest.update(b"\0")
    return digest.hexdigest()[:32]


def short_fingerprint(*parts: object) -> str:
    """For a table's cell. The letter keeps a spreadsheet from reading it as a number."""
    return f"f{fingerprint(*parts)[:15]}"


def file_fingerprint(path: PathLike) -> str:
    try:
        with open(path, "rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()[:32]
    except OSError as error:
        raise RegqaError(f"{path}: {first_line(error)}") from error
