"""Removes marks of ours that no move accounts for, and records that no workload needs."""

import time

import structlog

from respread.control import history
from respread.control.context import Context
from respread.kube import nodes, pods
from respread.kube.decode import KINDS
from respread.model import marks
from respread.model.objects import Node, Pod
from respread.model.records import Record, Step
from respread.model.snapshot import Item

log = structlog.get_logger()

# What carries a mark: a pod's namespace and name, or no namespace and a node's name.
Marked = tuple[str, str]


def marked(item: Item | None) -> Marked | None:
    match item:
        case Pod() as pod if pod.live and (pod.released or marks.GATE in pod.gates):
            return pod.namespace, pod.name
        case Node() as node if node.closed_by is not None:
            return "", node.name
    return None


class Sweep:
    def __init__(self, context: Context) -> None:
        self._context = context
        everything: list[Item] = [*context.snapshot.pods.every(), *context.snapshot.nodes.values()]
        self.suspects = {key for item in everything if (key := marked(item))}

    async def examine(self, key: Marked) -> None:
        snapshot = self._context.snapshot
        item = snapshot.pods.find(*key) if key[0] else snapshot.nodes.get(key[1])
        if marked(item) is None:
            self.suspects.discard(key)
        elif isinstance(item, Pod):
            await self._examine_pod(item)
        elif isinstance(item, Node):
            await self._examine_node(item)

    def useless_records(self, namespace: str | None = None) -> list[Record]:
        """Those of deleted workloads. With no namespace, which is at start-up, spent ones too."""
        snapshot, now = self._context.snapshot, time.time()
        records = snapshot.records.on(namespace).values() if namespace else snapshot.records.every()

        def useless(record: Record) -> bool:
            if record.moves or (record.namespace, record.group) in self._context.journal.unreadable:
                return False
            watched = record.group.partition("/")[0] in KINDS
            if watched and not snapshot.workloads.find(record.namespace, record.group):
                return True
            return namespace is None and history.spent(record, now)

        return list(filter(useless, records))

    async def _examine_pod(self, pod: Pod) -> None:
        context = self._context
        moves = context.journal.moves_in(pod.namespace)
        if marks.GATE in pod.gates:
            awaited = any(
                move.replacement_uid == pod.uid
                or (move.step is Step.STARTING and pod.owner and move.owner.uid == pod.owner.uid)
                for move in moves
            )
            if not awaited:
                await pods.lift_gate(context.api, pod)
        if not pod.released or any(move.pod_uid == pod.uid for move in moves):
            return
        if any(namespace == pod.namespace for namespace, _ in context.journal.unreadable):
            return
        # Anyone who may edit the pod can forge the label. So with no record, the most that we
        # do is give it to the matching ReplicaSet of the Deployment that already owns it.
        template_hash = pod.labels[marks.RELEASED]
        for child in list(context.snapshot.children.on((pod.namespace, str(pod.owner))).values()):
            matches = child.name == f"{child.owner and child.owner.name}-{template_hash}"
            if (
                matches
                and not child.terminating
                and await pods.restore(context.api, pod, child.ref)
            ):
                log.info("gave back a stray pod", namespace=pod.namespace, pod=pod.name)

    async def _examine_node(self, node: Node) -> None:
        records = self._context.snapshot.records.every()
        if not any(move.id == node.closed_by for record in records for move in record.moves):
            await nodes.reopen(self._context.api, node.name, node.closed_by or "")
