"""Removes our gates, labels and taints that no move accounts for, and records no longer needed."""

from typing import NamedTuple

import structlog

from respread.control.context import Context
from respread.control.moves import history, removal
from respread.control.refused_writes import reporting_refusal
from respread.control.state.live_check import live_pod
from respread.control.workqueue import RetryLaterError
from respread.kube.decode import KINDS
from respread.kube.resources import nodes, pods
from respread.model import marks
from respread.model.objects import Node, Pod, Workload
from respread.model.records import Record
from respread.model.snapshot import Item, Snapshot
from respread.planning.workloads.owners import REPLACING_KINDS
from respread.planning.workloads.protections import by_mark, marked_above
from respread.planning.workloads.recognition import replacement_of

log = structlog.get_logger()


class Marked(NamedTuple):
    """A pod or node that carries a gate, release label or taint of ours."""

    namespace: str  # empty for a node
    name: str

    def __str__(self) -> str:
        return f"pod {self.namespace}/{self.name}" if self.namespace else f"node {self.name}"


def _marked(item: Item | None) -> Marked | None:
    match item:
        case Pod() as pod if not pod.terminating and (pod.released or marks.GATE in pod.gates):
            return Marked(pod.namespace, pod.name)
        case Node() as node if node.closed_by is not None:
            return Marked("", node.name)
    return None


def _has_custom_owner(snapshot: Snapshot, record: Record) -> bool:
    """A custom kind may have the name of a watched one, as OpenKruise's StatefulSet does."""
    key = record.namespace, record.group
    owned: list[Pod | Workload] = [
        *snapshot.pods_of.on(key).values(),
        *snapshot.children.on(key).values(),
    ]
    owners = (each.owner for each in owned if each.owner)
    return any((owner.api_version, owner.kind) not in REPLACING_KINDS for owner in owners)


class GarbageCollector:
    def __init__(self, context: Context) -> None:
        self._context = context
        everything: list[Item] = [*context.snapshot.pods.every(), *context.snapshot.nodes.values()]
        self._marked = {key for item in everything if (key := _marked(item))}

    def note(self, item: Item | None) -> Marked | None:
        """Remember a changed object, and return its key, if it carries a mark."""
        if key := _marked(item):
            self._marked.add(key)
        return key

    def marked(self) -> set[Marked]:
        return set(self._marked)

    async def reconcile(self, key: Marked) -> None:
        snapshot = self._context.snapshot
        item = snapshot.pods.find(*key) if key.namespace else snapshot.nodes.get(key.name)
        if _marked(item) is None:
            self._marked.discard(key)
        elif isinstance(item, Pod):
            with reporting_refusal(self._context, item, f"clean up pod {item.name}"):
                await self._reconcile_pod(item)
        elif isinstance(item, Node):
            with reporting_refusal(self._context, None, f"reopen node {item.name}"):
                await self._reconcile_node(item)

    def useless_records(self, namespace: str | None = None) -> list[Record]:
        """List the records of deleted workloads; at start-up (no namespace), spent ones too."""
        snapshot, now = self._context.snapshot, self._context.clock()
        records = snapshot.records.on(namespace).values() if namespace else snapshot.records.every()
        unreadable = self._context.record_cache.unreadable

        def useless(record: Record) -> bool:
            if record.moves or (record.namespace, record.group) in unreadable:
                return False
            watched = record.group.partition("/")[0] in KINDS
            missing = watched and not snapshot.workloads.find(record.namespace, record.group)
            if missing and not _has_custom_owner(snapshot, record):
                return True
            return namespace is None and history.spent(record, now)

        return list(filter(useless, records))

    async def _reconcile_pod(self, pod: Pod) -> None:
        context = self._context
        moves = context.record_cache.moves_in(pod.namespace)
        if marks.GATE in pod.gates:
            owned = context.snapshot.pods_of.on((pod.namespace, str(pod.owner))).values()
            if not any(replacement_of(move, owned, moves) == pod for move in moves):
                await pods.lift_gate(context.api, pod)
        if pod.released and pod.finished:
            # No ReplicaSet would remove it, and a Deployment removes no pods.
            if pod.owner and pod.owner.kind == "Deployment":
                await removal.remove_failed(context.api, pod)
            return
        if not self._is_stray(pod):
            return
        if any(namespace == pod.namespace for namespace, _ in context.record_cache.unreadable):
            return
        # Anyone who may edit the pod can forge the label. So with no record, the most that we
        # do is count it toward the matching ReplicaSet of the Deployment that already owns it.
        template_hash = pod.labels[marks.RELEASED]
        for child in list(context.snapshot.children.on((pod.namespace, str(pod.owner))).values()):
            matches = child.name == f"{child.owner and child.owner.name}-{template_hash}"
            if matches and not child.terminating:
                await self._resolve_stray(pod, child.name)

    def _is_stray(self, pod: Pod) -> bool:
        moves = self._context.record_cache.moves_in(pod.namespace)
        return pod.live and pod.released and all(move.pod_uid != pod.uid for move in moves)

    async def _resolve_stray(self, cached: Pod, replica_set: str, rereads: int = 0) -> None:
        api = self._context.api
        outdated = removal.expiry(self._context.clock, rereads)
        revision = await removal.read_revision(api, cached, replica_set)
        # Read last. The cache may not show yet that the last leader has given the pod back.
        pod = await live_pod(api, cached.namespace, cached.name, cached.uid)
        if pod is None or not self._is_stray(pod):
            return
        revision = revision._replace(released=pod)
        if revision.replica_set is None:
            raise RetryLaterError(f"{pod.name} has no ReplicaSet to go back to")
        if revision.takes_back_safely:
            if await removal.give_back(api, revision, outdated):
                log.info("gave back a stray pod", namespace=pod.namespace, pod=pod.name)
            else:
                await self._resolve_stray(pod, replica_set, rereads + 1)
        elif by_mark(pod, self._context.clock()):
            raise RetryLaterError(f"{pod.name} is surplus, but marked {pod.protected_by}")
        elif where := marked_above(self._context.snapshot, pod):
            raise RetryLaterError(f"{pod.name} is surplus, but {where} is marked {marks.PROTECT}")
        elif error := (await removal.evict(api, pod)).error:
            raise error
        else:
            log.info("evicted a stray pod", namespace=pod.namespace, pod=pod.name)

    async def _reconcile_node(self, node: Node) -> None:
        records = self._context.snapshot.records.every()
        if not any(move.id == node.closed_by for record in records for move in record.moves):
            await nodes.reopen(self._context.api, node.name, node.closed_by or "")
