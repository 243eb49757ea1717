"""What an HPA would recommend while a surge adds pods.

An HPA asks for `ceil(reading / target * pods)` replicas, unless `reading / target` is within its
tolerance of 1. It finds the pods by the workload's selector, so a released pod is among them.

    3 pods, memory at 68% against 80%:  ceil(0.85 * 3) = 3, but in a surge ceil(0.85 * 4) = 4
    3 pods, CPU at 68% against 80%:     in a surge the load is shared, ceil(0.64 * 4) = 3
"""

import math
from typing import NamedTuple

from msgspec.structs import replace

from respread.model import marks
from respread.model.hpa import HPA_KIND, Hpa, Metric
from respread.model.objects import Workload
from respread.model.policy import Strategy
from respread.model.records import Move
from respread.model.snapshot import Snapshot
from respread.planning.workloads.owners import top_owner

_PER_POD = ("Resource", "ContainerResource", "Pods")
_SCALED_KINDS = ("Deployment", "StatefulSet")


class Raise(NamedTuple):
    """A surge would raise an HPA's recommendation."""

    metric: str
    scaling_up: bool  # it asks for more replicas even without the surge


class _Pods(NamedTuple):
    """The pods that the workload's selector finds, as if no surge were in flight."""

    total: int
    pending: int
    unready: int  # the Pending ones too


def hpas_of(snapshot: Snapshot, namespace: str, workload: str) -> list[Hpa]:
    """Returns the HPAs that scale the workload, directly or through its owner."""
    found = dict(snapshot.hpas_of.on((namespace, workload)))
    if (own := snapshot.workloads.find(namespace, workload)) and own.owner:
        above = snapshot.hpas_of.on((namespace, own.owner.qualified))
        found |= {name: hpa for name, hpa in above.items() if scaled_by(snapshot, hpa) == workload}
    return [found[name] for name in sorted(found)]


def scaled_by(snapshot: Snapshot, hpa: Hpa) -> str:
    """Names the workload that the HPA scales: its target, or one that a custom target owns."""
    kind, _, name = hpa.workload.partition("/")
    if "." not in kind:
        return hpa.workload
    children = snapshot.children.on((hpa.namespace, f"{kind.partition('.')[0]}/{name}")).values()
    found = [
        child
        for child in children
        if child.kind in _SCALED_KINDS and child.owner and child.owner.qualified == hpa.workload
        # Only its size tells whether the owner passes the scale on to it.
        if child.replicas in (hpa.current_replicas, hpa.desired_replicas)
    ]
    # A wrong guess would turn a surge into an eviction.
    return str(found[0].ref) if len(found) == 1 else hpa.workload


def hpas_unreadable(snapshot: Snapshot) -> bool:
    return HPA_KIND in snapshot.unreadable


def surges_of(snapshot: Snapshot, namespace: str, workload: str) -> list[Move]:
    """Returns the workload's surges in flight, from every record in the namespace."""
    moves = (move for record in snapshot.records.on(namespace).values() for move in record.moves)
    return [m for m in moves if m.strategy is Strategy.SURGE and str(m.workload) == workload]


def formula_digest(hpas: list[Hpa]) -> str:
    """Returns a digest of the HPAs' metrics, targets and tolerances; empty if none scales up."""
    formulas = [
        (hpa.tolerance_up, hpa.tolerance_down, [(m.source, m.name, m.target) for m in hpa.metrics])
        for hpa in hpas
        if hpa.scales_up
    ]
    return marks.group_digest(repr(formulas)) if formulas else ""


def scaled_for_extra_pods(snapshot: Snapshot, hpa: Hpa) -> bool:
    """Whether it has just scaled up, and the extra pods explain that while its readings do not."""
    if not hpa.desired_replicas > hpa.current_replicas >= hpa.min_replicas:
        return False
    ratios = [m.current / m.target for m in hpa.metrics if m.current is not None and m.target]
    # In some versions of Kubernetes, rounding puts the edge of the tolerance outside it.
    if any(ratio >= 1 + hpa.tolerance_up for ratio in ratios):
        return False
    # An HPA also scales up at a low reading to reach what it recommended minutes ago.
    pods = hpa.current_replicas + _pods_beyond_replicas(snapshot, hpa)
    return any(ratio < 1 and math.ceil(ratio * pods) >= hpa.desired_replicas for ratio in ratios)


def lingering_pods(snapshot: Snapshot, hpa: Hpa) -> int:
    """Counts the terminating pods that the HPA still counts, other than a surge's own."""
    name = scaled_by(snapshot, hpa)
    workload = snapshot.workloads.find(hpa.namespace, name)
    if workload is None or not any(map(counts_terminating, hpa.metrics)):
        return 0
    moving = {move.pod_uid for move in surges_of(snapshot, hpa.namespace, name)}
    found = snapshot.select(hpa.namespace, workload.selector)
    return sum(pod.terminating and pod.ready and pod.uid not in moving for pod in found)


