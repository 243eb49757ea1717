"""Reads a policy's spec, refusing all that the CRD refuses and what only the operator can judge."""

import difflib
import zoneinfo
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cache
from typing import Any, NamedTuple

import msgspec
from cronsim import CronSim, CronSimError
from msgspec import inspect

from respread.model import checks, units
from respread.model.policy import Spec

_SHOWN_LENGTH = 64
_INT64 = 2**63 - 1


class SpecError(ValueError):
    """The message starts with the field at fault. It is one printable line of bounded length."""


class Described(NamedTuple):
    """A field's type without `None`, and all that its annotations say."""

    kind: inspect.Type
    description: str
    extra: dict[str, Any]


def parse_spec(spec: object, kind: type[Spec] = Spec) -> Spec:
    if spec is None:
        raise SpecError("spec: is required")
    parsed = msgspec.convert(_cleaned(spec, _spec_type(kind), "spec"), kind)
    for index, window in enumerate(parsed.rebalance.windows):
        _check_schedule(window.schedule, f"spec.rebalance.windows[{index}].schedule")
        _check_time_zone(window.time_zone, f"spec.rebalance.windows[{index}].timeZone")
    for name, spelling in (parsed.prewarm.resources or {}).items():
        _check_quantity(spelling, f"spec.prewarm.resources[{_shown(name)}]")
    return parsed


def described(kind: inspect.Type) -> Described:
    if isinstance(kind, inspect.Metadata):
        inner = described(kind.type)
        description = (kind.extra_json_schema or {}).get("description", inner.description)
        return Described(inner.kind, description, inner.extra | (kind.extra or {}))
    if isinstance(kind, inspect.UnionType) and kind.includes_none:
        (present,) = (t for t in kind.types if not isinstance(t, inspect.NoneType))
        return described(present)
    return Described(kind, "", {})


def choices(kind: inspect.EnumType | inspect.LiteralType) -> list[str]:
    values = kind.values if isinstance(kind, inspect.LiteralType) else [m.value for m in kind.cls]
    return [str(value) for value in values]


@cache
def _spec_type(kind: type[Spec]) -> inspect.Type:
    return inspect.type_info(kind)


def _cleaned(value: object, annotated: inspect.Type, path: str) -> Any:
    """The value as the API server would store it."""
    kind, _, extra = described(annotated)
    if isinstance(value, float) and value.is_integer() and not isinstance(kind, inspect.StrType):
        value = int(value)
    clean: Any
    match kind:
        case inspect.StructType():
            clean = _struct(value, kind, path)
        case inspect.DictType():
            clean = _mapping(value, kind, path)
        case inspect.VarTupleType():
            clean = _items(value, kind, path, unique=extra.get("unique", False))
        case _ if isinstance(value, int | float) and checks.DURATION in extra.get("checks", ()):
            # Quotes would not help: it lacks a unit.
            raise SpecError(f"{path}: {checks.DURATION.message} (found {_shown(value)})")
        case _:
            _check_scalar(value, kind, path)
            clean = value
    for check in extra.get("checks", ()):
        if not check.holds(clean):
            where = f"{path}.{check.field}" if check.field else path
            found = "" if isinstance(clean, dict | list) else f" (found {_shown(clean)})"
            raise SpecError(f"{where}: {check.message}{found}")
    return clean


