"""Updates the counts of a group that stays within maxSkew, which takes less than planning it."""

from msgspec.structs import replace

from respread.model.group import Group
from respread.model.plan import GroupPlan
from respread.model.policy import PrewarmMode
from respread.model.reasons import Reason
from respread.planning.group_plan import message_for
from respread.planning.scheduler.view import View
from respread.planning.solver.advice.collect import advice_for
from respread.planning.solver.in_flight import with_moves_done
from respread.planning.solver.skew import SkewCounter
from respread.planning.solver.uncounted import with_hidden_trouble
from respread.planning.summary import skews


def recounted(view: View, group: Group, plan: GroupPlan) -> GroupPlan | None:
    """Returns what planning would, or None unless only counts and advice can have changed.

    `plan` is an earlier one that was not active. Only like pods have come, gone or changed since.
    """
    spec, pods = group.policy.spec, group.pods
    if plan.reason is not Reason.WITHIN_MAX_SKEW or plan.wake_at is not None:
        return None
    if spec.prewarm.mode is not PrewarmMode.NEVER or spec.prevent.scale_down:
        return None
    if any(p.unschedulable_since is not None or p.protected_until is not None for p in pods):
        return None
    counted = with_moves_done(view, group, ())
    counter = SkewCounter(view, group, counted.pods, ())
    # On any other node a pod could need evacuating, go uncounted or widen the platform.
    usable = counter.topology_domains.position.keys()
    if not (counter.content and usable >= {pod.node for pod in pods if pod.node}):
        return None
    measures = counter.measures(counter.readings())
    if not all(m.domains and m.skew <= m.max_skew for m in measures):
        return None
    if with_hidden_trouble(counter, ()):
        return None
    return replace(
        plan,
        message=message_for(group, skews(measures)),
        pods=len(counted.pods),
        pending=len(counted.pending),
        measures=measures,
        layout=counter.nodes(),
        advice=advice_for(counter, group, measures),
    )
