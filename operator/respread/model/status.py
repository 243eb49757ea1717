"""A policy's status, as it is stored."""

from msgspec import Struct, field


class Part(Struct, frozen=True, rename="camel", omit_defaults=True):
    """A part of the status."""


class Condition(Part, frozen=True):
    type: str
    status: str
    reason: str
    message: str
    last_transition_time: str
    observed_generation: int


class ConstraintStatus(Part, frozen=True):
    topology_key: str
    max_skew: int
    skew: int
    skew_after: int
    domains: dict[str, int]
    omitted_domains: int = 0
    unavailable: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()


class MoveStatus(Part, frozen=True):
    pod: str
    source: str = field(name="from")
    target: str = field(name="to")
    strategy: str | None = None
    step: str | None = None


class BlockerStatus(Part, frozen=True):
    reason: str
    message: str


class PlaceholderStatus(Part, frozen=True):
    name: str
    topology_key: str
    domain: str
    node: str | None = None


class BindingStatus(Part, frozen=True):
    pod: str
    node: str


class GroupStatus(Part, frozen=True):
    name: str
    reason: str
    message: str
    pods: int
    pending: int = 0
    shadowed_by: str | None = None
    constraints: tuple[ConstraintStatus, ...] = ()
    in_flight: tuple[MoveStatus, ...] = ()
    moves: tuple[MoveStatus, ...] = ()
    omitted_moves: int = 0
    blockers: tuple[BlockerStatus, ...] = ()
    advice: tuple[str, ...] = ()
    placeholders: tuple[PlaceholderStatus, ...] = ()
    bindings: tuple[BindingStatus, ...] = ()


class Status(Part, frozen=True):
    observed_generation: int = -1
    skew: int | None = None
    conditions: tuple[Condition, ...] = ()
    groups: tuple[GroupStatus, ...] = ()
    omitted_groups: int = 0
