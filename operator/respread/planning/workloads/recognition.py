"""Identifies a move's replacement pod: one rule for the planner, executor, gc and webhook.

Pods of one owner are alike, and nothing links a new one to the pod that it replaces. So where a
scale-up makes several at once, any will do, as long as everyone picks the same.
"""

from collections.abc import Iterable

from respread.model import marks
from respread.model.objects import Pod
from respread.model.records import Move
from respread.planning.workloads.owners import waits_for_its_name


def could_replace(pod: Pod, move: Move) -> bool:
    """Whether the pod is of the owner that makes the replacement, and has the name it must have."""
    if pod.owner is None or pod.owner.uid != move.owner.uid or str(pod.owner) != str(move.owner):
        return False
    return pod.name == move.pod or not waits_for_its_name(pod)


def made_since(move: Move, pods: Iterable[Pod], others: Iterable[Move] = ()) -> list[Pod]:
    """Returns the pods created since the move that could replace its pod and no other move's."""
    taken = {move.pod_uid, *move.newest_uids}
    taken.update(
        uid or ""
        for other in others
        if other.id != move.id
        for uid in (other.pod_uid, other.replacement_uid)
    )
    return [
        pod
        for pod in pods
        if pod.created >= move.newest and pod.uid not in taken and could_replace(pod, move)
    ]


def replacement_of(move: Move, pods: Iterable[Pod], others: Iterable[Move] = ()) -> Pod | None:
    """The live pod that the record names or, until it names one, the best of the new pods."""
    live = (pod for pod in pods if pod.live)
    if move.replacement:
        named = (pod for pod in live if pod.name == move.replacement)
        return next((pod for pod in named if move.replacement_uid in (None, pod.uid)), None)

    def rank(pod: Pod) -> tuple[bool, bool, float, str]:
        return marks.GATE not in pod.gates, pod.node != move.target, pod.created, pod.name

    return min(made_since(move, live, others), key=rank, default=None)


def new_pod_of(move: Move, pods: Iterable[Pod], others: Iterable[Move] = ()) -> Pod | None:
    """The replacement or, if that has gone, the pod that its owner has made since."""
    live = [pod for pod in pods if pod.live]
    # The newest, because earlier ones may be those of moves that have finished.
    return replacement_of(move, live, others) or max(
        made_since(move, live, others),
        key=lambda pod: (pod.created, not pod.ready, pod.name),
        default=None,
    )