def _struct(value: object, kind: inspect.StructType, path: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise _wrong(path, "an object", value)
    names = [field.encode_name for field in kind.fields]
    for key in value:
        if key not in names:
            plain = isinstance(key, str) and key.isascii() and key.isidentifier()
            step = f".{key[:_SHOWN_LENGTH]}" if plain else f"[{_shown(key)}]"
            hint = _suggestion(key, names) or f"; the fields here are {', '.join(names)}"
            raise SpecError(f"{path}{step}: unknown field{hint}")
    clean = {}
    for field in kind.fields:
        name = field.encode_name
        if value.get(name) is not None:
            clean[name] = _cleaned(value[name], field.type, f"{path}.{name}")
        elif field.required:
            raise SpecError(f"{path}.{name}: is required")
    return clean


def _mapping(value: object, kind: inspect.DictType, path: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise _wrong(path, "a map", value)
    present = {key: item for key, item in value.items() if item is not None}
    _check_size(len(present), kind.max_length, "entries", path)
    for key in present:
        if not isinstance(key, str):
            raise SpecError(f"{path}: the key {_shown(key)} must be a string; put it in quotes")
    return {
        key: _cleaned(item, kind.value_type, f"{path}[{_shown(key)}]")
        for key, item in present.items()
    }


def _items(value: object, kind: inspect.VarTupleType, path: str, *, unique: bool) -> list[Any]:
    if not isinstance(value, list | tuple):
        raise _wrong(path, "a list", value)
    _check_size(len(value), kind.max_length, "items", path)
    clean: list[Any] = []
    for index, item in enumerate(value):
        item = _cleaned(item, kind.item_type, f"{path}[{index}]")
        if unique and item in clean:
            raise SpecError(f"{path}[{index}]: {_shown(item)} is listed twice")
        clean.append(item)
    return clean


def _check_scalar(value: object, kind: inspect.Type, path: str) -> None:
    match kind:
        case inspect.EnumType() | inspect.LiteralType():
            allowed = choices(kind)
            if value not in allowed:
                expected = f"one of {', '.join(filter(None, allowed))}"
                raise _wrong(path, expected, value, _suggestion(value, allowed))
        case inspect.BoolType():
            if not isinstance(value, bool):
                raise _wrong(path, "true or false", value)
        case inspect.IntType():
            if not isinstance(value, int) or isinstance(value, bool):
                raise _wrong(path, "a whole number", value)
            if value < (least := -_INT64 - 1 if kind.ge is None else kind.ge):
                raise _wrong(path, f"at least {least}", value)
            if value > (most := _INT64 if kind.le is None else kind.le):
                raise _wrong(path, f"at most {most}", value)
        case inspect.StrType():
            if not isinstance(value, str):
                raise _wrong(path, "a string", value, _quoting_hint(value))
            if kind.min_length and not value:
                raise SpecError(f"{path}: must not be empty")
            _check_size(len(value), kind.max_length, "characters", path)
        case inspect.UnionType():
            if isinstance(value, bool) or not isinstance(value, int | str):
                raise _wrong(path, "a whole number or a string", value, _quoting_hint(value))
            if isinstance(value, int):
                _check_scalar(value, inspect.IntType(), path)
        case _:
            raise TypeError(f"{path} has a type that cannot be validated: {kind}")


def _check_size(size: int, limit: int | None, unit: str, path: str) -> None:
    if limit is not None and size > limit:
        raise SpecError(f"{path}: may have at most {limit} {unit}, and has {size}")


def _check_schedule(schedule: str, path: str) -> None:
    try:
        first = next(CronSim(schedule, datetime(2024, 1, 1, tzinfo=UTC)), None)
    except CronSimError as error:
        cause = str(error).lower()
        raise SpecError(f"{path}: {_shown(schedule)} is not a cron schedule: {cause}") from None
    if first is None:
        raise SpecError(f"{path}: {_shown(schedule)} names a day that never comes")


def _check_time_zone(name: str, path: str) -> None:
    if name != "UTC" and name not in _time_zones():
        hint = _suggestion(name, _time_zones())
        raise _wrong(path, "an IANA time zone such as Europe/Berlin", name, hint)


@cache
def _time_zones() -> frozenset[str]:
    # "localtime" would mean one thing to the operator and another to `respread plan`.
    return frozenset(zoneinfo.available_timezones() - {"localtime"})


def _check_quantity(spelling: int | str, path: str) -> None:
    text = str(spelling)
    expected = "a quantity such as 2, 500m or 4Gi"
    if len(text) > _SHOWN_LENGTH or text != text.strip():
        raise _wrong(path, expected, spelling)
    try:
        units.quantity(text)
    except ValueError:
        raise _wrong(path, expected, spelling) from None
    if text.startswith("-"):
        raise _wrong(path, "zero or more", spelling)


def _wrong(path: str, expected: str, value: object, hint: str = "") -> SpecError:
    return SpecError(f"{path}: must be {expected} (found {_shown(value)}){hint}")


def _quoting_hint(value: object) -> str:
    return "" if isinstance(value, dict | list | None) else "; put it in quotes"


def _suggestion(word: object, known: Iterable[str]) -> str:
    if not isinstance(word, str):
        return ""
    spellings = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word[:_SHOWN_LENGTH].lower(), spellings, n=1, cutoff=0.7)
    return f"; did you mean {spellings[close[0]]}?" if close else ""


def _shown(value: object) -> str:
    """A user's value, short and with no control characters."""
    if isinstance(value, dict | list | tuple):
        return "an object" if isinstance(value, dict) else "a list"
    if value is None or isinstance(value, bool):
        return msgspec.json.encode(value).decode()
    if isinstance(value, int) and value.bit_length() > 128:
        return "a huge number"
    text = repr(value[: _SHOWN_LENGTH + 1]) if isinstance(value, str | bytes) else str(value)
    return text if len(text) <= _SHOWN_LENGTH else f"{text[:_SHOWN_LENGTH]}..."
