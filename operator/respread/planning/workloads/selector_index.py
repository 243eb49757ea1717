"""Finds the selectors that match some labels without trying every one."""

from collections.abc import Hashable
from typing import Generic, TypeVar

from respread.model.selector import Labels, Selector

K = TypeVar("K", bound=Hashable)
_Slot = tuple[str, str] | None


class SelectorIndex(Generic[K]):
    """Each selector is filed under the values of one `In` requirement, if it has any."""

    def __init__(self) -> None:
        self._slots: dict[_Slot, set[tuple[K, Selector]]] = {}
        self._filed: dict[K, list[tuple[_Slot, Selector]]] = {}

    def __bool__(self) -> bool:
        return bool(self._filed)

    def set(self, key: K, *selectors: Selector) -> None:
        """Replaces the key's selectors. With none, forgets the key."""
        for slot, selector in self._filed.pop(key, ()):
            self._slots[slot].remove((key, selector))
            if not self._slots[slot]:
                del self._slots[slot]
        for selector in {*selectors}:
            for slot in self._least_crowded(selector):
                self._slots.setdefault(slot, {*()}).add((key, selector))
                self._filed.setdefault(key, []).append((slot, selector))

    def matching(self, labels: Labels) -> frozenset[K]:
        return frozenset(
            key
            for slot in (None, *labels.items())
            for key, selector in self._slots.get(slot, ())
            if selector.matches(labels)
        )

    def _least_crowded(self, selector: Selector) -> list[_Slot]:
        choices: list[list[_Slot]] = [
            [(requirement.key, value) for value in {*requirement.values}]
            for requirement in selector.requirements
            if requirement.operator == "In"
        ]
        return min(
            choices,
            key=lambda slots: sum(len(self._slots.get(slot, ())) for slot in slots),
            default=[None],
        )
