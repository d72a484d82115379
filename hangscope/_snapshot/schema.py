"""Dataclasses to JSON and back, checked against their annotations: a stored snapshot is outside input."""

import types
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any, get_args, get_origin, get_type_hints

Decoder = Callable[[Any], Any]


def encode(value: Any) -> Any:
    """The `default` of json.dumps."""
    return {field.name: getattr(value, field.name) for field in fields(value)}


@cache
def decoder(kind: Any) -> Decoder:
    """Unknown fields are passed over; missing ones take their default. Raises TypeError or ValueError."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is types.UnionType:
        present = decoder(arguments[0])
        return lambda value: None if value is None else present(value)
    if origin is list:
        item = decoder(arguments[0])
        return lambda value: [item(found) for found in _expect(list, value)]
    if origin is tuple:
        parts = [decoder(argument) for argument in arguments]
        return lambda value: tuple(part(found) for part, found in zip(parts, _expect(list, value), strict=True))
    if origin is dict:
        entry = decoder(arguments[1])
        return lambda value: {key: entry(found) for key, found in _expect(dict, value).items()}
    if is_dataclass(kind) and isinstance(kind, type):
        members = {name: decoder(hint) for name, hint in get_type_hints(kind).items()}
        return lambda value: kind(**{k: members[k](found) for k, found in _expect(dict, value).items() if k in members})
    if kind is int:
        return _unsigned
    if kind is float:
        return _seconds
    return (lambda value: value) if kind is Any else lambda value: _expect(kind, value)


def _expect(kind: type, value: Any) -> Any:
    if type(value) is not kind:
        raise TypeError(f"found {type(value).__name__} where {kind.__name__} belongs")
    return value


def _unsigned(value: Any) -> Any:
    if type(value) is not int or not 0 <= value < 2**64:
        raise ValueError("found something else where an unsigned integer belongs")
    return value


def _seconds(value: Any) -> Any:
    if type(value) not in (int, float) or not 0 <= value < 2**35:
        raise ValueError("found something else where a time belongs")
    return value
