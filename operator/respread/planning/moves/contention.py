"""Finds where a placeholder or another group's move competes with a move for its target."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from respread.model.objects import Node, Pod
from respread.model.plan import Placeholder, PlannedMove
from respread.model.policy import Strategy
from respread.model.reasons import Reason
from respread.model.records import Move, Step
from respread.model.snapshot import Snapshot
from respread.planning.moves.blockers import MoveBlocker
from respread.planning.moves.guards import read_only
from respread.planning.moves.scheduler_views import stages
from respread.planning.scheduler import fit
from respread.planning.scheduler.claims import with_lasting_claims
from respread.planning.scheduler.view import View
from respread.planning.solver.group_state import GroupState
from respread.planning.workloads.placeholders import placeholders_of
from respread.planning.workloads.replacement import successor

# Seconds until a move that waits for another group's pod to be bound is planned again.
_RECHECK = 1.0
# Others wait no longer than this for a move. It covers the usual grace period of an evicted pod.
_PLACING_SECONDS = 60.0


def _being_placed(moves: Iterable[Move], now: float) -> Iterator[Move]:
    """Yields the moves whose replacement the scheduler may be about to try on its target."""
    for move in moves:
        if move.step in (Step.STARTING, Step.PLACING) and now < move.started + _PLACING_SECONDS:
            yield move


def _awaiting_replacements(state: GroupState) -> set[str]:
    """Returns the nodes on which any group's replacement is being placed."""
    moves = (each for record in state.snapshot.records.every() for each in record.moves)
    return {each.target for each in _being_placed(moves, state.now)}


def contested_target(state: GroupState, move: PlannedMove) -> MoveBlocker | None:
    """Blocks the move while a Pending placeholder could take its room, or its own is not enough.

    Once one of the group's own has a node, the move can take its place instead. A group that may
    not move at all waits for none: `Prewarming` would hide its reason.
    """
    snapshot, view = state.snapshot, state.bare_view
    if not (move.placeholder or snapshot.unbound_placeholders) or any(read_only(state)):
        return None
    if move.placeholder:
        return _short_despite_placeholder(state, move)
    target = snapshot.nodes[move.target]
    for pod in placeholders_of(snapshot, state.group):
        if pod.live and not pod.node and fit.fits(view, pod, target):
            message = f"the next move waits for {pod.name} to get its node"
            return MoveBlocker(Reason.PREWARMING, message)
    if not _filled_by_placeholders(state, move):
        return None
    # It is not named, as it may be another tenant's.
    message = "the next move waits for another group's placeholder to get its node"
    return MoveBlocker(Reason.PREWARMING, message, state.now + _RECHECK)


def _short_despite_placeholder(state: GroupState, move: PlannedMove) -> MoveBlocker | None:
    """The plan counts on all the group's placeholders on the target, but the move deletes one."""
    if move.target in _awaiting_replacements(state):
        return None  # That pod counts beside its own placeholder for a moment.
    view = stages(state, state.bare_view, move, Strategy.SURGE)[0]
    new = successor(state.snapshot, state.pod(move.pod))
    for refusal in fit.refusals(view, new, move.target):
        if refusal.filter is fit.Filter.RESOURCES:
            message = f"the next move waits, as {refusal.message} even without {move.placeholder}"
            return MoveBlocker(Reason.PREWARMING, message, state.now + _RECHECK)
    return None


def _filled_by_placeholders(state: GroupState, move: PlannedMove) -> bool:
    """Whether the target would lack room if every unbound placeholder that fits it went there."""
    snapshot, bare, filled = state.snapshot, state.bare_view, state.view.copy()
    target, new = snapshot.nodes[move.target], successor(snapshot, state.pod(move.pod))
    # An older one has expired, and stays only because its policy cannot be planned.
    oldest = state.now - 2 * state.settings.placeholder_timeout
    for pod in _unbound_for(snapshot, target):
        likely = pod.created > oldest and bare.slots_up_to(target, pod.shape.requests, 1)
        if likely and fit.fits(bare, pod, target):
            filled.add(replace(pod, node=target.name))
            if not filled.slots_up_to(target, new.shape.requests, 1):
                return True
    return False


def could_take_reserved_room(state: GroupState, move: PlannedMove) -> bool:
    """Whether, with no steering, the replacement could take the room that another one needs."""
    snapshot = state.snapshot
    if not (targets := _awaiting_replacements(state)):
        return False
    new = with_lasting_claims(successor(snapshot, state.pod(move.pod)))
    return any(
        not state.view.slots_up_to(snapshot.nodes[name], new.shape.requests, 1)
        for name in targets
        if fit.fits(state.bare_view, new, name, spread=False)
    )


def counts_a_moving_pod(state: GroupState, pod: Pod) -> bool:
    """Whether the pod's hard constraints count a pod that another group is moving."""
    snapshot = state.snapshot
    spreads = fit.filters(state.bare_view, pod).spreads
    selectors = [each.selector for each in spreads if each.selector]
    for record in snapshot.records.on(pod.namespace).values():
        for move in record.moves:
            if not (move.parked or move in state.in_flight):
                owned = snapshot.pods_of.on((pod.namespace, str(move.owner))).values()
                old = snapshot.pods.find(pod.namespace, move.pod)
                like = old or next(iter(owned), None)
                if like and any(selector.matches(like.labels) for selector in selectors):
                    return True
    return False


def races_a_move(
    placeholder: Placeholder, reserved: View, in_flight: Sequence[Move], now: float
) -> bool:
    """Whether a new placeholder could be given the room that a replacement is about to need."""
    snapshot, requests = reserved.snapshot, placeholder.shape.requests
    bare = View(snapshot, reserved.topology)
    for name in {move.target for move in _being_placed(in_flight, now)}:
        node = snapshot.nodes.get(name)
        if node and placeholder.is_for(node.labels) and bare.slots_up_to(node, requests, 1):
            rivals = 1 + sum(1 for _ in _unbound_for(snapshot, node))
            if reserved.slots_up_to(node, requests, rivals) < rivals:
                return True
    return False


def surge_is_starting(snapshot: Snapshot, namespace: str, now: float) -> bool:
    """Whether a surge in the namespace may not have its extra pod yet."""
    moves = (each for record in snapshot.records.on(namespace).values() for each in record.moves)
    return any(
        move.step is Step.STARTING and move.strategy is Strategy.SURGE
        for move in _being_placed(moves, now)
    )


def _unbound_for(snapshot: Snapshot, node: Node) -> Iterator[Pod]:
    for pod in snapshot.unbound_placeholders.every():
        if pod.live and not pod.gates and pod.shape.node_selector.matches(node.labels):
            yield pod


def closed_target(
    move: PlannedMove, close: Sequence[str], in_flight: Sequence[Move], now: float
) -> Iterator[MoveBlocker]:
    """Blocks a move if its target is closed, or it would `close` another move's."""
    for other in _being_placed(in_flight, now):
        if move.target in other.closed:
            cause = f"another move has closed node {move.target}"
        elif other.target in close:
            cause = f"it would close node {other.target}, which another move's replacement needs"
        else:
            continue
        remedy = "wait, or steer by Nominate"
        yield MoveBlocker(Reason.RATE_LIMITED, f"{cause}; {remedy}", now + _RECHECK)
        return
