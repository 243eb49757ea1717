"""Notes in a group's record that a workload left short by an eviction has all its pods again."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from respread.control.context import Context
from respread.model.keys import GroupKey
from respread.model.objects import Pod, Workload
from respread.model.records import Record, Shortfall
from respread.model.snapshot import Change, Snapshot
from respread.planning.workloads.owners import pods_of_workload, replica_sets_of


def is_over(snapshot: Snapshot, namespace: str, shortfall: Shortfall) -> bool:
    ref = shortfall.workload
    pods = [pod for pod in pods_of_workload(snapshot, namespace, ref) if pod.live]
    ready = [pod for pod in pods if pod.ready and pod.uid != shortfall.pod_uid]
    if workload := snapshot.workload(namespace, ref):
        return len(ready) >= workload.replicas
    if children := replica_sets_of(snapshot, namespace, ref):
        return len(ready) >= sum(child.replicas for child in children)
    # A custom owner's replicas are not known, and neither is its deletion.
    return not pods or any(_is_new(pod, shortfall) for pod in ready)


def _is_new(pod: Pod, shortfall: Shortfall) -> bool:
    # An earlier release stored no UIDs.
    if pod.created == shortfall.newest and shortfall.newest_uids:
        return pod.uid not in shortfall.newest_uids
    return pod.created > shortfall.newest


class ShortfallTracker:
    def __init__(self, context: Context, store: Callable[[GroupKey], None]) -> None:
        self._context = context
        self._store = store
        self._namespaces: set[str] = set()  # that may have a shortfall

    def catch_up(self) -> None:
        for namespace in list(self._context.snapshot.records):
            self._review(namespace)

    def note(self, change: Change) -> None:
        match change.new or change.old:
            case Record() as record if record.shortfalls:
                self._review(record.namespace)
            case Pod() | Workload() as item if item.namespace in self._namespaces:
                self._review(item.namespace)

    def _review(self, namespace: str) -> None:
        snapshot, cache = self._context.snapshot, self._context.record_cache
        self._namespaces.discard(namespace)
        for group in [r.group for r in snapshot.records.on(namespace).values() if r.shortfalls]:
            before = cache.record(key := GroupKey(namespace, group)).shortfalls
            left = tuple(each for each in before if not is_over(snapshot, namespace, each))
            if left:
                self._namespaces.add(namespace)
            if left != before:
                cache.edit(key, partial(replace, shortfalls=left))
                self._store(key)
