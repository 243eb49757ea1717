"""Compares the cached objects that an action depends on with the API server's.

A connection can die without a sign, and its watch then looks healthy for a while.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterable
from functools import partial

from msgspec.structs import replace

from respread.control.state.cluster_state import ClusterState
from respread.control.state.policy_cache import policy_path
from respread.kube import decode
from respread.kube.client import Api
from respread.kube.decode import KINDS, DecodeError
from respread.kube.reflector import pages
from respread.model.keys import PolicyKey, is_cluster_policy
from respread.model.objects import Owner, Pod
from respread.model.selector import Selector
from respread.planning.workloads.owners import REPLACING_KINDS, labels_of_all_siblings

# How long a watch may trail the server before its connection is suspected.
LAG = 1.0
# Proxies in front of an API server refuse long URLs.
MAX_SELECTOR = 2000

Check = Callable[[], bool]


async def live_pod(api: Api, namespace: str, name: str, uid: str) -> Pod | None:
    found = await api.find(KINDS["Pod"].path(namespace, name))
    pod = KINDS["Pod"].convert(found).item if found else None
    return pod if isinstance(pod, Pod) and pod.uid == uid else None


def shortened(selector: Selector) -> Selector:
    """Returns a selector that fits a URL, and selects at least the same pods."""
    while len(str(selector)) > MAX_SELECTOR:
        shortest = sorted(selector.requirements, key=lambda each: len(str(each)))
        selector = Selector(tuple(shortest[: len(shortest) // 2]))
    return selector


class LiveCheck:
    def __init__(self, api: Api, state: ClusterState) -> None:
        self._api = api
        self._state = state
        self._snapshot = state.snapshot
        self._reads: list[Callable[[], Awaitable[Check]]] = []

    def policy(self, namespace: str, name: str) -> None:
        async def read() -> Check:
            found = await self._api.find(policy_path(PolicyKey(namespace, name)))
            live = found and replace(decode.policy(found), namespace=namespace)
            return lambda: self._snapshot.policies.find(namespace, name) == live

        self._reads.append(read)
        if is_cluster_policy(name):  # The namespace's labels decide whether it applies.
            self._one(
                "Namespace", None, namespace, lambda: self._snapshot.namespaces.get(namespace)
            )

    def workload(self, namespace: str, ref: Owner) -> None:
        """Adds a workload of a watched kind, also one that the cache lacks."""
        if (ref.api_version, ref.kind) in REPLACING_KINDS:
            cached = partial(self._snapshot.workloads.find, namespace, str(ref))
            self._one(ref.kind, namespace, ref.name, cached)

    def namespace(self, name: str) -> None:
        self._one("Namespace", None, name, lambda: self._snapshot.namespaces.get(name))

    def node(self, name: str) -> None:
        self._one("Node", None, name, lambda: self._snapshot.nodes.get(name))

    def pods_on(self, node: str) -> None:
        query = {"fieldSelector": f"spec.nodeName={node}"}
        self._pods(None, query, lambda: self._snapshot.pods_on.on(node).values())

    def siblings(self, pod: Pod, owner: Owner) -> None:
        """Adds the owner's pods or, if it is not watched, those of the pod's controller."""
        if workload := self._snapshot.workload(pod.namespace, owner):
            self.pods(pod.namespace, workload.selector)
            return
        # Some labels are one pod's alone, such as its ordinal, or differ by zone.
        self.pods(pod.namespace, Selector.of(labels_of_all_siblings(self._snapshot, pod)))

    def pods(self, namespace: str, selector: Selector) -> None:
        selector = shortened(selector)
        query = {"labelSelector": str(selector)}
        self._pods(namespace, query, lambda: self._snapshot.select(namespace, selector))

    async def holds(self) -> bool:
        if all(await asyncio.gather(*map(self._agrees, self._reads))):
            return self._state.synced
        self._state.reconnect()
        return False

    async def _agrees(self, read: Callable[[], Awaitable[Check]]) -> bool:
        for attempt in range(3):
            # Either side may be the one that is ahead, so the check need only hold at some time.
            if await self._state.wait_for(await read(), LAG * attempt / 2 + 0.05):
                return True
        return False

    def _one(
        self, kind: str, namespace: str | None, name: str, cached: Callable[[], object]
    ) -> None:
        async def read() -> Check:
            before = cached()
            found = await self._api.find(KINDS[kind].path(namespace, name))
            live = found and KINDS[kind].convert(found).item
            return lambda: live in (before, cached())

        self._reads.append(read)

    def _pods(
        self, namespace: str | None, query: dict[str, str], cached: Callable[[], Iterable[Pod]]
    ) -> None:
        async def read() -> Check:
            # The watch may bring a later change before the answer comes.
            kind, before = KINDS["Pod"], _compared_fields(cached())
            # From the server's own cache: a filtered list from etcd would scan every pod.
            listed = pages(self._api, kind.path(namespace), query | {"resourceVersion": "0"})
            found = []
            async for items, _ in listed:
                for raw in items:
                    # The cache lacks it too, and it may be any tenant's.
                    with contextlib.suppress(DecodeError):
                        found.append(kind.decode(raw).item)
            live = _compared_fields(pod for pod in found if isinstance(pod, Pod))
            return lambda: live == before or live == _compared_fields(cached())

        self._reads.append(read)


def _compared_fields(pods: Iterable[Pod]) -> set[tuple[object, ...]]:
    return {
        (pod.uid, pod.node, pod.ready, pod.terminating, pod.protected_by)
        for pod in pods
        if not pod.finished
    }
