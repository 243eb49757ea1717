"""Everything known of the cluster, indexed for planning."""

from collections.abc import Iterable, Iterator, Mapping
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

from respread.model.hpa import Hpa
from respread.model.objects import (
    Budget,
    Claim,
    Namespace,
    Node,
    Owner,
    Pod,
    Quota,
    Service,
    UnreadableKind,
    Volume,
    Workload,
)
from respread.model.pause import PAUSE_NAME, Pause
from respread.model.policy import InvalidPolicy, Policy
from respread.model.records import Record
from respread.model.selector import Selector
from respread.model.shape import Anchor, Requests

Item = (
    Node
    | Pod
    | Workload
    | Budget
    | Service
    | Claim
    | Volume
    | Quota
    | Namespace
    | Policy
    | InvalidPolicy
    | Record
    | Hpa
    | UnreadableKind
    | Pause
)
T = TypeVar("T")
K = TypeVar("K")

_NOTHING: Mapping[Any, Any] = {}
_FLAT = (Node, Volume, Namespace, UnreadableKind, Pause)


class Change(NamedTuple):
    old: Item | None
    new: Item | None


class Shelves(dict[K, dict[str, T]]):
    """A two-level index: key, then name. A key with no entries is removed."""

    def on(self, shelf: K) -> Mapping[str, T]:
        return self.get(shelf, _NOTHING)

    def find(self, shelf: K, key: str) -> T | None:
        return self.get(shelf, _NOTHING).get(key)

    def every(self) -> Iterator[T]:
        for shelf in self.values():
            yield from shelf.values()

    def set(self, shelf: K, key: str, item: T | None) -> None:
        if item is not None:
            if shelf in self:
                self[shelf][key] = item
            else:
                self[shelf] = {key: item}
        elif shelf in self:
            self[shelf].pop(key, None)
            if not self[shelf]:
                del self[shelf]


