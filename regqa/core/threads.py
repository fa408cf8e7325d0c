"""Threads for one large job. Work is cut up alike however many there are, so no result depends on them."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Part = TypeVar("Part")
Result = TypeVar("Result")
_pool: ContextVar[ThreadPoolExecutor | None] = ContextVar("pool", default=None)


@contextmanager
def threads(count: int) -> Iterator[None]:
    with ThreadPoolExecutor(count) as pool:
        token = _pool.set(pool if count > 1 else None)
        try:
            yield
        finally:
            _pool.reset(token)


def spread(work: Callable[[Part], Result], parts: Sequence[Part]) -> list[Result]:
    """The results in order. Outside `threads`, and inside another `spread`, the parts take turns."""
    pool = _pool.get()
    return list(pool.map(work, parts) if pool and len(parts) > 1 else map(work, parts))
