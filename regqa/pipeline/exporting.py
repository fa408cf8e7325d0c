"""Writing segmentations in the formats that `--format` asks for, beside their NIfTI files."""

import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from regqa.core.choices import Format
from regqa.core.errors import RegqaError
from regqa.core.messages import log, some_of
from regqa.execution.workers import Failure, Workers
from regqa.io.cohorts import Cohort
from regqa.io.exports import OF_DICOM, SUFFIXES, check_libraries, check_scan, write_labels
from regqa.io.files import PathLike, protect_inputs, short_fingerprint
from regqa.io.images import ImageSource, read_labels, read_storage, stem
from regqa.io.legends import Legend
from regqa.io.storage import Storage
from regqa.io.voxels import label_values
from regqa.quality.loop_table import targets_among
from regqa.study.export_folder import Export
from regqa.study.segment_folder import SegmentFolder, checksum
from regqa.study.survey import Survey

_EXPORT_VERSION = 1


def other_formats(formats: Collection[str]) -> list[Format]:
    """Those beside NIfTI. One whose library is missing is refused."""
    kinds = [kind for kind in dict.fromkeys(map(Format, formats)) if kind in SUFFIXES]
    check_libraries(kinds)
    return kinds


def check_exports(cohort: Cohort, folder: Path, formats: Collection[str]) -> None:
    """Refuse, before any registration, what could not be written after it."""
    if not (kinds := other_formats(formats)):
        return
    known, problems = set(Export.all_in(folder)), []
    targets = [cohort.scans[at] for at in targets_among(len(cohort.scans), cohort.atlases)]
    cohort.protect(Export(folder, scan.id, kind).file for scan in targets for kind in kinds)
    for scan in targets:
        try:
            check_scan(scan.image, [kind for kind in kinds if Export(folder, scan.id, kind) not in known])
        except RegqaError as problem:
            problems.append(str(problem))
    if problems:
        raise RegqaError("\n".join(problems))


@dataclass(frozen=True)
class _Exporting:
    survey: Survey
    folder: SegmentFolder
    legend: Legend

    def recipe(self, export: Export) -> str:
        """DICOM's formats hold their scan's identifiers, which may change while its voxels stay."""
        facts = self.survey.facts[self.survey.cohort.places[export.target]]
        scan = facts.stamp if export.kind in OF_DICOM else facts.layout
        return short_fingerprint(_EXPORT_VERSION, checksum(self.folder.file(export.target)), self.legend, scan)


def export_segmentations(
    survey: Survey,
    folder: SegmentFolder,
    targets: Collection[str],
    formats: Collection[str],
    jobs: int | None,
    legend: Legend | None = None,
) -> None:
    """Write what is asked for, and keep what regqa wrote before up to date, so that no stale file passes for current.

    `targets` are all that the folder has segmentations of. The `legend` is the cohort's unless it is given.
    """
    cohort, earlier, current = survey.cohort, Export.all_in(folder.path), dict.fromkeys(targets)
    if former := [export for export in earlier if not os.path.lexists(folder.file(export.target))]:
        _withdraw(former, cohort.files())
    asked = [Export(folder.path, target, kind) for kind in other_formats(formats) for target in current]
    kept = [export for export in earlier if export.target in current and export.own_file()]
    exports = list(dict.fromkeys(asked + kept))
    legend = legend or Legend(cohort.label_names, cohort.label_colours).completed(survey.labels.tolist())
    work = _Exporting(survey, folder, legend)
    if pending := [export for export in exports if not export.is_current(work.recipe(export))]:
        check_libraries([export.kind for export in pending])
        cohort.protect(export.file for export in pending)
        with Workers(jobs) as workers:
            outcomes = workers.attempt("Exporting", _export_one, work, pending)
            if problems := {each.message(export.file) for export, each in outcomes if isinstance(each, Failure)}:
                raise RegqaError("\n".join(sorted(problems)))
    _warn_of_others(exports)


def check_export(scan: ImageSource, output: PathLike | None, formats: Collection[str], others: list[object]) -> None:
    """As `check_exports`, for one scan. `others` are the command's other files."""
    if kinds := other_formats(formats):
        if not output:
            raise RegqaError("other formats are written beside the output, so one must be given")
        check_scan(scan, kinds)
        protect_inputs([_beside(Path(output), kind).file for kind in kinds], [scan, *others])


def export_beside(
    output: Path, scan: ImageSource, storage: Storage, legend: Legend, formats: Collection[str], inputs: list[object]
) -> None:
    """For one new label map. What regqa exported of the file that it replaced would be stale, and goes."""
    exports = [_beside(output, kind) for kind in other_formats(formats)]
    _withdraw([export for kind in SUFFIXES if (export := _beside(output, kind)) not in exports], inputs)
    for export in exports:
        _export(output, scan, storage, export, legend, "", ())
    _warn_of_others(exports)


def _beside(output: Path, kind: Format) -> Export:
    return Export(output.parent, stem(output) or "", kind)


def _withdraw(exports: list[Export], inputs: Iterable[object]) -> None:
    read = {Path(path).resolve() for path in inputs if isinstance(path, PathLike)}
    for export in exports:
        export.withdraw(read)


def _export_one(work: _Exporting, export: Export) -> None:
    cohort, labels = work.survey.cohort, work.folder.file(export.target)
    scan = cohort.scan(export.target).image
    _export(labels, scan, read_storage(scan), export, work.legend, work.recipe(export), cohort.places)


def _export(
    labels: Path,
    scan: ImageSource,
    storage: Storage,
    export: Export,
    legend: Legend,
    recipe: str,
    taken: Collection[str],
) -> None:
    """Values that someone has added to the label map get names and colours too."""
    image = read_labels(labels, storage)
    drawn = label_values(labels, image).tolist() if image.voxels.any() else []
    whole = legend.completed([*legend.names, *drawn])
    write = partial(write_labels, kind=export.kind, voxels=image.voxels, scan=scan, storage=storage, legend=whole)
    export.publish(write, recipe, taken)


def _warn_of_others(exports: list[Export]) -> None:
    if others := [each for each in exports if os.path.lexists(each.file) and each.own_file() != each.file]:
        log.warning(
            "%s: regqa did not write these, so they stay, with its own beside them as <id>.automatic.*: %s",
            others[0].folder,
            some_of([each.file.name for each in others]),
        )