class Snapshot:
    """The indexed cluster state. Only `put` and `remove` write it; planning only reads."""

    def __init__(self, items: Iterable[Item] = ()) -> None:
        self.nodes: dict[str, Node] = {}
        self.volumes: dict[str, Volume] = {}
        self.namespaces: dict[str, Namespace] = {}
        self.unreadable: dict[str, UnreadableKind] = {}
        self._pauses: dict[str, Pause] = {}
        # By namespace, then by name.
        self.pods = Shelves[str, Pod]()
        self.workloads = Shelves[str, Workload]()  # named "Kind/name"
        self.budgets = Shelves[str, Budget]()
        self.services = Shelves[str, Service]()
        self.claims = Shelves[str, Claim]()
        self.quotas = Shelves[str, Quota]()
        self.hpas = Shelves[str, Hpa]()
        self.policies = Shelves[str, Policy | InvalidPolicy]()
        self.records = Shelves[str, Record]()  # named as their group

        # Finished pods are in none of these.
        self.pods_on = Shelves[str, Pod]()  # node -> uid -> pod
        self.nominees = Shelves[str, Pod]()  # node -> uid -> pod that is nominated to it
        self.unschedulable = Shelves[str, Pod]()  # namespace -> pods that the scheduler refused
        self.unbound_placeholders = Shelves[str, Pod]()  # namespace -> name
        self.pods_of = Shelves[tuple[str, str], Pod]()  # (namespace, "Kind/name" or "") -> name
        self.repelling = Shelves[str, Pod]()  # namespace -> bound pods with hard anti-affinity
        self.repellers = Shelves[Anchor, Pod]()  # the same pods, by the labels they match, then uid
        self.mounting = Shelves[tuple[str, str], Pod]()  # (namespace, claim) -> uid -> bound pod
        self.used: dict[str, dict[str, int]] = {}  # node -> requests of its pods, with "pods"
        self.children = Shelves[tuple[str, str], Workload]()  # keyed as `pods_of`
        self.hpas_of = Shelves[tuple[str, str], Hpa]()  # (namespace, "Kind/name") -> name
        # (namespace, key, value) -> owners with such a pod -> how many. Counting owners, not
        # pods, keeps it small.
        self._labelled: dict[tuple[str, str, str], dict[str, int]] = {}
        self._last_counted: tuple[object, list[dict[str, int]]] = (None, [])
        # Rises whenever a node is added, changed or removed: a key for caches.
        self.node_version = 0
        self.version = 0  # likewise, for any object
        for item in items:
            self.put(item)

    @property
    def pause(self) -> Pause | None:
        """The pause in force. Whoever puts one in removes it when its time is up."""
        return self._pauses.get(PAUSE_NAME)

    def put(self, item: Item) -> Change | None:
        """Adds or updates an object. Returns None when nothing that matters has changed."""
        old: Item | None
        if type(item) is Pod:  # by far the most
            old = self.pods.get(item.namespace, _NOTHING).get(item.name)
            if old is not None and old == item:
                return None
            self._store_pod(item, old, item)
        elif (old := self.current(item)) == item:
            return None
        else:
            self._store(item, old, item)
        self.version += 1
        return Change(old, item)

    def remove(self, item: Item) -> Change | None:
        """Removes whatever is held under the item's name."""
        old = self.current(item)
        if old is None:
            return None
        self._store(item, old, None)
        self.version += 1
        return Change(old, None)

    def current(self, item: Item) -> Item | None:
        """What is held under the item's name."""
        found: Item | None
        if type(item) is Pod:
            found = self.pods.find(item.namespace, item.name)
        elif isinstance(item, _FLAT):
            found = self._flat(item).get(item.name)
        else:
            found = self._shelves(item).find(item.namespace, _name(item))
        return found

    def workload(self, namespace: str, ref: Owner) -> Workload | None:
        """The workload that `ref` names, unless it is another of the same name."""
        found = self.workloads.find(namespace, str(ref))
        if found is None or (found.uid and ref.uid and found.uid != ref.uid):
            return None
        return found

    def select(self, namespace: str, selector: Selector) -> list[Pod]:
        """The pods that match and have not finished."""
        fewest: dict[str, int] | None = None
        for requirement in selector.requirements:
            if requirement.operator == "In":
                owners: dict[str, int] = {}
                for value in requirement.values:
                    owners |= self._labelled.get((namespace, requirement.key, value), _NOTHING)
                if fewest is None or len(owners) < len(fewest):
                    fewest = owners
        if fewest is None:
            pods = [pod for pod in self.pods.on(namespace).values() if not pod.finished]
        else:
            pods = []
            for owner in fewest:
                pods += self.pods_of.on((namespace, owner)).values()
        label_sets = {id(pod.labels): pod.labels for pod in pods}  # Like pods share one copy.
        missed = {key for key, labels in label_sets.items() if not selector.matches(labels)}
        return [pod for pod in pods if id(pod.labels) not in missed] if missed else pods

    def _flat(self, item: Node | Volume | Namespace | UnreadableKind | Pause) -> dict[str, Any]:
        if isinstance(item, Pause):
            return self._pauses
        if isinstance(item, UnreadableKind):
            return self.unreadable
        if isinstance(item, Node):
            return self.nodes
        return self.volumes if isinstance(item, Volume) else self.namespaces

    def _shelves(self, item: Item) -> Shelves[str, Any]:
        shelves: Shelves[str, Any] = getattr(self, _SHELVES[type(item)])
        return shelves

    def _store(self, like: Item, old: Any, new: Any) -> None:
        if type(like) is Pod:
            self._store_pod(like, old, new)
            return
        if isinstance(like, _FLAT):
            if new is None:
                del self._flat(like)[like.name]
            else:
                self._flat(like)[like.name] = new
            self.node_version += isinstance(like, Node)
            return
        self._shelves(like).set(like.namespace, _name(like), new)
        for item, entry in ((old, None), (new, new)):
            if isinstance(item, Workload) and item.owner:
                self.children.set((item.namespace, str(item.owner)), _name(item), entry)
            elif isinstance(item, Hpa):
                self.hpas_of.set((item.namespace, item.workload), item.name, entry)

    def _store_pod(self, like: Pod, old: Pod | None, new: Pod | None) -> None:
        self.pods.set(like.namespace, like.name, new)
        recount = old is None or new is None or _COUNTED(old) != _COUNTED(new)
        if old is not None and not old.finished:
            self._index_pod(old, -1, recount)
        if new is not None and not new.finished:
            self._index_pod(new, 1, recount)

    def _index_pod(self, pod: Pod, sign: int, recount: bool) -> None:
        entry = pod if sign > 0 else None
        owner = f"{pod.owner.kind}/{pod.owner.name}" if pod.owner else ""
        self.pods_of.set((pod.namespace, owner), pod.name, entry)
        if recount:
            self._count_labels(pod, owner, sign)
            if pod.node:
                self._count_requests(pod.node, pod.held_requests or pod.shape.requests, sign)
        if pod.unschedulable_since is not None:
            self.unschedulable.set(pod.namespace, pod.name, entry)
        if pod.node:
            self.pods_on.set(pod.node, pod.uid, entry)
            for claim in pod.claims:
                self.mounting.set((pod.namespace, claim), pod.uid, entry)
            if pod.shape.anti_affinity:
                self.repelling.set(pod.namespace, pod.name, entry)
                for term in pod.shape.anti_affinity:
                    for anchor in term.anchors(pod.namespace):
                        self.repellers.set(anchor, pod.uid, entry)
            return
        if pod.nominated:
            self.nominees.set(pod.nominated, pod.uid, entry)
        if pod.placeholder:
            self.unbound_placeholders.set(pod.namespace, pod.name, entry)

    def _count_requests(self, node: str, requests: Requests, sign: int) -> None:
        if sign > 0 and (row := self.used.get(node)):
            row["pods"] += 1
            for resource, amount in requests:
                row[resource] = row.get(resource, 0) + amount
        else:
            _tally(self.used, node, (*requests, ("pods", 1)), sign)

    def _count_labels(self, pod: Pod, owner: str, sign: int) -> None:
        source, (last, rows) = (owner, pod.namespace, pod.labels), self._last_counted
        if sign > 0 and source == last:  # In a list, siblings follow each other.
            for owners in rows:
                owners[owner] += 1
            return
        rows = []
        for key, value in pod.labels.items():
            label = (pod.namespace, key, value)
            owners = self._labelled.setdefault(label, {})
            owners[owner] = owners.get(owner, 0) + sign
            rows.append(owners)
            if not owners[owner]:
                del owners[owner]
                if not owners:
                    del self._labelled[label]
        self._last_counted = (source, rows) if sign > 0 else (None, [])


_COUNTED = attrgetter("finished", "owner", "labels", "node", "held_requests", "shape")
_SHELVES: dict[type, str] = {
    Workload: "workloads",
    Budget: "budgets",
    Service: "services",
    Claim: "claims",
    Quota: "quotas",
    Hpa: "hpas",
    Policy: "policies",
    InvalidPolicy: "policies",
    Record: "records",
}


def _name(item: Item) -> str:
    if isinstance(item, Workload):
        return f"{item.kind}/{item.name}"
    return item.group if isinstance(item, Record) else item.name


def _tally(
    totals: dict[K, dict[str, int]], key: K, amounts: Iterable[tuple[str, int]], sign: int
) -> None:
    if (row := totals.get(key)) is None:
        row = totals[key] = {}
    for name, amount in amounts:
        if total := row.get(name, 0) + sign * amount:
            row[name] = total
        else:
            row.pop(name, None)
    if not row:
        del totals[key]
