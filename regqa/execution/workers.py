"""Worker processes that neither outlive their parent nor take the other tasks with them when they die."""

import gc
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

import loky
from threadpoolctl import threadpool_limits

from regqa.core.errors import RegqaError, WriteError
from regqa.core.messages import first_line
from regqa.execution.process import ONE_THREAD, allowed_jobs, collect_garbage_seldom, spare_nibabel_pydicom
from regqa.execution.progress import progress

Context = TypeVar("Context")
Task = TypeVar("Task")
Result = TypeVar("Result")
# Where psutil is installed, loky takes growth for a leak and replaces the worker, which loses its context. Workers here
# grow by design, up to their caches' budgets.
_NEVER_REPLACED = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e18"}
# Memory that is handed back to the system must be zeroed again when it is next used, which took a fifth of the time.
_KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(512 << 20)}
_outermost: ContextVar["Workers | None"] = ContextVar("workers", default=None)
_context: Any = None


@dataclass(frozen=True)
class Failure:
    """What a task returns in place of its result when it raises or its worker dies."""

    cause: str
    names_its_file: bool = False

    def message(self, subject: object) -> str:
        return self.cause if self.names_its_file else f"{subject}: {self.cause}"


class Workers:
    """Each worker is an executor of its own with one task at a time, so a death points to exactly one task.

    Within the `with` block of one, others use its processes. So the stages of a run start them only once.
    """

    def __init__(self, jobs: int | None) -> None:
        self.jobs = allowed_jobs(jobs)
        self._executors: list[Any] = []

    def __enter__(self) -> "Workers":
        outer = _outermost.get()
        self._executors = outer._executors if outer else self._executors
        self._token = _outermost.set(outer or self)
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        is_outermost = _outermost.get() is self
        _outermost.reset(self._token)
        if is_outermost or error_type is not None:
            for executor in self._executors:
                executor.shutdown(kill_workers=True)  # they hold nothing that is not on disk
            self._executors.clear()

    def attempt(
        self,
        title: str,
        function: Callable[[Context, Task], Result],
        context: Context,
        tasks: Sequence[Task],
        isolate: bool = False,
    ) -> Iterator[tuple[Task, Result | Failure]]:
        """Yield each task with its outcome as it ends. `context` is sent to each worker once.

        One job runs in this process, unless `isolate` asks that the process survive a task that is killed.
        """
        with progress(title, len(tasks)) as advance:
            if isolate or self._executors or min(self.jobs, len(tasks)) > 1:
                outcomes = self._in_workers(function, context, tasks)
            else:
                outcomes = _in_this_process(function, context, tasks)
            for outcome in outcomes:
                advance()
                yield outcome

    def map(
        self,
        title: str,
        function: Callable[[Context, Task], Result],
        context: Context,
        tasks: Sequence[Task],
        name: Callable[[Task], object],
    ) -> list[Result]:
        """The results in the tasks' order. The first failure stops the stage, and `name` says whose it was."""
        results = {}
        for task, outcome in self.attempt(title, function, context, tasks):
            if isinstance(outcome, Failure):
                raise RegqaError(outcome.message(name(task)))
            results[task] = outcome
        return [results[task] for task in tasks]

    def _in_workers(
        self, function: Callable[[Context, Task], Result], context: Context, tasks: Sequence[Task]
    ) -> Iterator[tuple[Task, Result | Failure]]:
        while len(self._executors) < min(self.jobs, len(tasks)):
            self._executors.append(_start_worker())
        waiting = list(reversed(tasks))
        running: dict[Future, tuple[int, Task]] = {}

        def feed(slot: int, *new_context: Context) -> None:
            if not waiting:
                return
            task = waiting.pop()
            try:
                future = self._executors[slot].submit(_run_in_worker, function, task, *new_context)
            except BrokenExecutor:
                self._executors[slot] = _start_worker()
                future = self._executors[slot].submit(_run_in_worker, function, task, context)
            running[future] = slot, task

        for slot in range(min(self.jobs, len(self._executors))):
            feed(slot, context)
        while running:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                slot, task = running.pop(future)
                try:
                    outcome = future.result()
                except BrokenExecutor:
                    outcome = Failure("its worker was killed, most likely for want of memory; try fewer --jobs")
                feed(slot)
                yield task, outcome


def _in_this_process(
    function: Callable[[Context, Task], Result], context: Context, tasks: Sequence[Task]
) -> Iterator[tuple[Task, Result | Failure]]:
    with threadpool_limits(1):
        for task in tasks:
            yield task, _run(function, context, task)


def _start_worker() -> Any:
    environment = ONE_THREAD | _NEVER_REPLACED | _KEEP_MEMORY
    return loky.ProcessPoolExecutor(1, initializer=_follow_parent, initargs=(os.getpid(),), env=environment)


def _follow_parent(parent: int) -> None:
    """Leave Ctrl-C to the parent, and stop when it is gone, even if it had no time to say so."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    collect_garbage_seldom()
    spare_nibabel_pydicom()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def _run_in_worker(function: Callable[[Any, Task], Result], task: Task, *new_context: Any) -> Result | Failure:
    global _context
    if new_context:
        if not gc.get_freeze_count():
            gc.freeze()  # what has been imported, which loky would search for garbage every second
        (_context,) = new_context
    return _run(function, _context, task)


def _run(function: Callable[[Context, Task], Result], context: Context, task: Task) -> Result | Failure:
    try:
        return function(context, task)
    except WriteError:
        raise
    except RegqaError as error:
        return Failure(str(error), names_its_file=True)
    except MemoryError:
        return Failure("ran out of memory; try fewer --jobs")
    except Exception as error:  # one odd scan must not cost a cohort its night's work
        return Failure(f"{type(error).__name__}: {first_line(error)}")
