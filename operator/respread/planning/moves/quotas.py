"""Whether a namespace's quotas leave room for a surge's extra pod."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple
from weakref import WeakKeyDictionary

from respread.model.objects import Pod, Quota
from respread.model.records import Move, Step
from respread.model.shape import Requests
from respread.model.snapshot import Snapshot
from respread.model.units import amount, spelled
from respread.planning.workloads.recognition import replacement_of
from respread.planning.workloads.replacement import successor

_LIST = r"[^\s=,]+=[0-9]\w*(?:,[^\s=,]+=[0-9]\w*)*"
_EXCEEDED = re.compile(
    rf"exceeded quota: (?P<quota>\S+), requested: (?P<requested>{_LIST}),"
    rf" used: (?P<used>{_LIST}), limited: (?P<limited>{_LIST})"
)


def quota_refusal(snapshot: Snapshot, pod: Pod) -> str | None:
    """Says which quota has no room for the pod. Scoped quotas are left to the API server."""
    quotas = snapshot.quotas.on(pod.namespace)
    if not quotas:
        return None
    needs, unmade = quota_usage(pod), _unmade(snapshot, pod.namespace)
    for _, quota in sorted(quotas.items()):
        if refusal := _refusal(quota, Counter(quota.used) + unmade, needs):
            return refusal
    return None


def quota_will_clear(
    snapshot: Snapshot, pod: Pod, *, without: Iterable[Pod] = (), beside: Iterable[Pod] = ()
) -> bool:
    """Whether there is room once the pods that are leaving have gone, and the quotas know it.

    The pods `without` are taken to go as well, and those `beside` to be added.
    """
    use, needs, change = _use(snapshot, pod.namespace), quota_usage(pod), Counter[str]()
    for other in without:
        change.subtract(quota_usage(other))
    for other in beside:
        change.update(quota_usage(other))
    return not any(
        _refusal(quota, {n: use.settled(quota, n, quota.used) + change[n] for n in needs}, needs)
        for quota in snapshot.quotas.on(pod.namespace).values()
    )


def refusal_will_clear(snapshot: Snapshot, old: Pod, refusal: str) -> bool:
    """As `quota_will_clear`, for the API server's refusal of the pod that would surge for `old`."""
    found = _EXCEEDED.search(refusal)
    if found is None:
        return False
    use = _recount(snapshot, old.namespace, staying=old.uid)
    quota = snapshot.quotas.find(old.namespace, found["quota"])
    requested, used, limited = map(_amounts, found.group("requested", "used", "limited"))
    freed = Counter[str]()
    # If plans see the shortage too, they decide whether placeholders make way.
    if quota and not quota.scoped and not quota_will_clear(snapshot, successor(snapshot, old)):
        for pod in use.placeholders:
            freed.update(quota_usage(pod))
    return all(
        use.settled(quota, name, used) - freed[name] + need <= limited.get(name, 0)
        for name, need in requested.items()
    )


def leaving_pods(snapshot: Snapshot, namespace: str) -> list[str]:
    """Names the pods whose share of a quota is expected back."""
    return _use(snapshot, namespace).leaving


def live_placeholders(snapshot: Snapshot, namespace: str) -> list[Pod]:
    return _use(snapshot, namespace).placeholders


class _Use(NamedTuple):
    lasting: Counter[str]  # once the moves in flight have ended, and terminating pods have gone
    change: Counter[str]  # from now until then
    stranded: Counter[str]  # the part of `lasting` that is terminating on NotReady nodes
    leaving: list[str]
    placeholders: list[Pod]  # those in `lasting` that are not terminating

    def settled(self, quota: Quota | None, name: str, used: Mapping[str, int]) -> int:
        """Returns what the quota will count of a resource, given what it counts now."""
        expected = used.get(name, 0) + self.change[name]
        if quota is None:  # OpenShift's ClusterResourceQuota counts other namespaces too.
            return expected
        if not quota.scoped:
            # Some time after its grace period, a terminating pod stops counting.
            expected = max(expected, self.lasting[name] - self.stranded[name])
        # `used` is too high if it lags.
        return min(expected, self.lasting[name])


_recounts = WeakKeyDictionary[Snapshot, tuple[int, dict[str, _Use]]]()


