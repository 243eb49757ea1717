"""Chooses the tolerations that a placeholder copies from its group's pods."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from respread.model.objects import Node
from respread.model.shape import TOLERATED_BY_DEFAULT, Taint, Toleration
from respread.planning.scheduler.topology import CONDITION_KEYS

# Admission gives these to every pod, with a time limit that a copy would lose.
_DEFAULT_TOLERATIONS = tuple(
    Toleration(key, "Exists", effect="NoExecute") for key in TOLERATED_BY_DEFAULT
)


def lasting(own: Sequence[Toleration], others: Sequence[Sequence[Toleration]]) -> list[Toleration]:
    """Returns `own`, less what it or another workload of the group tolerates only for a time."""

    def lasts(toleration: Toleration) -> bool:
        return not any(_limited_by(theirs, toleration) for theirs in others)

    kept = []
    for toleration in filter(_is_copied, own):
        if lasts(toleration):
            kept.append(toleration)
            continue
        # A wide toleration may also be what admits the pods to their node pool.
        if not toleration.effect:
            kept.append(replace(toleration, effect="NoSchedule"))
        narrower = (t for theirs in others for t in theirs if _covers(toleration, t))
        found = (replace(t, effect="NoExecute") for t in narrower if _is_copied(t) and lasts(t))
        kept += dict.fromkeys(found)
    return kept


def admits_to_unavailable_nodes(toleration: Toleration) -> bool:
    return toleration.effect in ("", "NoSchedule") and (
        not toleration.key or toleration.key in CONDITION_KEYS
    )


def for_available_nodes(own: Sequence[Toleration], nodes: Iterable[Node]) -> list[Toleration]:
    """Returns `own`, less what admits a pod to a node that is cordoned, draining or unhealthy.

    No toleration can say "all but these", so one with no key gives way to the taints of `nodes`.
    """
    kept = []
    for toleration in own:
        if not admits_to_unavailable_nodes(toleration):
            kept.append(toleration)
        elif not toleration.effect:
            kept.append(replace(toleration, effect="NoExecute"))
    if any(not each.key and admits_to_unavailable_nodes(each) for each in own):
        keys = {t.key for node in nodes for t in node.taints if t.effect == "NoSchedule"}
        kept += (
            Toleration(k, "Exists", effect="NoSchedule") for k in sorted(keys - CONDITION_KEYS)
        )
    return list(dict.fromkeys(kept))


def _is_copied(toleration: Toleration) -> bool:
    return not (toleration.timed or toleration in _DEFAULT_TOLERATIONS)


def _limited_by(theirs: Sequence[Toleration], toleration: Toleration) -> bool:
    """Whether they put a time limit on one of its taints. Their first that matches decides."""
    for each in theirs:
        if _covers(each, toleration):
            return each.timed
        if each.timed and _covers(toleration, each):
            return True
    return False


def _covers(wide: Toleration, narrow: Toleration) -> bool:
    """Whether `narrow` tolerates NoExecute taints, and `wide` tolerates them all."""
    taint = Taint(narrow.key, "NoExecute", narrow.value)
    all_values = wide.operator == "Exists" or narrow.operator != "Exists"
    return all_values and narrow.tolerates(taint) and wide.tolerates(taint)
