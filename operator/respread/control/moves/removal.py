"""Removes a workload's pod, or has its ReplicaSet remove one. No other module does.

A ReplicaSet that gets a released pod back has one pod too many, and deletes one without asking any
budget. A budget may already have spent the extra Ready pod on another eviction. So a pod is given
back only if the one that then goes is not Ready, or if the ReplicaSet was told to shrink.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec

from respread.control.state.live_check import shortened
from respread.control.workqueue import RetryLaterError
from respread.kube.client import Api
from respread.kube.decode import KINDS
from respread.kube.reflector import pages
from respread.kube.resources import pods
from respread.kube.resources.pods import Eviction
from respread.model.objects import Pod, Workload
from respread.model.records import Move

# After a stall of this process or of the API server, more pods may be Ready than a read showed.
MAX_READ_AGE = 1.0
# Then the write is made anyway: a server that is always slow must not keep a pod released.
MAX_REREADS = 2


class Revision(NamedTuple):
    """A released pod, the ReplicaSet that it came from, and that one's live pods."""

    released: Pod
    replica_set: Workload | None
    pods: Sequence[Pod]

    @property
    def takes_back_safely(self) -> bool:
        """Whether the ReplicaSet would keep every Ready pod, or wants no pod at all."""
        if self.replica_set is None:
            return False
        ready = sum(pod.ready for pod in (self.released, *self.pods))
        return ready <= self.replica_set.replicas or self.replica_set.replicas == 0

    def must_finish(self, move: Move) -> bool:
        """Whether the move's replacement is Ready, in a ReplicaSet that still wants pods."""
        wanted = self.replica_set is not None and self.replica_set.replicas > 0
        return wanted and any(pod.ready and pod.uid == move.replacement_uid for pod in self.pods)


async def read_revision(api: Api, released: Pod, name: str) -> Revision:
    """Read a revision from the API server, since a watch may have yet to show a pod Ready."""
    # By name: the ReplicaSet may have been made anew, and a dead one's pod would be collected.
    found = await api.find(KINDS["ReplicaSet"].path(released.namespace, name))
    replica_set = KINDS["ReplicaSet"].convert(found).item if found else None
    if not isinstance(replica_set, Workload) or replica_set.terminating:
        return Revision(released, None, ())
    kind = KINDS["Pod"]
    query = {"labelSelector": str(shortened(replica_set.selector))}
    listed: list[msgspec.Raw] = []
    async for items, _ in pages(api, kind.path(released.namespace), query):
        listed += items
    decoded = (kind.decode(raw).item for raw in listed)
    live = [pod for pod in decoded if isinstance(pod, Pod) and pod.live]
    return Revision(released, replica_set, [p for p in live if p.owner == replica_set.ref])


def expiry(clock: Callable[[], float], rereads: int) -> Callable[[], bool]:
    """Return a test of whether a read that begins now has grown too old to give a pod back on."""
    until = clock() + MAX_READ_AGE
    return lambda: rereads < MAX_REREADS and clock() > until


async def give_back(
    api: Api, revision: Revision, outdated: Callable[[], bool], *, shrinking: bool = False
) -> bool:
    """Return the released pod to its ReplicaSet. False if `revision` is `outdated` by then.

    `shrinking`: the ReplicaSet was scaled in or is rolling.
    """
    pod, replica_set = revision.released, revision.replica_set
    if replica_set is None or not (shrinking or revision.takes_back_safely):
        raise RetryLaterError(f"giving {pod.name} back would remove a Ready pod")
    if await pods.restore(api, pod, replica_set.ref, outdated):
        return True
    if outdated():
        return False
    raise RetryLaterError(f"{pod.name} changed while it was being given back")


async def give_back_deleted(api: Api, pod: Pod | None, move: Move) -> None:
    """Return a released pod that is terminating, so that its ReplicaSet sees it go.

    A ReplicaSet may choose a pod for a scale-in just before it is released. It then waits to see
    a pod of its own deleted, and until it does, it makes and removes no pods for five minutes.
    """
    if pod and pod.released and pod.terminating:
        await pods.restore(api, pod, move.owner)


async def evict(api: Api, pod: Pod) -> Eviction:
    """Evict a pod. The API server asks its budgets, and judges by its readiness at that instant."""
    return await pods.evict(api, pod)


async def remove_failed(api: Api, pod: Pod) -> None:
    """Remove a pod that has ended. No budget counts it, and an eviction needs no further right."""
    answer = await evict(api, pod)
    if answer.error:
        raise answer.error
