"""Python's values as C's. ctypes would silently cut an integer or a string to fit."""

import difflib
import json
import operator
import os
from collections.abc import Collection, Iterable, Mapping
from ctypes import Array, Structure, byref, c_bool, c_char_p, c_double, c_uint64
from numbers import Real
from types import SimpleNamespace
from typing import Any, Literal

from ._native import lib
from ._structs import ENUMS
from .errors import ArgumentError, UnsupportedError


def wrong_type(name: str, wanted: str, value: object) -> TypeError:
    return TypeError(f"{name} must be {wanted}, not {type(value).__name__}")


def known_keywords(
    given: Mapping[str, object], known: Collection[str], aliases: Mapping[str, str]
) -> dict[str, Any]:
    """The keywords under our own names. One that is unknown is refused, with the nearest."""
    renamed: dict[str, Any] = {}
    for name, value in given.items():
        own = aliases.get(name, name)
        if own not in known:
            near = difflib.get_close_matches(str(name), [*known, *aliases], n=1, cutoff=0.75)
            advice = f"; did you mean {near[0]!r}?" if near else ""
            raise TypeError(f"{name!r} is not a keyword that infer takes here{advice}")
        if own in renamed:
            raise TypeError(f"{own!r} is given twice, under two of its names")
        renamed[own] = value
    return renamed


def check_granted(given: Mapping[str, object], only: Mapping[str, tuple[object, ...]]) -> None:
    """For keywords of other libraries, of which infer grants only some values."""
    for name, values in only.items():
        if given.get(name) not in (None, *values):
            advice = f", or give {' or '.join(map(repr, values))}" if values else ""
            raise UnsupportedError(f"{name}={given[name]!r} is not supported; leave it out{advice}")


def utf8(name: str, text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as cause:
        lone = ord(text[cause.start])
        raise ArgumentError(
            f"{name} has U+{lone:04X}, a lone surrogate, which is no text"
        ) from None


def c_string(name: str, value: object) -> bytes:
    """A path is encoded as the file system wants it."""
    if not isinstance(value, str | os.PathLike):
        raise wrong_type(name, "a string or a path", value)
    try:
        text = os.fsencode(value)
    except UnicodeEncodeError:
        text = utf8(name, os.fspath(value))
    if b"\0" in text:
        raise ArgumentError(f"{name} has a NUL in it")
    return text


def c_value(name: str, kind: Any, value: Any) -> Any:
    if kind is c_char_p:
        return c_string(name, value)
    if kind is c_bool:
        if value not in (True, False):
            raise wrong_type(name, "True or False", value)
        return bool(value)
    if kind is c_double:
        if not isinstance(value, Real):
            raise wrong_type(name, "a number", value)
        return float(value)
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise wrong_type(name, "an integer", value)
    number = operator.index(value)
    if kind(number).value != number:
        raise ArgumentError(f"{name} is out of range")
    return number


def assign(struct: Structure, **values: object) -> None:
    """Sets numbers, switches and strings. None keeps the default."""
    kinds = {field[0]: field[1] for field in struct._fields_}
    for name, value in values.items():
        if value is not None:
            setattr(struct, name, c_value(name, kinds[name], value))


def c_array(name: str, kind: Any, values: object) -> Array[Any]:
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise wrong_type(name, "a list of numbers", values)
    items = [c_value(f"an item of {name}", kind, value) for value in values]
    array: Array[Any] = (kind * len(items))(*items)
    return array


def one_of(name: str, value: object, words: Collection[str]) -> str:
    if not isinstance(value, str) or value.lower() not in words:
        raise ArgumentError(f"{name} must be one of {', '.join(map(repr, words))}, not {value!r}")
    return value.lower()


def c_enum(name: str, prefix: str, value: object) -> int | None:
    return None if value is None else ENUMS[prefix].index(one_of(name, value, ENUMS[prefix]))


def quantity(name: str, value: object, unit: Literal["bytes", "tokens"]) -> object:
    """Reads "80GB" or "32k" as the command does, and leaves other values to `c_value`."""
    if not isinstance(value, str):
        return int(value) if isinstance(value, float) and value.is_integer() else value
    number = c_uint64()
    if not lib.glue_parse_quantity(c_string(name, value), unit == "bytes", byref(number)):
        example = "'80GB' or '8GiB'" if unit == "bytes" else "'32k'"
        raise ArgumentError(f"{name} must be a number of {unit}, such as {example}, not {value!r}")
    return number.value


def plain(value: Any) -> object:
    """What stands in JSON for pydantic's classes and objects, NumPy's arrays and the like."""
    if isinstance(value, type):
        if hasattr(value, "model_json_schema"):
            return value.model_json_schema()
    elif hasattr(value, "model_dump"):
        return value.model_dump(mode="json", exclude_none=True)
    elif hasattr(value, "tolist"):
        return value.tolist()
    elif isinstance(value, SimpleNamespace):
        return vars(value)
    elif isinstance(value, Mapping):
        return dict(value)
    elif isinstance(value, Collection) and not isinstance(value, bytes | bytearray):
        return list(value)
    raise TypeError(f"{value!r:.80} has no form in JSON")


ENCODER = json.JSONEncoder(ensure_ascii=False, default=plain)


def to_json(name: str, value: object) -> bytes:
    return utf8(name, ENCODER.encode(value))
