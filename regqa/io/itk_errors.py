"""ITK's errors, as one line and nothing else."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_MUTING = threading.RLock()  # a second thread would take the muted descriptor for the one to restore


@contextmanager
def itk_failure(meaning: str) -> Iterator[None]:
    """Turn an ITK error into a `ValueError` of one line. Its libraries also print to descriptor 2, so that is muted."""
    with _MUTING:
        sys.stderr.flush()
        standard_error = os.dup(2)
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        try:
            yield
        except RuntimeError as error:
            # Source paths and addresses come first. MetaImage ends on errno's text, even if that is "Success".
            cause = str(error).strip().splitlines()[-1].split("): ")[-1]
            raise ValueError(meaning if cause.startswith("Reason:") else f"{meaning}: {cause}") from error
        finally:
            os.dup2(standard_error, 2)
            os.close(standard_error)
