"""Remembers a group's makeup, so that a pod that comes or goes need not form it again."""

from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import replace

from respread.model.group import Group
from respread.model.objects import Pod
from respread.planning.cache.entries import Entry
from respread.planning.workloads.overlap import selector_of
from respread.planning.workloads.platforms import platform_of
from respread.planning.workloads.replacement import COPIED_FROM_NODE
from respread.planning.workloads.workload_index import WorkloadIndex

# With the labels, all that a group's members, rules and template take from a pod.
_MAKEUP = attrgetter("owner", "shape")


class SettledGroup(NamedTuple):
    """One workload whose pods are all alike. It holds for as long as only such pods change."""

    without_pods: Group
    makeup: object
    ignored: tuple[str, ...]  # keys of labels in which its pods may differ
    inactive: Entry  # its last entry that was not active

    @classmethod
    def of(cls, index: WorkloadIndex, group: Group, inactive: Entry) -> "SettledGroup | None":
        member, *others = group.members
        if others or member.workload is None or not member.pods:
            return None
        ignored = tuple(key for key in COPIED_FROM_NODE if not _reads(group, key))
        makeup = _makeup(index.pods(group.namespace, group.name), ignored)
        if makeup is None:
            return None
        return cls(replace(group, members=(replace(member, pods=()),)), makeup, ignored, inactive)

    def now(self, index: WorkloadIndex) -> Group | None:
        """Returns the group with the pods that it has now, unless one is unlike the others."""
        group, snapshot = self.without_pods, index.snapshot
        pods = index.pods(group.namespace, group.name)
        policy = snapshot.policies.find(group.namespace, group.policy.name)
        if policy is not group.policy or _makeup(pods, self.ignored) != self.makeup:
            return None
        group = replace(group, members=(replace(group.members[0], pods=tuple(pods)),))
        return replace(group, platform=platform_of(snapshot, group, index.domain_counts()))


def _reads(group: Group, key: str) -> bool:
    """Whether a label of the pods has a part in the group's members, rules or template."""
    if group.template is None or key in group.template.labels:
        return True
    spreads = group.pods[0].shape.spreads
    selectors = (selector_of(group.policy), *(spread.selector for spread in spreads))
    return any(selector and selector.uses(key) for selector in selectors) or any(
        key in spread.match_label_keys for spread in spreads
    )


def _makeup(pods: Sequence[Pod], ignored: tuple[str, ...]) -> object:
    """Returns what the pods share, or None if they differ or none is live."""
    found = list(map(_MAKEUP, pods))
    if not any(pod.live for pod in pods) or found.count(found[0]) != len(found):
        return None
    label_sets = {id(pod.labels): pod.labels for pod in pods}.values()
    first, *others = ({k: v for k, v in each.items() if k not in ignored} for each in label_sets)
    return (found[0], first) if all(each == first for each in others) else None
