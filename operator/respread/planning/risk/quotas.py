"""How many replacements a namespace's ResourceQuotas admit in an outage.

An evicted pod stops counting once its grace period is over, except under `count/pods`, which
counts it for as long as it exists. The claims of its generic ephemeral volumes last as long.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from respread.model.objects import Pod
from respread.model.snapshot import Snapshot
from respread.planning.moves.quotas import quota_usage
from respread.planning.risk.outage import Batch

_CLAIM_COUNTS = ("persistentvolumeclaims", "count/persistentvolumeclaims")


class QuotaLimit(NamedTuple):
    least: int
    most: int
    name: str
    resource: str


def quota_limits(
    snapshot: Snapshot, batches: Sequence[Batch], lost: Iterable[Pod]
) -> dict[Batch, QuotaLimit]:
    """The tightest limit of each batch that a quota may hold back."""
    freed = {namespace: Counter[str]() for namespace in snapshot.quotas}
    asked = {namespace: Counter[str]() for namespace in snapshot.quotas}
    for pod in lost:
        if pod.namespace in freed and not pod.shape.stays_when_unreachable:
            freed[pod.namespace].update(quota_usage(pod) | {"count/pods": 0})
    new = {b: b.count - b.pending for b in batches if b.pod.namespace in asked}
    for batch, count in new.items():
        asked[batch.pod.namespace].update({r: n * count for r, n in _usage(batch).items()})

    found = {}
    for batch, count in new.items():
        namespace, limits = batch.pod.namespace, []
        for quota in snapshot.quotas.on(namespace).values():
            for resource, need in _usage(batch).items():
                if not (need and count and resource in quota.hard):
                    continue
                room = quota.hard[resource] - quota.used.get(resource, 0)
                room += freed[namespace][resource]
                others = asked[namespace][resource] - need * count
                least = max(0, (room - others) // need)
                # The scope is not read, so a scoped quota may or may not apply.
                most = count if quota.scoped else max(0, room // need)
                if least < count:
                    pending = batch.pending
                    limits.append(QuotaLimit(least + pending, most + pending, quota.name, resource))
        if limits:
            found[batch] = min(limits)
    return found


def _usage(batch: Batch) -> dict[str, int]:
    """What one replacement takes of a quota."""
    return quota_usage(batch.pod) | dict.fromkeys(_CLAIM_COUNTS, batch.new_claims)
