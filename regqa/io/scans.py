"""A scan as a cohort lists it."""

from dataclasses import dataclass, field
from pathlib import Path

from regqa.io.files import split_part
from regqa.io.image_files import companions_of, matches_of


@dataclass(frozen=True)
class Scan:
    id: str
    image: Path
    labels: Path | None
    mask: Path | None = None  # of the voxels that count in registration
    listed: frozenset[tuple[int, str]] = frozenset()  # dataset.json's labels, which choose among named structures
    is_automatic: bool = False  # its labels are a program's, which a person has accepted as they are

    def sources(self) -> list[Path]:
        return [path for path in (self.image, self.labels, self.mask) if path]

    def files(self) -> list[Path]:
        """Its files and folders, with those that a header or a pattern names."""
        paths = [each for source in self.sources() for each in matches_of(source) or [split_part(source)[0]]]
        return [*paths, *(file for path in paths for file in companions_of(path))]


@dataclass(frozen=True)
class Found:
    """What a table or a folder holds."""

    scans: list[Scan] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    withheld: list[Path] = field(default_factory=list)
    like_labels: list[str] = field(default_factory=list)
    label_names: dict[int, str] = field(default_factory=dict)  # from elsewhere than dataset.json
