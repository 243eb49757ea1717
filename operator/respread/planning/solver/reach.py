"""Tells whether pods could go to a domain that has no usable node, if it had one.

No such node is there to filter, so only the domain's name is judged. If unsure, they could.
"""

from collections.abc import Collection, Iterator

from respread.model import marks
from respread.model.objects import Pod, Volume
from respread.model.selector import NodeTerm, Requirement, Selector
from respread.model.snapshot import Snapshot
from respread.planning.scheduler.topology import NodeCriteria


class Destination:
    """Some domains of a key, or with no `names` any but those that are `present`."""

    def __init__(self, key: str, names: Collection[str], present: Collection[str]) -> None:
        self.key, self.names, self._present = key, names, frozenset(present)

    def ruled_out_by(self, criteria: Collection[NodeCriteria]) -> bool:
        """Whether the node selector or the affinity of each of these excludes it."""
        return all(
            self._unselected(each.node_selector)
            or all(self._unselected(term.labels) for term in each.node_affinity or (NodeTerm(),))
            for each in criteria
        )

    def out_of_reach(self, snapshot: Snapshot, pod: Pod) -> bool:
        """Whether one of the pod's volumes cannot be used there."""
        return any(
            all(
                any(self._pins(snapshot, each) for each in term.labels.requirements)
                for term in volume.node_affinity
            )
            for volume in _volumes(snapshot, pod)
            if volume.node_affinity
        )

    def _unselected(self, selector: Selector) -> bool:
        return any(each.key == self.key and self._fails(each) for each in selector.requirements)

    def _pins(self, snapshot: Snapshot, requirement: Requirement) -> bool:
        if requirement.operator != "In":
            return False
        if requirement.key == marks.HOSTNAME:
            hosts = filter(None, map(snapshot.nodes.get, requirement.values))
            return not any(host.labels.get(self.key) in self.names for host in hosts)
        # A storage driver has a key of its own for the zone, with the same values.
        return not self._present.isdisjoint(requirement.values) and self._fails(requirement)

    def _fails(self, requirement: Requirement) -> bool:
        if self.names:
            return not any(requirement.matches({requirement.key: name}) for name in self.names)
        return requirement.operator == "In" and self._present.issuperset(requirement.values)


def _volumes(snapshot: Snapshot, pod: Pod) -> Iterator[Volume]:
    for name in pod.claims:
        claim = snapshot.claims.find(pod.namespace, name)
        if claim and (volume := snapshot.volumes.get(claim.volume or "")):
            yield volume
