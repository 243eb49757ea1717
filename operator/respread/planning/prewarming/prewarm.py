"""Decides which placeholders a group keeps, which it creates, and which have expired."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice, zip_longest

from msgspec import Struct

from respread.model.objects import Pod
from respread.model.plan import Blocker, Placeholder
from respread.model.policy import PrewarmMode
from respread.model.reasons import Reason
from respread.model.records import RequestedNodes, Step
from respread.model.units import timestamp
from respread.planning.moves import guards
from respread.planning.moves.blockers import MoveBlocker, some
from respread.planning.prewarming import requested_nodes
from respread.planning.prewarming.always import Always
from respread.planning.prewarming.demand import Need
from respread.planning.prewarming.evacuation import evacuation_needs, merged
from respread.planning.prewarming.on_demand import OnDemand
from respread.planning.prewarming.placeholders import PlaceholderFactory
from respread.planning.scheduler.topology import being_removed, not_ready, unavailable
from respread.planning.solver.group_state import GroupState
from respread.planning.solver.solve import Solution
from respread.planning.workloads.placeholders import not_in_use, placeholders_of

_REMEDY = "check the autoscaler, the namespace's quota and spec.prewarm"


class Prewarming(Struct, frozen=True, kw_only=True):
    placeholders: tuple[Placeholder, ...] = ()
    expired: tuple[str, ...] = ()
    blockers: tuple[Blocker, ...] = ()
    wake_at: float | None = None
    requested_nodes: RequestedNodes | None = None  # None: the record is up to date


def prewarm(state: GroupState, solution: Solution) -> Prewarming:
    group, settings, now = state.group, state.settings, state.now
    mode = group.policy.spec.prewarm.mode
    if mode is PrewarmMode.NEVER or group.template is None:
        return Prewarming(requested_nodes=_if_changed(state, RequestedNodes()))
    factory = PlaceholderFactory(state.snapshot, group, group.template)
    own = placeholders_of(state.snapshot, group)
    demand: Always | OnDemand
    evacuation: list[Need] = []
    if mode is PrewarmMode.ALWAYS:
        demand = Always(state, group.template, factory, own)
        needs = demand.needs()
    else:
        demand = OnDemand(state, group.template, factory, own)
        evacuation = evacuation_needs(state, demand)
        needs = merged(demand.needs(solution), evacuation)

    in_use = {move.placeholder for move in state.in_flight if move.placeholder}
    free = _most_useful_first(not_in_use(own, state.in_flight), solution)
    kept: list[Placeholder] = []
    expired: list[Placeholder] = []
    wanted: list[list[Placeholder]] = []
    wakes = [demand.wake_at]
    for need in needs:
        prefix = factory.prefix(need.key, need.domain)
        found = [pod for pod in free if pod.name.startswith(prefix)]
        # These stay until they expire: deleted, they might return to that node for ever.
        shut = [(pod, _shut_in_from(state, pod)) for pod in found if mode is PrewarmMode.ON_DEMAND]
        stranded = [pod for pod, since in shut if since is not None and since <= now]
        wakes += [since for _, since in shut]
        pods = [pod for pod in found if pod not in stranded][: need.keep]
        serving = [pod for pod in pods if pod.node][: need.served]
        joined = demand.last_joined(need) if len(serving) < len(pods) else 0.0
        for pod in (*pods, *stranded):
            expiry = None if pod in serving else _expiry(pod, joined, settings.placeholder_timeout)
            overdue = expiry is not None and expiry <= now
            bucket = expired if overdue and not _is_move_target(state, pod) else kept
            bucket.append(factory.existing(pod, need.key, need.domain))
            wakes.append(expiry)
        unused = factory.new(need.key, need.domain, in_use)
        more = 0 if demand.is_landing(need) else _to_add(need, len(pods), len(pods) - len(serving))
        wanted.append(list(islice(unused, min(more, settings.max_placeholders))))

    # Terminating placeholders count too, so that nothing can pile up.
    room = min(settings.max_placeholders - len(kept), 2 * settings.max_placeholders - len(own))
    new = list(islice(_round_robin(wanted), max(room, 0)))
    # `Always` makes placeholders in any case, so there only skew shows a loss.
    skewed = any(measure.skew > measure.max_skew for measure in solution.measures)
    set_back = skewed if mode is PrewarmMode.ALWAYS else bool(new)
    requested = requested_nodes.updated(state, own, set_back=set_back, skewed=skewed)
    if blocker := _creation_blocker(state, requested, new, expired):
        wakes.append(blocker.until)
        urgent = _despite_relapse(state, blocker, new, evacuation, kept)
        new, blocker = urgent, None if urgent else blocker
    return Prewarming(
        placeholders=tuple(sorted((*kept, *new), key=lambda each: (each.domain, each.name))),
        expired=tuple(sorted(each.name for each in expired)),
        blockers=(Blocker(blocker.reason, blocker.message),) if blocker else (),
        requested_nodes=_if_changed(state, requested),
        wake_at=min((wake for wake in wakes if wake is not None and wake > now), default=None),
    )


def _shut_in_from(state: GroupState, placeholder: Pod) -> float | None:
    """If its node takes no pods, returns when that is no longer put down to its joining."""
    node = state.snapshot.nodes.get(placeholder.node or "")
    if node is None or not unavailable(node) or not_ready(node):
        return None
    return state.now if being_removed(node) else node.ready_since + state.settings.min_node_age


def _expiry(placeholder: Pod, node_joined: float, timeout: float) -> float:
    """Returns when a placeholder expires. A node that joins late extends the timeout once."""
    return min(max(placeholder.created, node_joined), placeholder.created + timeout) + timeout


def _creation_blocker(
    state: GroupState,
    requested: RequestedNodes,
    new: Sequence[Placeholder],
    expired: Sequence[Placeholder],
) -> MoveBlocker | None:
    """What keeps the group from making the `new` placeholders."""
    if expired:
        message = f"placeholders got no usable node in {_domains(expired)}; {_REMEDY}"
        return MoveBlocker(Reason.PREWARM_FAILED, message)
    if not new:
        return None
    none = f"no new placeholder for {_domains(new)}"
    if len(requested.taken_back) >= requested_nodes.MAX_TAKEN_BACK:
        return MoveBlocker(
            Reason.PREWARM_FAILED,
            f"{none} until the policy or the pod template changes, as an autoscaler has twice taken"
            f" back a node that was asked for ({some(requested.taken_back)}); give the pods a"
            f" DoNotSchedule constraint with minDomains on {new[0].topology_key}, or give that node"
            " group a minimum size",
        )
    if hold := state.holding([record.prewarm_backoff for record in state.records]):
        message = f"{none} until {timestamp(hold.until)} ({hold.cause}); {_REMEDY}"
        return MoveBlocker(Reason.PREWARM_FAILED, message, hold.until)
    if hold := state.holding([record.backoff for record in state.records]):
        message = (
            f"{none} until {timestamp(hold.until)}, as no pod may move before then; remove the"
            f" cause: {hold.cause}"
        )
        return MoveBlocker(Reason.BACKING_OFF, message, hold.until)
    return None


def _despite_relapse(
    state: GroupState,
    blocker: MoveBlocker,
    new: Sequence[Placeholder],
    evacuation: Sequence[Need],
    kept: Sequence[Placeholder],
) -> list[Placeholder]:
    """Returns the new placeholders that an evacuation needs, if only a relapse blocks them."""
    if blocker.reason is not Reason.BACKING_OFF or any(
        guards.backoff(state.records, state.now, paced=False)
    ):
        return []
    found: list[Placeholder] = []
    for need in evacuation:
        place = (need.key, need.domain)
        present = [each for each in kept if (each.topology_key, each.domain) == place]
        more = _to_add(need, len(present), sum(each.node is None for each in present))
        found += [each for each in new if (each.topology_key, each.domain) == place][:more]
    return found


def _if_changed(state: GroupState, requested: RequestedNodes) -> RequestedNodes | None:
    return None if requested == requested_nodes.stored(state) else requested


def _is_move_target(state: GroupState, placeholder: Pod) -> bool:
    """Whether a replacement is being placed on its node, which then looks full for a moment."""
    return any(
        move.target == placeholder.node and move.step in (Step.STARTING, Step.PLACING)
        for record in state.snapshot.records.every()
        for move in record.moves
    )


def _to_add(need: Need, present: int, waiting: int) -> int:
    return max(min(need.lacking - waiting, need.keep - present), 0)


def _most_useful_first(pods: Sequence[Pod], solution: Solution) -> list[Pod]:
    """Sorts first those that a planned move uses, then those on a target, then bound ones."""
    named = {move.placeholder for move in solution.moves}
    landings = Counter(move.target for move in solution.moves)
    return sorted(
        pods, key=lambda pod: (pod.name not in named, not landings[pod.node or ""], not pod.node)
    )


def _round_robin(wanted: Sequence[Sequence[Placeholder]]) -> Iterator[Placeholder]:
    """One from each domain in turn, so that none takes the whole cap."""
    return filter(None, chain.from_iterable(zip_longest(*wanted)))


def _domains(placeholders: Sequence[Placeholder]) -> str:
    return some({f"{each.topology_key}={each.domain}" for each in placeholders})
