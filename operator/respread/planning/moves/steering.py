"""Chooses how a replacement gets to its planned node. `control/moves/steering.py` does it."""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from respread.model.plan import PlannedMove
from respread.model.policy import Steering, Strategy
from respread.model.reasons import Reason
from respread.model.units import timestamp
from respread.planning.moves.blockers import MoveBlocker, counted
from respread.planning.moves.contention import could_take_reserved_room
from respread.planning.moves.placements import Placements
from respread.planning.moves.scheduler_views import stages
from respread.planning.scheduler import fit
from respread.planning.scheduler.spread import CLOSED
from respread.planning.scheduler.topology import NodeCriteria
from respread.planning.scheduler.view import View
from respread.planning.solver.group_state import GroupState
from respread.planning.solver.solve import Solution
from respread.planning.workloads.owners import waits_for_its_name
from respread.planning.workloads.replacement import successor

# In a larger cluster it is cheaper to nominate than to prove that there is no need.
_MAX_NODES_TO_JUDGE = 1000


class SteeringChoice(NamedTuple):
    steering: Steering  # Auto only where it is held, or where the choice was put off
    close: tuple[str, ...] = ()
    held: MoveBlocker | None = None


def choose_steering(
    state: GroupState, solution: Solution, move: PlannedMove, strategy: Strategy, *, final: bool
) -> SteeringChoice:
    """Picks the steering. Unless `final`, skips costly checks that cannot block the move."""
    wanted = state.group.policy.spec.rebalance.steering
    settings = state.settings
    unreached = no_webhook(state)
    if wanted is Steering.NOMINATE and unreached:
        return SteeringChoice(wanted, held=unreached)
    if wanted is Steering.CORDON and not settings.allow_cordon:
        message = (
            "steering by Cordon needs the operator's --allow-cordon; install manifests/full,"
            " or set spec.rebalance.steering to Auto"
        )
        return SteeringChoice(wanted, held=MoveBlocker(Reason.NOT_PERMITTED, message))
    if strategy is Strategy.EVICT and (held := _would_miss_target(state, solution, move)):
        return SteeringChoice(wanted, held=held)
    if wanted in (Steering.NOMINATE, Steering.NONE):
        return SteeringChoice(wanted)

    if wanted is Steering.AUTO and unreached and not settings.allow_cordon:
        return SteeringChoice(Steering.NONE)
    nominate = wanted is Steering.AUTO and not unreached
    if nominate and not final:
        return SteeringChoice(Steering.AUTO)
    if nominate and (move.placeholder or len(state.snapshot.nodes) > _MAX_NODES_TO_JUDGE):
        return SteeringChoice(Steering.NOMINATE)
    if nominate and could_take_reserved_room(state, move):
        return SteeringChoice(Steering.NOMINATE)
    views = stages(state, state.bare_view, move, strategy)
    placements = Placements(state, solution, move)
    if not any(placements.worse(views)):
        return SteeringChoice(Steering.NONE)
    if nominate:
        return SteeringChoice(Steering.NOMINATE)
    close, obstacle = _cordon(state, move, placements, views)
    if obstacle is None:
        return SteeringChoice(Steering.CORDON, close)
    if wanted is Steering.AUTO:
        return SteeringChoice(Steering.NONE)
    message = (
        f"pod {move.pod} cannot be steered to node {move.target} by Cordon, as {obstacle};"
        " set spec.rebalance.steering to Auto or Nominate"
    )
    return SteeringChoice(wanted, held=MoveBlocker(Reason.STEERING_BLOCKED, message))


def no_webhook(state: GroupState) -> MoveBlocker | None:
    """Says why the webhook cannot gate a replacement, if it cannot."""
    if not state.settings.webhook:
        return MoveBlocker(
            Reason.NOT_PERMITTED,
            "steering by Nominate needs the operator's webhook; run it in the cluster or with"
            " --webhook-url, or set spec.rebalance.steering to Auto",
        )
    if hold := state.holding([record.webhook_unreached for record in state.records]):
        return MoveBlocker(
            Reason.STEERING_BLOCKED,
            f"the API server did not reach the webhook ({hold.cause}), and the next try is at"
            f" {timestamp(hold.until)}; open that route, or set spec.rebalance.steering to Auto",
            hold.until,
        )
    return None


def _would_miss_target(
    state: GroupState, solution: Solution, move: PlannedMove
) -> MoveBlocker | None:
    """Blocks an eviction if the terminating pod would bar its replacement from the target.

    That is harmless only if the replacement has nowhere worse to go, then or afterwards.
    """
    new = successor(state.snapshot, state.pod(move.pod))
    views = stages(state, state.bare_view, move, Strategy.EVICT)
    refusals = fit.refusals(views[0], new, move.target)
    if not refusals or not any(Placements(state, solution, move).worse(views)):
        return None
    return MoveBlocker(
        Reason.STEERING_BLOCKED,
        f"the replacement of pod {move.pod} would miss node {move.target}, as until the old pods"
        f" have gone {refusals[0].message}; loosen that rule, or move the pod by hand",
    )


def _cordon(
    state: GroupState, move: PlannedMove, placements: Placements, views: Sequence[View]
) -> tuple[tuple[str, ...], str | None]:
    """The nodes to close, or why closing would not work."""
    pod, settings = state.pod(move.pod), state.settings
    new = successor(state.snapshot, pod)
    if NodeCriteria.of(new.shape).tolerates(CLOSED):
        return (), "it tolerates the taint that closes nodes"
    if waits_for_its_name(pod) and pod.shape.grace_seconds > settings.max_closed_seconds:
        return (), (
            f"nodes would stay closed for its grace period of {pod.shape.grace_seconds}s,"
            f" and the limit is {settings.max_closed_seconds:g}s"
        )
    close: set[str] = set()
    # Where a constraint honours taints, closing some nodes can open others.
    while more := list(islice(placements.worse(views, close), settings.max_closed_nodes + 1)):
        if shut := [node.name for node in more if node.unschedulable]:
            return (), f"it tolerates the cordon on node {shut[0]}"
        close.update(node.name for node in more)
        if len(close) > settings.max_closed_nodes:
            return (), f"more than {counted(settings.max_closed_nodes, 'node')} would have to close"
        for view in views:
            view.close(close)
    for view in views:
        if refusals := fit.refusals(view, new, move.target):
            return (), f"with the other nodes closed {refusals[0].message}"
    return tuple(sorted(close)), None
