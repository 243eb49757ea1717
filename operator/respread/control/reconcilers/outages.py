"""Records outages and drains, so that skew which returns through them causes no backoff."""

from collections import deque
from collections.abc import Callable

from respread.control.context import Context
from respread.control.moves import history
from respread.model.keys import GroupKey
from respread.model.objects import Node, Pod
from respread.model.records import Record
from respread.model.snapshot import Change, Item
from respread.planning.scheduler.topology import being_removed, unavailable
from respread.planning.workloads.owners import top_owner

# Seconds by which the nodes' watch may trail the pods': a drain evicts right after it cordons.
NODE_WATCH_LAG = 2.0


def takes_pods_away(old: Node, new: Node | None) -> bool:
    """Returns whether the node has just failed, been cordoned or gone, other than by scale-down."""
    if new is None:
        return not being_removed(old)
    return is_out(new) and not is_out(old)


def is_out(node: Node) -> bool:
    return unavailable(node) is not None and not being_removed(node)


def _is_usable(node: Item | None) -> bool:
    return isinstance(node, Node) and unavailable(node) is None


class OutageTracker:
    def __init__(self, context: Context, store: Callable[[GroupKey], None]) -> None:
        self._context = context
        self._store = store
        self._just_left: deque[tuple[float, Pod]] = deque()

    def catch_up(self) -> None:
        """Records the outages that began while no replica led."""
        snapshot = self._context.snapshot
        for node in snapshot.nodes.values():
            if is_out(node):
                self._record_outage(node.name, *snapshot.pods_on.on(node.name).values())

    def note(self, change: Change) -> None:
        snapshot = self._context.snapshot
        old, new = change
        if isinstance(old, Pod):
            # A drain can outlast our next move, and an outage's pods go minutes after their node.
            leaves = not (isinstance(new, Pod) and new.live)
            if leaves and (node := snapshot.nodes.get(old.node or "")) and is_out(node):
                self._record_outage(node.name, old)
            elif leaves and old.namespace in snapshot.records:
                self._recently_left().append((self._context.clock(), old))
        elif isinstance(old, Node) and isinstance(new, Node | None) and takes_pods_away(old, new):
            left = [pod for _, pod in self._recently_left() if pod.node == old.name]
            self._record_outage(old.name, *snapshot.pods_on.on(old.name).values(), *left)
        elif isinstance(new, Node) and _is_usable(new) and not _is_usable(old):
            for record in list(snapshot.records.every()):
                self._save(record, history.noting_return(record, new.name))

    def _recently_left(self) -> deque[tuple[float, Pod]]:
        while self._just_left and self._just_left[0][0] < self._context.clock() - NODE_WATCH_LAG:
            self._just_left.popleft()
        return self._just_left

    def _record_outage(self, node: str, *pods: Pod) -> None:
        """Records the outage for the groups of `pods`."""
        context, snapshot = self._context, self._context.snapshot
        for pod in pods:
            if pod.namespace in snapshot.records and (owner := top_owner(snapshot, pod)):
                # Pooled workloads share the record of the first.
                plan = context.fleet.group_plan(pod.namespace, str(owner))
                group = plan.name if plan else str(owner)
                if record := snapshot.records.find(pod.namespace, group):
                    self._save(record, history.noting_outage(record, node, context.clock()))

    def _save(self, old: Record, new: Record) -> None:
        if new != old:
            self._context.record_cache.edit(
                key := GroupKey(old.namespace, old.group), lambda _: new
            )
            self._store(key)
