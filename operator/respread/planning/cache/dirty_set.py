"""Collects the changes to the snapshot that are yet to be planned for."""

from collections.abc import Iterator

from msgspec.structs import replace

from respread.model import marks, objects
from respread.model.hpa import Hpa
from respread.model.keys import GroupKey, PolicyKey
from respread.model.objects import Budget, Node, Pod, Service, UnreadableKind, Workload
from respread.model.pause import Pause
from respread.model.policy import InvalidPolicy, Policy
from respread.model.records import Record, Step
from respread.model.snapshot import Change, Item
from respread.planning.cache.capacity import CapacityChanges
from respread.planning.cache.dependency_index import ACTIVE, DependencyIndex, Topic, repelled_by
from respread.planning.cache.plan_queue import PlanKey
from respread.planning.workloads.budget_index import BudgetIndex
from respread.planning.workloads.hpas import answers_alike
from respread.planning.workloads.workload_index import UNOWNED, WorkloadIndex


class DirtySet:
    """Marks what has changed, at a cost that does not grow with the groups affected."""

    def __init__(
        self,
        workload_index: WorkloadIndex,
        budget_index: BudgetIndex,
        dependencies: DependencyIndex,
        capacity: CapacityChanges,
    ) -> None:
        self._workload_index, self._budget_index = workload_index, budget_index
        self._dependencies, self._capacity = dependencies, capacity
        self.clear()

    def clear(self) -> None:
        self.policies: set[PolicyKey] = set()
        self.workloads: set[GroupKey] = set()
        self.edited: set[GroupKey] = set()  # workloads in which more than pods changed
        self.readiness: set[GroupKey] = set()  # workloads in which nothing else changed
        self.records: set[GroupKey] = set()
        self.keys: set[PlanKey] = set()
        self.counting: set[PlanKey] = set()  # count a changed pod, and may name it in a blocker
        self.if_active: set[PlanKey] = set()  # concerned only if they look at room and affinities
        self.topics: set[Topic] = set()
        self.nodes = False

    def __bool__(self) -> bool:
        marked = self.policies or self.workloads or self.readiness or self.records
        keys = self.keys or self.counting or self.if_active
        return bool(marked or keys or self.topics or self._capacity or self.nodes)

    def note(self, change: Change) -> None:
        old, new = change
        match item := new or old:
            case Pod():
                versions = [pod for pod in change if isinstance(pod, Pod)]
                self._pod(versions, versions[0] if old else None)
            case Node():
                # Our own taint must not change any plan.
                self.nodes |= not (
                    isinstance(old, Node) and new and replace(old, closed_by=item.closed_by) == new
                )
            case Policy() | InvalidPolicy():
                self._workload_index.reindex_policy(item.namespace, item.name)
                self.policies.add(PolicyKey(item.namespace, item.name))
                if item.namespace not in self._workload_index.snapshot.policies:
                    self._budget_index.forget(item.namespace)
            case Pause():
                # As if each had changed, so that no plan from before is taken for current.
                policies = self._workload_index.snapshot.policies.every()
                self.policies.update(PolicyKey(each.namespace, each.name) for each in policies)
            case Record():
                self.records.add(GroupKey(item.namespace, item.group))
                self.workloads.add(GroupKey(item.namespace, item.group))
                self.edited.add(GroupKey(item.namespace, item.group))
                if _progress(old) != _progress(new):
                    self._mark(("records", item.namespace))
            case Hpa():
                self._hpa([hpa for hpa in change if isinstance(hpa, Hpa)])
            case UnreadableKind():
                self._mark(ACTIVE)
            case None:
                pass
            case _:
                if isinstance(item, Workload):
                    self.edited.update(self._refile(item.namespace, str(item.ref)))
                elif isinstance(item, Budget | Service):
                    self._budget_index.reindex(item)
                self.topics.update(_topics_of(change, item))

    def _pod(self, versions: list[Pod], old: Pod | None) -> None:
        first, last = versions[0], versions[-1]
        self._mark(("pods", last.namespace))
        changed = len(versions) == 2
        selecting = list(self._dependencies.selecting(last))
        self.counting.update(selecting)
        for name in (*first.claims, *last.claims):
            claim = self._workload_index.snapshot.claims.find(last.namespace, name)
            if claim and not claim.multi_node:  # Even a user's readiness can pin other pods.
                self._mark(("claim", last.namespace, name))
        only_readiness = changed and replace(first, ready_since=last.ready_since) == last
        if only_readiness and not last.placeholder:
            if (workload := self._workload_index.workload_of(last)) is not None:
                self.readiness.add(GroupKey(last.namespace, workload))
            return
        # A terminating pod has long stopped counting. When it goes, it only frees its place.
        only_room = (
            old is not None and not changed and old.terminating and self._has_identical_sibling(old)
        )
        own: list[GroupKey] = []
        if only_room and (workload := self._workload_index.workload_of(last)) is not None:
            self.readiness.add(GroupKey(last.namespace, workload))
        else:
            for owner in {first.owner, last.owner}:
                own += self._refile(last.namespace, str(owner or UNOWNED))
        for pod in versions:
            if pod.placeholder:
                digest = pod.labels.get(marks.PLACEHOLDER_GROUP)
                self._mark(("placeholders", pod.namespace, digest))
        if changed and _footprint(first) == _footprint(last):
            return
        if first.labels != last.labels:
            selecting += self._dependencies.selecting(first)
        others = [key for key in selecting if (key.namespace, key.workload) not in own]
        (self.if_active if only_room else self.keys).update(others)
        for pod in versions:
            for topic in repelled_by(pod):
                self._mark(topic)
            if node := pod.node or pod.nominated:
                self._mark(("pods on", node))
                self._capacity.add(node, old if pod is old else None)

    def _hpa(self, versions: list[Hpa]) -> None:
        """Marks plans with moves, if the HPA's new reading changes whether a surge is safe."""
        snapshot, first, last = self._workload_index.snapshot, versions[0], versions[-1]
        if not self._dependencies.in_topic(("moves", last.namespace)):
            return
        if len(versions) == 1 or not answers_alike(snapshot, first, last):
            self.topics.add(("moves", last.namespace))

    def _has_identical_sibling(self, pod: Pod) -> bool:
        """Whether a live pod of the same owner has the same labels and spec."""
        siblings = self._workload_index.snapshot.pods_of.on((pod.namespace, str(pod.owner)))
        like = pod.owner, pod.labels, pod.shape
        return any(p.live and (p.owner, p.labels, p.shape) == like for p in siblings.values())

    def _mark(self, topic: Topic) -> None:
        if self._dependencies.in_topic(topic):
            self.topics.add(topic)

    def _refile(self, namespace: str, controller: str) -> list[GroupKey]:
        """Marks and returns the workloads that the controller belongs to, or did until now."""
        found = self._workload_index.reindex_controller(namespace, controller)
        names = [GroupKey(namespace, workload) for workload in found]
        self.workloads.update(names)
        return names