def raised_by_surge(
    snapshot: Snapshot, hpa: Hpa, workload: Workload, surges: list[Move], lingering: int = 0
) -> Raise | None:
    """Whether one more surge, beside those in flight, would make the HPA add a replica."""
    replicas = workload.replicas
    if not hpa.scales_up or replicas >= hpa.max_replicas:
        return None
    pods = _count_pods(snapshot, workload, surges)

    def recommended(metric: Metric, extra: int, extra_when_read: int = 0) -> int:
        wanted = _recommendation(hpa, metric, replicas, pods, extra, extra_when_read)
        return min(max(wanted, replicas), hpa.max_replicas)

    without = max((recommended(metric, 0) for metric in hpa.metrics), default=replicas)
    for metric in hpa.metrics:
        extra = len(surges) + 1 + (lingering if counts_terminating(metric) else 0)
        # Status does not say whether the reading was taken before the surges in flight began.
        if any(recommended(metric, extra, then) > without for then in (0, len(surges))):
            return Raise(metric.name, scaling_up=without > replicas)
    return None


def raised_by_eviction(snapshot: Snapshot, hpa: Hpa, workload: Workload) -> Raise | None:
    """Whether a Ready replacement beside its terminating pod would make the HPA add a replica."""
    counting = replace(hpa, metrics=tuple(filter(counts_terminating, hpa.metrics)))
    return raised_by_surge(snapshot, counting, workload, [])


def answers_alike(snapshot: Snapshot, old: Hpa, new: Hpa) -> bool:
    """Whether the old and new HPA lead to the same decision on the workload's next move."""
    name = scaled_by(snapshot, new)
    workload = snapshot.workloads.find(new.namespace, name)
    surges = surges_of(snapshot, new.namespace, name)

    def answer(hpa: Hpa) -> tuple[object, ...]:
        lingering = lingering_pods(snapshot, hpa)
        raised = workload and raised_by_surge(snapshot, hpa, workload, surges, lingering)
        evicting = workload and raised_by_eviction(snapshot, hpa, workload)
        scaled = scaled_by(snapshot, hpa)
        return scaled, hpa.max_replicas, hpa.synced, formula_digest([hpa]), raised, evicting

    return answer(old) == answer(new)


def _pods_beyond_replicas(snapshot: Snapshot, hpa: Hpa) -> int:
    """Counts the surges' extra pods, and the pods of others that the workload's selector finds."""
    name = scaled_by(snapshot, hpa)
    workload = snapshot.workloads.find(hpa.namespace, name)
    found = snapshot.select(hpa.namespace, workload.selector) if workload else []
    others = sum(pod.live and str(top_owner(snapshot, pod)) != name for pod in found)
    extra = len(surges_of(snapshot, hpa.namespace, name)) + lingering_pods(snapshot, hpa)
    # The HPA writes its status after it scales, by when the surge may have ended.
    return others + max(extra, 1)


def _count_pods(snapshot: Snapshot, workload: Workload, surges: list[Move]) -> _Pods:
    moving = {uid for move in surges for uid in (move.pod_uid, move.replacement_uid)}
    found = snapshot.select(workload.namespace, workload.selector)
    others = [pod for pod in found if pod.live and pod.uid not in moving]
    return _Pods(
        total=len(others) + len(surges),
        pending=sum(not pod.node for pod in others),
        unready=sum(not pod.ready for pod in others),
    )


def _recommendation(
    hpa: Hpa, metric: Metric, replicas: int, pods: _Pods, extra: int, extra_when_read: int
) -> int:
    """Returns the replicas that one metric recommends with `extra` more Ready, measured pods."""
    per_pod = metric.source in _PER_POD
    # An average of an outside value is divided by `status.replicas`, which no surge changes.
    if not per_pod and metric.target_type == "AverageValue":
        extra = 0
    # An outside value counts Ready pods, as CPU does. Other metrics count all that run.
    left_out = pods.pending if per_pod and metric.name != "cpu" else pods.unready
    counted = pods.total - left_out + extra
    if metric.current is None or not metric.target or counted < 1:
        return replicas
    reading = metric.current
    if _is_shared(metric):
        scaled_by = replicas - (hpa.current_replicas or replicas)
        reading = reading * (counted - extra - scaled_by + extra_when_read) // counted
    if per_pod and left_out and reading > metric.target:
        # Before it scales up, the HPA counts the pods that it left out as idle.
        reading, counted = reading * counted // (counted + left_out), counted + left_out
        if reading < metric.target:
            return replicas
    ratio = reading / metric.target
    if 1 - hpa.tolerance_down <= ratio <= 1 + hpa.tolerance_up:
        return replicas
    return math.ceil(ratio * counted)


def counts_terminating(metric: Metric) -> bool:
    """Whether its ratio is multiplied by all Ready pods, even those that are terminating."""
    return metric.source not in _PER_POD and metric.target_type == "Value"


def _is_shared(metric: Metric) -> bool:
    """Whether the pods divide a load among them, so that one more lowers the average."""
    return metric.source == "Pods" or (metric.source in _PER_POD and metric.name == "cpu")
