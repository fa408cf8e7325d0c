"""NPZ files with a kind and a format version, read without trusting what they claim."""

import math
import os
import tokenize
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from regqa.core import limits
from regqa.core.errors import NewerFormatError, RegqaError
from regqa.core.messages import first_line
from regqa.io.files import PathLike, atomic

FORMAT_VERSIONS = {"forest": 1, "pair": 2, "loops": 2, "scan": 2, "loops part": 2, "lessons": 1, "scorer": 1, "pack": 1}
BEST_DEFLATE_RATIO = 1032
_DAMAGE = (
    OSError,
    EOFError,
    ValueError,
    TypeError,
    IndexError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
    tokenize.TokenError,
)


def write_archive(path: PathLike, kind: str, /, **arrays: Any) -> None:
    save = (
        np.savez_compressed if kind in ("forest", "pack") else np.savez
    )  # the others are read too often to pay for it
    with atomic(path) as scratch, scratch.open("wb") as stream:
        save(stream, allow_pickle=False, kind=kind, format_version=FORMAT_VERSIONS[kind], **arrays)


@contextmanager
def open_archive(path: PathLike, kind: str, only: Collection[str] | None = None) -> Iterator[dict[str, np.ndarray]]:
    """Yield the arrays of a file. A missing key or a `ValueError` in the block is reported as damage to the file."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
            claimed = sum(member.file_size for member in members.values())
            require(claimed <= os.path.getsize(path) * BEST_DEFLATE_RATIO, "it claims more than it can hold")
            require(
                claimed <= limits.ARCHIVE_BYTES, f"it claims more than the limit of {limits.ARCHIVE_BYTES >> 30} GB"
            )
            header: dict[str, Any] = {
                name: _read_member(archive, members[name]).item()
                for name in ("kind", "format_version")
                if name in members
            }
            _check_header(path, kind, header)
            arrays = {
                name: _read_member(archive, member)
                for name, member in members.items()
                if name not in header and (only is None or name in only)
            }
        yield arrays
    except FileNotFoundError as error:
        raise RegqaError(f"{path}: {first_line(error)}") from error
    except KeyError as error:
        raise RegqaError(f"{path}: is not a {kind} file: it has no array {error}") from error
    except _DAMAGE as error:
        raise RegqaError(f"{path}: is not a whole {kind} file: {first_line(error)}") from error


def prefixed(prefix: str, arrays: dict[str, Any]) -> dict[str, Any]:
    """For one of several things that share an archive."""
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def unprefixed(prefix: str, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name[len(prefix) + 1 :]: array for name, array in arrays.items() if name.startswith(f"{prefix}.")}


def require(condition: object, problem: str) -> None:
    """Inside `open_archive`, report the file as damaged unless the condition holds."""
    if not condition:
        raise ValueError(problem)


def _check_header(path: PathLike, kind: str, header: dict[str, Any]) -> None:
    if header.get("kind", kind) != kind:
        raise RegqaError(f"{path}: is a {header['kind']} file, not a {kind} file")
    if header.get("format_version", 1) > FORMAT_VERSIONS[kind]:
        raise NewerFormatError(
            f"{path}: has format version {header['format_version']}, from a newer regqa; upgrade to read it"
        )


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    with archive.open(member) as stream:
        version = np.lib.format.read_magic(stream)
        read_header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
        shape, fortran_order, dtype = read_header(stream)
        require(not dtype.hasobject, f"{member.filename} holds pickled objects, which are never loaded")
        size = math.prod(shape) * dtype.itemsize
        require(
            size == member.file_size - stream.tell(), f"{member.filename} claims {size:,} bytes that it does not hold"
        )
        return np.frombuffer(read_exactly(stream, size), dtype).reshape(shape, order="F" if fortran_order else "C")


def check_claim(voxels: int, files: list[Path]) -> None:
    """For a reader that takes its memory before it finds a file too short."""
    if voxels > limits.VOXELS:
        raise ValueError(f"claims {voxels:,} voxels; the limit is {limits.VOXELS:,}")
    if voxels > sum(file.stat().st_size for file in files) * BEST_DEFLATE_RATIO:
        raise ValueError(f"claims {voxels:,} voxels, more than it can hold")


def read_exactly(stream: IO[bytes], size: int) -> bytearray:
    """Read in pieces, so that memory follows what a stream holds and not what its header claims."""
    content = bytearray()
    while len(content) < size:
        piece = stream.read(min(size - len(content), 1 << 20))
        if not piece:
            raise EOFError(f"it is cut off after {len(content):,} of {size:,} bytes")
        content += piece
    return content
