"""The verdict on one registration."""

import math
from dataclasses import dataclass, field

from regqa.core.choices import Verdict
from regqa.core.image import Image


@dataclass(frozen=True)
class Assessment:
    verdict: Verdict
    risk: float  # from 0 to 1
    error_mm: float  # NaN if the scans share nothing
    reason: str
    errors: Image | None = field(default=None, repr=False, compare=False)  # coarsely, in the fixed scan's space

    def __str__(self) -> str:
        error = "" if math.isnan(self.error_mm) else f", error about {self.error_mm:.1f} mm"
        return f"{self.verdict} (risk {self.risk:.2f}{error}): {self.reason}"
