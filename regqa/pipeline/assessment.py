"""Judging one registration, whoever made it."""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from regqa.core.arguments import checked
from regqa.core.assessment import Assessment
from regqa.core.choices import Verdict
from regqa.core.errors import RegqaError
from regqa.core.threads import threads
from regqa.core.transform import Transform
from regqa.execution.process import allowed_jobs
from regqa.io.files import PathLike, protect_inputs
from regqa.io.images import ImageSource, check_image_output, stem
from regqa.io.inputs import InputScan, check_same_dimension
from regqa.organs.forest_files import forest_path
from regqa.pipeline.single import check_matrix, prepare_both, read_both
from regqa.quality.verdicts import Finding, judge
from regqa.registration.backwards import is_backwards
from regqa.registration.prepared import PreparedScan
from regqa.registration.result import Registration
from regqa.study.error_tables import ErrorTable, write_error_map
from regqa.study.single_pair import examine_pair


@checked
def assess(
    fixed: ImageSource,
    moving: ImageSource,
    transform: PathLike | Registration | np.ndarray | Collection[PathLike],
    output: PathLike | None = None,
    tool: str | None = None,
    error_map: PathLike | None = None,
    plot: PathLike | None = None,
    forest: PathLike | None = None,
    fixed_mask: ImageSource | None = None,
    moving_mask: ImageSource | None = None,
    jobs: int | None = None,
) -> Assessment:
    """`transform` is a pair file, a `Registration`, a matrix from `register_linear`, or the files of another `tool`."""
    names = [] if isinstance(transform, Registration | np.ndarray) else _file_names(transform)
    outputs = [output, error_map, plot]
    protect_inputs(outputs, [fixed, moving, *names, forest_path(forest), fixed_mask, moving_mask])
    check_image_output(error_map)
    if plot:
        from regqa.report.pictures import check_picture_name  # matplotlib is slow to import

        check_picture_name(plot)
    if len(names) == 1 and names[0].lower().endswith(".npz"):
        transform = Registration.load(names[0])
    with threads(allowed_jobs(jobs)):
        scans = read_both(fixed, moving, fixed_mask, moving_mask)
        first, second = prepared = prepare_both(scans, forest, (None, None), quiet=True)
        findings: list[Finding] = []
        if isinstance(transform, np.ndarray):
            judged = Transform.from_matrix(check_matrix("transform", transform), first.storage.grid)
        elif isinstance(transform, Registration):
            judged = _of_registration(transform, *scans)
        else:
            judged, findings = _of_files(names, tool or "", [fixed, moving], scans, prepared, outputs)
        ids = _id_of(scans[1]), _id_of(scans[0])
        del scans  # large ones hold more memory than all the rest of the work
        assessment = judge(examine_pair(first, second, judged, None, findings))
    if output:
        ErrorTable({ids: assessment}).write(output)
    if error_map and assessment.errors:
        write_error_map(error_map, assessment.errors, first.storage)
    if plot:
        from regqa.report.pictures import save_figure
        from regqa.report.registration_pictures import registration_figure

        save_figure(plot, registration_figure(first.pyramid, second.pyramid, judged, assessment, " onto ".join(ids)))
    return assessment


def _file_names(given: PathLike | Collection[PathLike]) -> list[str]:
    """As in a table's cell, a semicolon parts them, unless it is in a file's name."""
    cells = [str(each) for each in ([given] if isinstance(given, PathLike) else given)]
    names = [name.strip() for cell in cells for name in ([cell] if Path(cell).exists() else cell.split(";"))]
    if not any(names):
        raise RegqaError("transform names no file")
    return list(filter(None, names))


def _id_of(scan: InputScan) -> str:
    return stem(Path(scan.name)) or Path(scan.name).name


def _of_registration(registration: Registration, fixed: InputScan, moving: InputScan) -> Transform:
    pair = registration.as_pair()
    check_same_dimension(registration.name, pair.fixed.grid, fixed.name, fixed.image.grid)
    if is_backwards(pair, moving.image, fixed.image):
        raise RegqaError(f"{registration.name}: has {moving.name} as its fixed scan; give the fixed scan first")
    return pair.transform


def _of_files(
    names: list[str],
    tool: str,
    sources: list[ImageSource],
    scans: Collection[InputScan],
    prepared: list[PreparedScan],
    outputs: list[PathLike | None],
) -> tuple[Transform, list[Finding]]:
    from regqa.io.transform_tables import listing_of  # SimpleITK is slow to import
    from regqa.registration.imported import Imported

    listing = listing_of(names, tool, Path)
    protect_inputs(outputs, listing.paths)
    imported = Imported.read(listing, [scan.name for scan in scans], sources, prepared)
    transform = imported.transform()
    try:
        imported.check_direction()
    except RegqaError as doubt:
        return transform, [Finding(Verdict.CHECK, str(doubt))]
    return transform, []
