"""Even parts of a list of work."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from regqa.core.errors import RegqaError

Item = TypeVar("Item")


@dataclass(frozen=True)
class Shard:
    """Part `index` of `count`, from 0."""

    index: int = 0
    count: int = 1

    def __post_init__(self) -> None:
        if not 0 <= self.index < self.count:
            raise RegqaError(f"there is no shard {self.index}/{self.count}: shards count from 0 to N − 1")

    def of(self, items: Sequence[Item]) -> Sequence[Item]:
        return items[len(items) * self.index // self.count : len(items) * (self.index + 1) // self.count]
