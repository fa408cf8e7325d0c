"""What a user can choose among. Each is made from its name, and a name that is not known is refused."""

import operator
from enum import StrEnum
from typing import Any, NoReturn

from regqa.core.errors import RegqaError


class Choice(StrEnum):
    @classmethod
    def _missing_(cls, value: object) -> NoReturn:
        raise RegqaError(f"the {cls.__name__.lower()} {value!r} is not one of {', '.join(cls)}")

    @classmethod
    def names(cls) -> list[str]:
        return [choice.value for choice in cls]


class Model(Choice):
    RIGID = "rigid"
    SIMILARITY = "similarity"
    AFFINE = "affine"


class Optimizer(Choice):
    SGD = "sgd"
    BOBYQA = "bobyqa"


class Method(Choice):
    """Of estimating Dice. All but the first solve the loops alone."""

    CALIBRATED = "calibrated"
    OPT_MUL = "opt-mul"
    OPT_ADD = "opt-add"
    ALG_MUL = "alg-mul"
    ALG_ADD = "alg-add"


class Fusion(Choice):
    BEST = "best"
    MAJORITY = "majority"
    WEIGHTED = "weighted"


class Format(Choice):
    """Of a segmentation. NIfTI is always written."""

    NIFTI = "nifti"
    SLICER = "seg.nrrd"
    DICOM_SEG = "dicom-seg"
    RTSTRUCT = "rtstruct"


class Space(Choice):
    """The scan that points are given in."""

    FIXED = "fixed"
    MOVING = "moving"


class Verdict(Choice):
    """From best to worst."""

    GOOD = "good"
    CHECK = "check"
    FAILED = "failed"

    @property
    def severity(self) -> int:
        return list(Verdict).index(self)

    @staticmethod
    def worst(*verdicts: "Verdict") -> "Verdict":
        return max(verdicts, key=lambda verdict: verdict.severity)


class Decision(Choice):
    """A person's, on one scan."""

    ACCEPTED = "accepted"
    REJECTED = "rejected"
    UNDECIDED = "undecided"


class Correction(Choice):
    """What a study can be given in place of its automatic defaults."""

    FOREST = "forest"
    BOXES = "boxes"
    LINEAR = "linear"


class Forgotten(Choice):
    """What a study remembers until it is told otherwise."""

    FOREST = "forest"
    BOXES = "boxes"
    LINEAR = "linear"
    TEMPLATE = "template"
    TRANSFORMS = "transforms"


def whole_number(name: str, value: Any, least: int = 1) -> int:
    if not hasattr(value, "__index__") or value < least:
        raise RegqaError(f"{name} must be a whole number from {least} up, not {value!r}")
    return operator.index(value)
