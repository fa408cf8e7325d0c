"""A folder of pair files, checked against its plan and against the cohort."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from pathlib import Path

from cachetools import LRUCache, cachedmethod

from regqa.core.errors import NewerFormatError, RegqaError, WriteError
from regqa.core.messages import log, some_of
from regqa.core.transform import Transform
from regqa.io.cohorts import PLAN_NAME
from regqa.io.files import short_fingerprint, stamp_of, write_text
from regqa.io.pairs import Pair, read_pair, read_pair_fingerprint, read_pair_transform
from regqa.study.facts import CACHE_FOLDER
from regqa.study.plan import Plan, holds_imports
from regqa.study.survey import Survey


class State(Enum):
    DONE = "done"
    FAILED = "failed"
    MISSING = "missing"
    STALE = "stale"
    DAMAGED = "damaged"


@dataclass(frozen=True)
class PairFolder:
    path: Path
    plan: Plan
    _verified: LRUCache[str, set[str]] = field(default_factory=lambda: LRUCache(1), compare=False)

    @property
    def mending_command(self) -> str:
        return "regqa import-transforms" if holds_imports(self.path) else "regqa register-all-pairs"

    def file(self, moving: str, fixed: str) -> Path:
        return self.path / moving / f"{fixed}.npz"

    def prepared_file(self, name: str) -> Path:
        return self.path / CACHE_FOLDER / f"{name}.prepared"

    def prepared_key(self, name: str) -> str:
        return self.plan.keys[name] + self.plan.layouts[name]

    def files_like(self, path: Path) -> list[Path]:
        """The folder's own files that a path could be another name for."""
        real = path.resolve()
        return [
            self.path / PLAN_NAME,
            *([self.file(real.parent.name, real.stem)] if real.stem in self.plan.keys else []),
        ]

    def state(self, moving: str, fixed: str) -> State:
        """Reads the whole file, so that its checksums are verified, unless it is unchanged since they last were."""
        path = self.file(moving, fixed)
        if self._stamp(moving, fixed) in self._verified_stamps(fixed):
            return State.DONE
        try:
            if read_pair_fingerprint(path) == self.plan.fingerprint(moving, fixed):
                return State.DONE
            state = State.STALE
        except NewerFormatError:
            raise
        except RegqaError:
            state = State.DAMAGED if path.exists() else State.MISSING
        return State.FAILED if self.failure(moving, fixed) else state

    def load(self, moving: str, fixed: str, sketched: bool = False) -> Transform:
        with self._reading(moving, fixed) as path:
            transform, made_from = read_pair_transform(path, sketched)
        self._require_current(moving, fixed, made_from)
        return transform

    def load_whole(self, moving: str, fixed: str) -> Pair:
        with self._reading(moving, fixed) as path:
            pair = read_pair(path)
        self._require_current(moving, fixed, pair.fingerprint)
        return pair

    @contextmanager
    def _reading(self, moving: str, fixed: str) -> Iterator[Path]:
        try:
            yield self.file(moving, fixed)
        except NewerFormatError:
            raise
        except RegqaError as error:
            with suppress(OSError):  # a disk can spoil a file and leave its times alone
                self._verified_file(fixed).unlink()
            raise RegqaError(f"{error}; mend it with {self.mending_command}") from error

    def _require_current(self, moving: str, fixed: str, made_from: str) -> None:
        if made_from != self.plan.fingerprint(moving, fixed):
            raise RegqaError(
                f"{self.file(moving, fixed)}: is stale: it was made from other scans or settings; "
                f"mend it with {self.mending_command}"
            )

    def failure(self, moving: str, fixed: str) -> str:
        """Why the pair failed with today's inputs, or nothing."""
        with suppress(OSError, ValueError, KeyError, TypeError):
            record = json.loads(self._failure_file(moving, fixed).read_bytes())
            if record["fingerprint"] == self.plan.fingerprint(moving, fixed):
                return record["cause"]
        return ""

    def record_failure(self, moving: str, fixed: str, cause: str) -> None:
        write_text(
            self._failure_file(moving, fixed),
            json.dumps({"fingerprint": self.plan.fingerprint(moving, fixed), "cause": cause}),
        )

    def clear_failure(self, moving: str, fixed: str) -> None:
        self._failure_file(moving, fixed).unlink(missing_ok=True)

    def remember_verified(self) -> None:
        """Verify what is new, and note the pairs that are done, so that later stages and runs need not read them."""
        for fixed in self.plan.keys:
            stamps = {
                self._stamp(moving, fixed)
                for moving in self.plan.moving_for(fixed)
                if self.state(moving, fixed) is State.DONE
            }
            if stamps != self._verified_stamps(fixed):
                with suppress(WriteError):  # the folder may be someone else's
                    write_text(self._verified_file(fixed), "\n".join(sorted(stamps)))

    def _stamp(self, moving: str, fixed: str) -> str:
        return short_fingerprint(self.plan.fingerprint(moving, fixed), stamp_of(self.file(moving, fixed)))

    @cachedmethod(lambda self: self._verified)
    def _verified_stamps(self, fixed: str) -> set[str]:
        with suppress(OSError, ValueError):
            return set(self._verified_file(fixed).read_text("ascii").split())
        return set()

    def _verified_file(self, fixed: str) -> Path:
        return self.path / CACHE_FOLDER / f"{fixed}.verified"

    def _failure_file(self, moving: str, fixed: str) -> Path:
        return self.path / moving / f"{fixed}.failed"


