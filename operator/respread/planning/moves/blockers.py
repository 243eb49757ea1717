"""Types that say why a move is blocked, and helpers to word their messages."""

from collections.abc import Iterable

from msgspec import Struct

from respread.model.reasons import Reason

_NAMES_SHOWN = 3


class MoveBlocker(Struct, frozen=True):
    """One cause for which a move may not start. The message has no time in it but absolute ones."""

    reason: Reason
    message: str
    until: float | None = None  # when time alone ends it


class SurgeObstacle(Struct, frozen=True):
    """Why a move cannot surge."""

    why: str
    remedy: str
    passing: bool = False  # it ends when pods that are on their way out have gone
    placement: bool = False  # another pod or target might not meet it
    until: float | None = None
    awaited: str = "old pods to go"  # what ends it, if it is passing
    slow: bool = False  # passing, but only when another group gets to move


def some(names: Iterable[str], most: int = _NAMES_SHOWN) -> str:
    """A few of the names, for a message of bounded length."""
    found = sorted(names)
    shown = ", ".join(found[:most])
    return shown if len(found) <= most else f"{shown} and {len(found) - most} more"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def sentence(message: str) -> str:
    """Adds a capital and a full stop. A field's name keeps its spelling."""
    opening = message[:1] if message.startswith("spec.") else message[:1].upper()
    return f"{opening}{message[1:].removesuffix('.')}."
