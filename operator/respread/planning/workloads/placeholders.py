"""Finds the placeholders that a group has."""

from collections.abc import Iterable

from respread.model import marks
from respread.model.group import Group
from respread.model.keys import kind_and_name
from respread.model.objects import Pod
from respread.model.records import Move
from respread.model.snapshot import Snapshot


def placeholders_of(snapshot: Snapshot, group: Group) -> list[Pod]:
    """The group's placeholders by name, terminating ones too."""
    pods = snapshot.pods_of.on((group.namespace, "/".join(kind_and_name(group.policy.name))))
    if not pods:
        return []
    digest = marks.group_digest(group.name)
    own = (pod for pod in pods.values() if pod.labels.get(marks.PLACEHOLDER_GROUP) == digest)
    return sorted(own, key=lambda pod: pod.name)


def not_in_use(placeholders: Iterable[Pod], in_flight: Iterable[Move]) -> list[Pod]:
    """Those that are live, and whose room no move in flight is taking."""
    in_use = {move.placeholder for move in in_flight}
    return [pod for pod in placeholders if pod.live and pod.name not in in_use]
