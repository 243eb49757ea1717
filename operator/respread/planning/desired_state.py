"""What a plan asks for besides moves: placeholders and bindings."""

from collections.abc import Iterator

from msgspec import Struct

from respread.model.plan import Binding, Blocker, Placeholder
from respread.model.policy import Inject, WhenSkewed
from respread.model.reasons import Reason
from respread.model.records import RequestedNodes
from respread.planning.pending import bindings
from respread.planning.prewarming.prewarm import Prewarming, prewarm
from respread.planning.scheduler.reservations import Reservation
from respread.planning.solver.group_state import GroupState
from respread.planning.solver.solve import Solution
from respread.planning.workloads.placeholders import placeholders_of


class DesiredState(Struct, frozen=True, kw_only=True):
    placeholders: tuple[Placeholder, ...] = ()
    spent: tuple[str, ...] = ()  # placeholders that are no longer wanted, and not gone yet
    expired: tuple[str, ...] = ()
    requested_nodes: RequestedNodes | None = None
    bindings: tuple[Binding, ...] = ()
    reservations: tuple[Reservation, ...] = ()
    blockers: tuple[Blocker, ...] = ()
    # What the policy asks for and the operator may not do. None of it holds a move back.
    unpermitted: tuple[Blocker, ...] = ()
    requeue_times: tuple[float | None, ...] = ()


def desired_state(state: GroupState, solution: Solution) -> DesiredState:
    group = state.group
    warming = prewarm(state, solution)
    placements = bindings(state.view, group, state.now)
    return DesiredState(
        placeholders=warming.placeholders,
        spent=_spent(state, warming),
        expired=warming.expired,
        requested_nodes=warming.requested_nodes,
        bindings=placements.bindings,
        reservations=placements.reservations if state.settings.allow_binding else (),
        blockers=warming.blockers,
        unpermitted=tuple(_unpermitted(state)),
        requeue_times=(warming.wake_at, placements.wake_at),
    )


def _spent(state: GroupState, warming: Prewarming) -> tuple[str, ...]:
    snapshot = state.snapshot
    names = {placeholder.name for placeholder in warming.placeholders}
    return tuple(
        pod.name
        for pod in placeholders_of(snapshot, state.group)
        if pod.name not in names
        # On a NotReady node it may never finish terminating.
        if (node := snapshot.nodes.get(pod.node or "")) is None or node.ready
    )


def _unpermitted(state: GroupState) -> Iterator[Blocker]:
    spec, settings = state.group.policy.spec, state.settings
    binds = spec.pending.when_skewed is not WhenSkewed.DO_NOT_SCHEDULE_WORSE
    if binds and not settings.allow_binding:
        yield Blocker(
            Reason.NOT_PERMITTED,
            f"spec.pending.whenSkewed: {spec.pending.when_skewed} needs the operator's"
            " --allow-binding; install manifests/full",
        )
    if spec.prevent.inject_constraints is not Inject.NONE and not settings.webhook:
        yield Blocker(
            Reason.NOT_PERMITTED,
            "spec.prevent.injectConstraints needs the operator's webhook; run it in the cluster"
            " or with --webhook-url",
        )