def _footprint(pod: Pod) -> tuple[object, ...]:
    """Returns the fields of a pod that another workload's plan depends on."""
    place = (pod.node, pod.nominated, pod.terminating, pod.finished)
    return pod.uid, place, pod.owner, pod.labels, pod.shape, pod.held_requests


def _progress(record: Item | None) -> tuple[object, ...]:
    """Returns the fields of a record that another group's choice of strategy depends on."""
    moves = record.moves if isinstance(record, Record) else ()
    return tuple((move.id, move.step is Step.STARTING, move.parked) for move in moves)


def _topics_of(change: Change, item: Item) -> Iterator[Topic]:
    """Yields the topics of a change to anything but a pod, a node, a policy or a record."""
    old, new = change
    match item:
        case Budget() if isinstance(old, Budget) and new and old.selector == item.selector:
            yield "budget", item.namespace, item.name
        case Budget() | Service() | objects.Quota():
            yield "moves", item.namespace
        case objects.Claim():
            yield "claim", item.namespace, item.name
        case objects.Volume():
            yield "volume", item.name
        case Workload():
            yield "pods", item.namespace
            resized = not (isinstance(old, Workload) and new) or old.replicas != item.replicas
            if resized and item.owner and item.kind != "ReplicaSet":
                yield "moves", item.namespace  # Its size says whether its owner's HPA scales it.
        case objects.Namespace():
            yield ACTIVE