def _use(snapshot: Snapshot, namespace: str) -> _Use:
    """Returns a recount that the namespace's groups share, until the snapshot changes."""
    version, by_namespace = _recounts.get(snapshot, (None, {}))
    if version != snapshot.version:
        _, by_namespace = _recounts[snapshot] = snapshot.version, {}
    if namespace not in by_namespace:
        by_namespace[namespace] = _recount(snapshot, namespace)
    return by_namespace[namespace]


def _recount(snapshot: Snapshot, namespace: str, staying: str = "") -> _Use:
    """Recounts what the namespace's pods use. The pod with the uid `staying` is not moved."""
    records = snapshot.records.on(namespace).values()
    moves = {move.pod_uid: move for record in records for move in record.moves}
    unmade = _unmade(snapshot, namespace, staying)
    use = _Use(unmade, change=unmade.copy(), stranded=Counter(), leaving=[], placeholders=[])
    for pod in snapshot.pods.on(namespace).values():
        if pod.finished:
            use.lasting["count/pods"] += 1
            continue
        usage = quota_usage(pod, pod.held_requests)
        if pod.uid != staying and _leaves(snapshot, pod, moves.get(pod.uid)):
            use.change.subtract(usage)
            use.leaving.append(pod.name)
        else:
            use.lasting.update(usage)
            if pod.terminating:
                use.stranded.update(usage)
            elif pod.placeholder:
                use.placeholders.append(pod)
    return use


def _leaves(snapshot: Snapshot, pod: Pod, move: Move | None) -> bool:
    if pod.terminating:
        # On a NotReady node nothing finishes a termination.
        node = snapshot.nodes.get(pod.node or "")
        return node is None or node.ready
    return not move.parked if move else bool(pod.released)


def _unmade(snapshot: Snapshot, namespace: str, staying: str = "") -> Counter[str]:
    """Returns what the replacements will use that moves in flight are still waiting for."""
    total = Counter[str]()
    for record in snapshot.records.on(namespace).values():
        for move in record.moves:
            if move.step is Step.STARTING and not move.parked and move.pod_uid != staying:
                owned = snapshot.pods_of.on((namespace, str(move.owner))).values()
                like = snapshot.pods.find(namespace, move.pod) or next(iter(owned), None)
                if like and not replacement_of(move, owned, record.moves):
                    total.update(quota_usage(like))
    return total


def exceeds_quota_without(old: Pod, refusal: str) -> bool:
    """Whether the API server's refusal of a replacement would stand after `old` had gone."""
    found = _EXCEEDED.search(refusal)
    if found is None:
        return False
    requested, used, limited = map(_amounts, found.group("requested", "used", "limited"))
    freed = quota_usage(old)
    return any(
        used.get(resource, 0) - freed.get(resource, 0) + need > limited.get(resource, 0)
        for resource, need in requested.items()
    )


def requests_in(refusal: str) -> Requests:
    """The new pod's requests that a quota's refusal names: those which exceed it."""
    found = _EXCEEDED.search(refusal)
    return tuple(
        (name.removeprefix("requests."), size)
        for name, size in (_amounts(found["requested"]) if found else {}).items()
        if name.startswith("requests.") or name in ("cpu", "memory", "ephemeral-storage")
    )


def _amounts(listed: str) -> dict[str, int]:
    pairs = (pair.partition("=") for pair in listed.split(","))
    return {resource: amount(resource, spelling) for resource, _, spelling in pairs}


def quota_usage(pod: Pod, requests: Requests | None = None) -> dict[str, int]:
    usage = {"pods": 1, "count/pods": 1}
    for resource, size in requests or pod.shape.requests:
        usage[resource] = usage[f"requests.{resource}"] = size
    usage.update((f"limits.{resource}", size) for resource, size in pod.shape.limits)
    return usage


def _refusal(quota: Quota, used: Mapping[str, int], needs: dict[str, int]) -> str | None:
    if quota.scoped:
        return None
    for resource, hard in sorted(quota.hard.items()):
        need = needs.get(resource, 0)
        if need and used.get(resource, 0) + need > hard:
            return (
                f"ResourceQuota {quota.name} has no room for one more pod"
                f" ({resource} is limited to {spelled(resource, hard)})"
            )
    return None
