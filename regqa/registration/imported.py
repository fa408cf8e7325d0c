"""Another tool's registration of two prepared scans."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from regqa.core.transform import Transform
from regqa.io.files import PathLike
from regqa.io.foreign import Foreign, Listing
from regqa.io.images import ImageSource, errors_naming
from regqa.io.itk_conversion import convert_transform
from regqa.io.itk_space import ItkSpace
from regqa.registration.prepared import PreparedScan
from regqa.registration.swapped import Side, check_direction


@dataclass(frozen=True)
class Imported:
    path: Path  # for messages
    foreign: Foreign
    fixed: Side
    moving: Side

    @classmethod
    def read(
        cls, listing: Listing, names: Sequence[str], sources: Sequence[ImageSource], scans: Sequence[PreparedScan]
    ) -> "Imported":
        """Each sequence has the fixed scan and then the moving one."""
        spaces = [
            listing.space_of(Path(source), scan.storage)
            if isinstance(source, PathLike)
            else ItkSpace.stated(scan.storage)
            for source, scan in zip(sources, scans, strict=True)
        ]
        foreign = listing.read(spaces)
        with errors_naming(listing.paths[-1]):
            if foreign.ndim < scans[0].storage.grid.ndim:
                raise ValueError("is a 2D transform, but the scans are 3D")
        return cls(listing.paths[-1], foreign, *map(Side, names, spaces, (scan.pyramid for scan in scans)))

    def check_direction(self) -> None:
        with errors_naming(self.path):
            check_direction(self.foreign, self.fixed, self.moving)

    def transform(self) -> Transform:
        with errors_naming(self.path):
            return convert_transform(self.foreign, self.fixed.space, self.moving.space)
