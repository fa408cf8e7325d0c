"""A scan as NIfTI, for programs that read it otherwise or not at all."""

from regqa.core.arguments import checked
from regqa.io.files import PathLike, protect_inputs
from regqa.io.images import check_image_output, read_scan, write_image


@checked
def convert(image: PathLike, output: PathLike) -> None:
    """Write the scan as regqa reads it, on the grid that its segmentation lies on."""
    check_image_output(output)
    protect_inputs([output], [image])
    scan, storage = read_scan(image, allow_constant=True)
    write_image(output, scan.voxels, storage)