@dataclass(frozen=True)
class CohortPairs:
    """The usable pairs of a cohort, by the scans' places in it."""

    survey: Survey
    folder: PairFolder
    moving_of: list[list[int]]  # for each fixed scan, in order

    @classmethod
    def open(cls, survey: Survey, path: Path, verify: bool = True) -> CohortPairs:
        """Refuse a folder that is stale or unfinished. Pairs that failed are left out.

        Without `verify`, a file that is present is checked only when it is loaded.
        """
        folder = PairFolder(path, Plan.read(path))
        _check_plan(survey, folder)
        places = survey.cohort.places
        suspect = set()
        pairs = [(moving, fixed) for moving, fixed in folder.plan.pairs() if moving in places and fixed in places]
        if not verify:
            listed = {
                f"{moving}/{name}"
                for moving in places
                if (path / moving).is_dir()
                for name in os.listdir(path / moving)
            }
            suspect = {
                (moving, fixed)
                for moving, fixed in pairs
                if f"{moving}/{fixed}.npz" not in listed or f"{moving}/{fixed}.failed" in listed
            }
        moving_of: list[list[int]] = [[] for _ in places]
        unusable: dict[State, list[str]] = {}
        for moving, fixed in pairs:
            state = folder.state(moving, fixed) if verify or (moving, fixed) in suspect else State.DONE
            if state is State.DONE:
                moving_of[places[fixed]].append(places[moving])
            else:
                unusable.setdefault(state, []).append(f"{moving}/{fixed}.npz")
        if failed := unusable.pop(State.FAILED, None):
            log.warning("going on without the pairs that failed: %s", some_of(failed))
        if unusable:
            listing = "; ".join(f"{state.value}: {some_of(names, 3)}" for state, names in unusable.items())
            raise RegqaError(f"{path}: has pairs that are {listing}; mend them with {folder.mending_command}")
        return cls(survey, folder, [sorted(moving) for moving in moving_of])

    @cached_property
    def fingerprint(self) -> str:
        """Of everything that loops and votes depend on."""
        survey = self.survey
        labels = [(facts.label_content, len(survey.labels) > 1 and facts.label_values) for facts in survey.facts]
        automatic = [scan.id for scan in survey.cohort.scans if scan.is_automatic]
        return short_fingerprint(survey.cohort.ids, self._made_from, labels, survey.labels.tolist(), *automatic)

    def fingerprint_among(self, scans: list[int]) -> str:
        """Of those scans, their labels and the pairs between them."""
        survey, ids = self.survey, self.survey.cohort.ids
        pairs = [self.folder.plan.fingerprint(ids[a], ids[b]) for a in scans for b in scans if self.has(a, b)]
        labels = [(survey.facts[scan].label_content, survey.facts[scan].label_values) for scan in scans]
        return short_fingerprint(pairs, labels, survey.labels.tolist())

    @cached_property
    def fingerprint_without_labels(self) -> str:
        return short_fingerprint(self.survey.cohort.ids, self._made_from)

    @property
    def _made_from(self) -> object:
        plan = self.folder.plan
        return [plan.keys[name] for name in self.survey.cohort.ids], self.moving_of, sorted(plan.given.items())

    @cached_property
    def _moving_sets(self) -> list[set[int]]:
        return [set(moving) for moving in self.moving_of]

    def has(self, moving: int, fixed: int) -> bool:
        return moving in self._moving_sets[fixed]

    def load(self, moving: int, fixed: int, sketched: bool = False) -> Transform:
        ids = self.survey.cohort.ids
        return self.folder.load(ids[moving], ids[fixed], sketched)


def changed_scans(survey: Survey, plan: Plan) -> list[str]:
    """The ids that are new, or whose scans have changed, since the plan was written."""
    return [name for name, content in survey.by_id("content").items() if plan.contents.get(name) != content]


def _check_plan(survey: Survey, folder: PairFolder) -> None:
    plan, cohort = folder.plan, survey.cohort
    if changed := changed_scans(survey, plan):
        raise RegqaError(
            f"{folder.path}: is stale: these scans are new or have changed: {some_of(changed)}; "
            f"mend it with {folder.mending_command}"
        )
    if plan.moving_of is None or holds_imports(folder.path):
        return
    if unpaired := [
        scan.id for scan in cohort.scans if scan.labels and len(plan.moving_of[scan.id]) < len(plan.keys) - 1
    ]:
        raise RegqaError(
            f"{folder.path}: was planned before these scans were atlases: {some_of(unpaired)}; "
            f"add their pairs with {folder.mending_command}"
        )
