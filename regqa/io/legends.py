"""Structures are known by their names. A legend gives each name one value, across all atlases."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from regqa.core.colours import colour_of

_UNNAMED = re.compile(r"label_([1-9]\d{0,8})")


class Named(NamedTuple):
    """What a file says of a structure."""

    name: str
    value: int | None = None  # only where the format has label values, and no mere running numbers
    colour: str = ""  # as #rrggbb

    @classmethod
    def of(cls, text: str, number: int, value: int | None = None, colour: str = "") -> Named:
        """On one line. A structure with no name is called after its `number`."""
        return cls(one_line(text) or unnamed(number), value, colour)


@dataclass(frozen=True)
class Legend:
    names: dict[int, str] = field(default_factory=dict)
    colours: dict[int, str] = field(default_factory=dict)

    @classmethod
    def of(cls, structures: Iterable[Named], listed: dict[int, str]) -> Legend:
        """A name has its `listed` value, or else its own if that is free. The rest follow in alphabetical order."""
        names, values = dict(listed), {name_key(name): value for value, name in listed.items()}
        spellings: dict[str, str] = {}
        colours: dict[str, str] = {}
        for name, own, colour in structures:
            key = name_key(name)
            colours[key] = colours.get(key) or colour
            wished = int(match[1]) if (match := _UNNAMED.fullmatch(key)) else own
            if key not in values and wished and wished not in names:
                values[key], names[wished] = wished, name
            spellings.setdefault(key, name)
        for key, value in zip(sorted(spellings.keys() - values.keys()), itertools.count(max(names, default=0) + 1)):
            values[key], names[value] = value, spellings[key]
        return cls(names, {values[key]: colour for key, colour in colours.items() if colour})

    def completed(self, values: Iterable[int]) -> Legend:
        """Of just these values, in order, each with a name and a colour."""
        ordered = sorted(set(values))
        return Legend(
            {value: one_line(self.names.get(value, "")) or unnamed(value) for value in ordered},
            {value: self.colours.get(value) or colour_of(number) for number, value in enumerate(ordered)},
        )

    def value_of(self, name: str) -> int:
        return self._values[name_key(name)]

    @cached_property
    def _values(self) -> dict[str, int]:
        return {name_key(name): value for value, name in self.names.items()}


def name_key(name: str) -> str:
    """`Lung_L`, `lung l` and `LUNG-L` are one structure."""
    return re.sub(r"(?<=\S)[\s_-]+(?=\S)", "_", name.strip().casefold())


def one_line(name: str) -> str:
    return " ".join("".join(letter if letter.isprintable() else " " for letter in name).split())


def unnamed(value: int) -> str:
    """A name that stands for a value."""
    return f"label_{value}"
