"""Sets the deletion costs that a namespace's plans ask for, and removes our others."""

from collections.abc import Mapping

from respread.control.context import Context
from respread.control.moves.undo import LOWEST_COST
from respread.control.reconcilers.common import (
    interruption_check,
    known_plan,
    latest_plan,
    require_synced,
    wait_changed,
)
from respread.control.refused_writes import reporting_refusal
from respread.control.workqueue import yield_to_other_tasks
from respread.kube.client import ApiError
from respread.kube.refusals import lasting
from respread.kube.resources import pods
from respread.model.objects import Owner, Pod
from respread.model.plan import GroupPlan
from respread.model.records import Step


async def reconcile_deletion_costs(context: Context, namespace: str) -> None:
    snapshot, check = context.snapshot, interruption_check(context, namespace)
    plans = [known_plan(context, namespace, name) for name in snapshot.policies.on(namespace)]
    groups = [group for plan in plans if plan for group in plan.groups if group.may_write]
    wanted: dict[str, int] = {}
    for group in groups:
        wanted |= await _costs_for(context, namespace, group)
    marked = [pod.name for pod in snapshot.pods.on(namespace).values() if pod.cost_marked]
    last, refusal = None, None
    refused: set[Owner | None] = set()
    for name in sorted({*wanted, *marked}):
        check()
        pod = snapshot.pods.find(namespace, name)
        if pod is None or pod.terminating:
            continue
        if pod.owner in refused or _belongs_to_a_move(context, pod):
            continue
        cost = None if pod.foreign_cost is not None or pod.finished else wanted.get(name)
        try:
            with reporting_refusal(context, pod, f"write the deletion cost of {name}"):
                if cost is not None and pod.deletion_cost != cost:
                    await pods.set_cost(context.api, pod, cost)
                    last = pod
                elif cost is None and pod.cost_marked and all(plans):
                    require_synced(context)
                    await pods.clear_cost(context.api, pod)
                    last = pod
        except ApiError as error:
            if not lasting(error):
                raise
            # The owner's other pods would be refused too, but other owners' may not be.
            refusal = error
            refused.add(pod.owner)
    if last:
        await wait_changed(context, last)
    if refusal:
        raise refusal


async def _costs_for(context: Context, namespace: str, group: GroupPlan) -> Mapping[str, int]:
    """Returns the costs, planned anew: a plan that saw half our writes would renumber the rest."""
    here = context.snapshot.pods.on(namespace)
    if all(here[pod].deletion_cost == cost for pod, cost in group.costs.items() if pod in here):
        return group.costs
    await yield_to_other_tasks()
    latest = latest_plan(context, namespace, group)
    return (latest if latest and latest.may_write else group).costs


def _belongs_to_a_move(context: Context, pod: Pod) -> bool:
    moves = context.record_cache.moves_in(pod.namespace)
    # Our cost could overwrite an undo's, which the snapshot may have yet to show.
    if any(move.step is Step.UNDOING and move.owner == pod.owner for move in moves):
        return True
    # An undo may also have marked a new pod that its record does not name.
    undoing = bool(moves) and pod.deletion_cost == LOWEST_COST
    return undoing or any(move.replacement_uid == pod.uid for move in moves)
