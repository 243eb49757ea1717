"""Decodes what every kind has in common: metadata, conditions, selectors and quantities."""

import re
from collections.abc import Hashable, Iterable, Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import Protocol, TypeVar, cast

from msgspec import Struct, field, json

from respread.model import units
from respread.model.objects import Owner
from respread.model.selector import Labels, NodeTerm, Requirement, Selector

H = TypeVar("H", bound=Hashable)
Quantities = dict[str, str | int | float]

MAX_INT32 = 2**31 - 1
MAX_INT64 = 2**63 - 1

_ANY_QUANTITY = re.compile(
    r"([+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)([KMGTPE]i|[numkMGTPE])?"
)
# Any duration can be added to this, and the sum still be written as a date.
_LATEST = datetime(9000, 1, 1, tzinfo=UTC).timestamp()
_YEAR_OUT_OF_RANGE = re.compile(r"(0000|-[0-9]+|[0-9]{5,})-")


class Wire(Struct, rename="camel", omit_defaults=True, gc=False):
    """A part of an object as the API spells it. Unknown fields are skipped unread."""


class OwnerReference(Wire):
    kind: str
    name: str
    uid: str = ""
    api_version: str = ""
    controller: bool = False


class Metadata(Wire):
    name: str = ""
    namespace: str = "default"
    uid: str = ""
    resource_version: str = ""
    generation: int | None = None
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    owner_references: tuple[OwnerReference, ...] = ()

    @property
    def created(self) -> float:
        return moment(self.creation_timestamp, "metadata.creationTimestamp")

    @property
    def terminating(self) -> bool:
        return self.deletion_timestamp is not None

    @property
    def controller(self) -> Owner | None:
        for ref in self.owner_references:
            if ref.controller:
                return _owner(ref.kind, ref.name, ref.uid, ref.api_version)
        return None


class Object(Wire):
    metadata: Metadata


class Condition(Wire):
    type: str = ""
    status: str = ""
    reason: str = ""
    last_transition_time: str | None = None

    def since(self, otherwise: float) -> float:
        return moment(self.last_transition_time, "status.conditions") or otherwise


class Expression(Wire):
    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()


class LabelSelector(Wire):
    match_labels: dict[str, str] = field(default_factory=dict)
    match_expressions: tuple[Expression, ...] = ()


class NodeSelectorTerm(Wire):
    match_expressions: tuple[Expression, ...] = ()
    match_fields: tuple[Expression, ...] = ()

    def compiled(self) -> NodeTerm:
        return NodeTerm(_all_of({}, self.match_expressions), _all_of({}, self.match_fields))


class NodeSelector(Wire):
    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()

    def compiled(self) -> tuple[NodeTerm, ...]:
        return tuple(term.compiled() for term in self.node_selector_terms)


def selector(wire: LabelSelector | None) -> Selector | None:
    if wire is None:
        return None
    if wire.match_expressions:
        return _all_of(wire.match_labels, wire.match_expressions)
    return _matching(tuple(wire.match_labels.items()))


@lru_cache(maxsize=16)  # A workload's constraints tend to repeat its selector.
def _matching(labels: tuple[tuple[str, str], ...]) -> Selector:
    return _all_of(dict(labels), ())


def _all_of(labels: Labels, expressions: Iterable[Expression]) -> Selector:
    more = [Requirement(e.key, e.operator, tuple(sorted(e.values))) for e in expressions]
    return shared(Selector.of(labels, *more))


@lru_cache(maxsize=256)  # Pods of one workload often share their times, and then one float.
def moment(text: str | None, where: str) -> float:
    """A time in Unix seconds; 0 where there is none."""
    if not text:
        return 0.0
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        if _YEAR_OUT_OF_RANGE.match(text):
            return 0.0
        raise ValueError(f"{where}: {text!r} is not a time such as 2030-01-31T12:00:00Z") from None
    seconds = (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()
    return min(max(seconds, 0.0), _LATEST)


def thousandths(quantities: Quantities, where: str) -> dict[str, int]:
    """Kubernetes adds quantities up before it rounds them, so sums are made in thousandths."""
    found = {}
    for name, spelling in quantities.items():
        try:
            found[name] = units.quantity(spelling, milli=True)
        except ValueError as error:
            outsize = _ANY_QUANTITY.fullmatch(str(spelling))
            if not outsize:
                raise ValueError(f"{where}.{name}: {error}") from None
            size = float(outsize[1]) * units.quantity(f"1{outsize[2] or ''}", milli=True)
            found[name] = int(min(max(size, 0), MAX_INT64 * 1000))
    return found


def whole(amounts: Mapping[str, int]) -> dict[str, int]:
    """Thousandths in the model's units, sorted by name."""
    return {
        shared(name): min(amount if _is_cpu(name) else -(-amount // 1000), MAX_INT64)
        for name, amount in sorted(amounts.items())
    }


def _is_cpu(resource: str) -> bool:
    return resource in ("cpu", "requests.cpu", "limits.cpu")


class _Identity(Protocol):
    def __call__(self, value: H, /) -> H: ...


# Returns an equal value that was seen before, if any, so that only one copy is kept.
# Not `sys.intern`: on some versions of Python its strings are never freed.
shared = cast(_Identity, lru_cache(maxsize=32_768)(lambda value: value))


def shared_labels(labels: dict[str, str]) -> Labels:
    return _labels(json.encode(labels))


def own_labels(labels: dict[str, str]) -> Labels:
    """For labels that no other object has as a whole, such as a node's."""
    return {shared(key): shared(labels[key]) for key in sorted(labels)}


@lru_cache(maxsize=8192)  # As a key, JSON takes under half the memory that the strings would.
def _labels(encoded: bytes) -> Labels:
    return own_labels(json.decode(encoded))


@lru_cache(maxsize=16_384)
def _owner(kind: str, name: str, uid: str, api_version: str) -> Owner:
    usual = {"ReplicationController": "v1", "Node": "v1", "Job": "batch/v1"}.get(kind, "apps/v1")
    return Owner(shared(kind), name, uid, shared(api_version or usual))
