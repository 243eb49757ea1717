"""The workloads of each namespace, their pods, and the policies that select them."""

from collections.abc import Collection
from itertools import filterfalse
from operator import attrgetter

from msgspec import Struct

from respread.model import marks
from respread.model.group import Member
from respread.model.objects import Owner, Pod, Workload
from respread.model.selector import Labels, Selector
from respread.model.snapshot import Snapshot
from respread.planning.workloads.like_pods import once_for_like_pods
from respread.planning.workloads.overlap import holder, selector_of
from respread.planning.workloads.owners import own_labels, top_owner
from respread.planning.workloads.rules import domain_counts
from respread.planning.workloads.selector_index import SelectorIndex

# Stands in for the workload of pods that have no controller.
UNOWNED = ""
# Pods that are tied to their nodes, and our own placeholders: there is nothing to spread.
_LEFT_OUT = ("DaemonSet", "Node", *marks.POLICY_KINDS)


class Selection(Struct, frozen=True):
    policies: frozenset[str] = frozenset()
    holder: str | None = None


class WorkloadIndex:
    """Indexes workloads by their top owner's "Kind/name". Report changes through `reindex_*`."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        # namespace -> workload -> the controllers of its pods, and the reverse.
        self._controllers: dict[str, dict[str, set[str]]] = {}
        self._tops: dict[tuple[str, str], str] = {}
        self._policies: dict[str, SelectorIndex[str]] = {}
        self._selectors: dict[tuple[str, str], Selector] = {}
        self._domain_counts: tuple[int, dict[str, int]] = (-1, {})
        for namespace, controller in snapshot.pods_of:
            self.reindex_controller(namespace, controller)
        for workload in snapshot.workloads.every():
            self.reindex_controller(workload.namespace, str(workload.ref))
        for policy in snapshot.policies.every():
            self.reindex_policy(policy.namespace, policy.name)

    def reindex_controller(self, namespace: str, controller: str) -> list[str]:
        """Updates the index after it or one of its pods changed. Returns the workloads affected."""
        before = self._tops.get((namespace, controller))
        after = self._top_of(namespace, controller)
        if before != after:
            workloads = self._controllers.setdefault(namespace, {})
            if before is not None:
                del self._tops[namespace, controller]
                workloads[before].remove(controller)
                if not workloads[before]:
                    del workloads[before]
            if after is not None:
                self._tops[namespace, controller] = after
                workloads.setdefault(after, set()).add(controller)
            if not workloads:
                del self._controllers[namespace]
        return [top for top in {before, after} if top is not None]

    def reindex_policy(self, namespace: str, name: str) -> None:
        policy = self.snapshot.policies.find(namespace, name)
        selector = selector_of(policy) if policy else None
        index = self._policies.setdefault(namespace, SelectorIndex())
        if selector is None:
            self._selectors.pop((namespace, name), None)
            index.set(name)
        else:
            self._selectors[namespace, name] = selector
            index.set(name, selector)
        if not index:
            del self._policies[namespace]

    def workloads(self, namespace: str) -> Collection[str]:
        return self._controllers.get(namespace, {}).keys()

    def workload_of(self, pod: Pod) -> str | None:
        return self._tops.get((pod.namespace, str(pod.owner or UNOWNED)))

    def pods(self, namespace: str, workload: str) -> list[Pod]:
        """Returns the workload's unfinished pods by name, whether a policy selects them or not."""
        found: dict[str, Pod] = {}
        for controller in self._controllers.get(namespace, {}).get(workload, ()):
            found.update(self.snapshot.pods_of.on((namespace, controller)))
        return list(filterfalse(attrgetter("mirror"), map(found.__getitem__, sorted(found))))

    def selection(self, namespace: str, workload: str) -> Selection:
        index = self._policies.get(namespace)
        if index is None or workload not in self.workloads(namespace):
            return Selection()
        names: set[str] = set()
        for labels in self._label_sets(namespace, workload):
            names |= index.matching(labels)
        if workload == UNOWNED:
            # Under a catch-all selector, such pods have nothing to do with one another.
            return Selection(
                frozenset(name for name in names if self._selectors[namespace, name].requirements)
            )
        policies = self.snapshot.policies.on(namespace)
        best = holder(policies[name] for name in names)
        return Selection(frozenset(names), best.name if best else None)

    def member(self, namespace: str, workload: str, policy: str) -> Member:
        """The workload, with those of its pods that the policy selects."""
        pods = self.pods(namespace, workload)
        found = self.snapshot.workloads.find(namespace, workload)
        top = top_owner(self.snapshot, pods[0]) if pods else None
        ref = found.ref if found else top or Owner("Pods", policy, api_version="v1")
        selector = self._selectors[namespace, policy]
        if selector.requirements:
            runs = once_for_like_pods(lambda pod: selector.matches(own_labels(pod)), pods)
            pods = [pod for run, selected in runs if selected for pod in run]
        return Member(ref=ref, workload=found, pods=tuple(pods))

    def domain_counts(self) -> dict[str, int]:
        if self._domain_counts[0] != self.snapshot.node_version:
            counts = domain_counts(self.snapshot.nodes.values())
            self._domain_counts = (self.snapshot.node_version, counts)
        return self._domain_counts[1]

    def _label_sets(self, namespace: str, workload: str) -> list[Labels]:
        found = self.snapshot.workloads.find(namespace, workload)
        label_sets = [found.template.labels] if found and found.template else []
        for controller in self._controllers[namespace][workload]:
            pods = self.snapshot.pods_of.on((namespace, controller)).values()
            samples = {id(pod.labels): pod for pod in pods if not pod.mirror}
            label_sets += map(own_labels, samples.values())
        return label_sets

    def _top_of(self, namespace: str, controller: str) -> str | None:
        found: Workload | None = self.snapshot.workloads.find(namespace, controller)
        if found:
            return str(found.owner) if found.kind == "ReplicaSet" and found.owner else controller
        pods = self.snapshot.pods_of.on((namespace, controller))
        if not pods:
            return None
        pod = next(iter(pods.values()))
        top = top_owner(self.snapshot, pod)
        if top is None:
            return UNOWNED
        return None if top.kind in _LEFT_OUT else str(top)
