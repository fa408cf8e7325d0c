"""Holding what a caller passes against a public function's annotations."""

import inspect
import numbers
import reprlib
import types
import typing
from collections.abc import Callable, Collection
from functools import wraps
from typing import Any, Literal, ParamSpec, TypeVar, Union

from regqa.core.errors import RegqaError

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
_WIDER: dict[type, Any] = {int: numbers.Integral, float: numbers.Real, bool: object}  # NumPy's scalars will do


def checked(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Raise a `RegqaError` for an argument of the wrong type, and for a file that the system refuses."""
    signature = inspect.signature(function)

    @wraps(function)
    def call(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        try:
            bound = signature.bind(*arguments, **keywords)
        except TypeError as error:
            raise RegqaError(f"{function.__name__}: {error}") from error
        for name, value in bound.arguments.items():
            check_argument(name, value, signature.parameters[name].annotation)
        try:
            return function(*arguments, **keywords)
        except BrokenPipeError:
            raise
        except OSError as error:
            raise RegqaError(f"{error.filename}: {error.strerror}" if error.filename else str(error)) from error

    return call


def check_argument(name: str, value: object, annotation: Any) -> None:
    if not _fits(value, annotation):
        raise RegqaError(f"{name} cannot be {reprlib.repr(value)}")


def _fits(value: Any, annotation: Any) -> bool:
    origin, members = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (Union, types.UnionType):
        return any(_fits(value, member) for member in members)
    if origin is Literal:
        return isinstance(value, str) and value in members
    if origin is Collection:  # a lone string would pass for a collection of its letters
        return (
            isinstance(value, Collection)
            and not isinstance(value, str)
            and all(_fits(item, members[0]) for item in value)
        )
    kind = origin or annotation
    if kind in (Any, inspect.Parameter.empty) or not isinstance(kind, type):
        return True  # left to the code that reads it
    return isinstance(value, _WIDER.get(kind, kind))
