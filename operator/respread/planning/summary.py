"""Chooses the one reason and message that sum up a group, and then a policy."""

from collections import Counter
from collections.abc import Mapping, Sequence
from operator import attrgetter

from respread.model.group import Group
from respread.model.plan import Blocker, GroupPlan, Measure, Placeholder, PolicyPlan
from respread.model.policy import InvalidPolicy, Policy, PrewarmMode
from respread.model.reasons import Reason
from respread.planning.desired_state import DesiredState
from respread.planning.moves.blockers import counted, some
from respread.planning.scheduler.topology import unavailable
from respread.planning.solver.group_state import GroupState
from respread.planning.solver.solve import Solution

_MAX_CAUSE_LENGTH = 300
_MAX_MEMBERS = 8


def headline(
    plan: GroupPlan,
    group: Group,
    solution: Solution,
    desired: DesiredState,
    holding: list[Blocker],
    state: GroupState,
) -> Blocker:
    """Picks the group's reason and message. `holding` is what blocks its planned actions."""
    if (in_flight := plan.in_flight) or plan.may_move:
        left = counted(len(solution.moves) + len(in_flight), "move")
        stuck = next((f"; the move of {m.pod} waits: {m.stuck}" for m in in_flight if m.stuck), "")
        if plan.reason is Reason.EVACUATING:
            sources = [move.source for move in in_flight if move.evacuation]
            sources += (move.source for move in solution.moves if move.pod in state.evacuees)
            return Blocker(plan.reason, _evacuating(state, sources) + stuck)
        return Blocker(plan.reason, f"{skews(solution.measures)}, with {left} to go{stuck}")
    if desired.bindings and plan.may_bind:
        pods = some(binding.pod for binding in desired.bindings)
        return Blocker(Reason.REBALANCING, f"binding Pending pods to nodes: {pods}")
    found = [*holding, *solution.blockers]
    # `Always` keeps placeholders whatever the skew, so they are not reported for a balanced group.
    if solution.blockers or group.policy.spec.prewarm.mode is not PrewarmMode.ALWAYS:
        found += desired.blockers
        found += _prewarming(state, solution, desired) if plan.may_write else ()
    if found:
        return min(found, key=lambda blocker: blocker.reason.rank)
    if not (solution.pods or solution.pending):
        return Blocker(Reason.NO_PODS, "there is no pod to spread")
    return Blocker(Reason.WITHIN_MAX_SKEW, skews(solution.measures) + _blind_spot(solution))


def _evacuating(state: GroupState, sources: Sequence[str]) -> str:
    """Says which nodes the pods leave. A move in flight outlasts an uncordon."""
    nodes, left = state.snapshot.nodes, counted(len(sources), "move")
    cordoned = {name for name in sources if name in nodes and nodes[name].unschedulable}
    names = cordoned or set(sources)
    named = f"node{'s' * (len(names) > 1)} {some(names)}"
    if cordoned:
        return f"moving pods off cordoned {named}, with {left} to go"
    return f"finishing {left} off {named}, whose cordon has ended"


def with_members(message: str, group: Group) -> str:
    """Adds what the group's name leaves out: the workloads pooled in it, or a custom API group."""
    first, *others = (member.ref.qualified for member in group.members)
    if others:
        return f"{message} The group pools {some([first, *others], _MAX_MEMBERS)}."
    if first != group.name and first not in message:
        return f"{message} The workload is {first}."
    return message


def _blind_spot(solution: Solution) -> str:
    """Says what the skew leaves out, so that a skew of 0 does not mislead."""
    if solution.yielded:
        return "; the default host limit is raised, as the pods prefer their nodes to emptier ones"
    if solution.uncounted:
        return f", not counting {counted(solution.uncounted, 'pod')} on nodes in no domain"
    if keys := [m.topology_key for m in solution.measures if not m.domains]:
        return f", but no node that these pods can use has the label {some(keys)}"
    return ""


def _prewarming(state: GroupState, solution: Solution, desired: DesiredState) -> list[Blocker]:
    if awaited := {each.domain for each in desired.placeholders if each.node is None}:
        message = f"placeholders wait for a node in {some(awaited)}; an autoscaler must add one"
    elif solution.moves:
        return []  # what holds the moves back is reported instead
    elif desired.spent and not desired.blockers:
        message = f"placeholders are being removed: {some(desired.spent)}"
    elif desired.placeholders and state.group.policy.spec.prewarm.mode is PrewarmMode.ON_DEMAND:
        message = _placed(state, desired.placeholders)
    else:
        return []
    return [Blocker(Reason.PREWARMING, message)]


def _placed(state: GroupState, placeholders: Sequence[Placeholder]) -> str:
    """Describes bound placeholders. On a node that takes no pods, their room is of no use."""
    nodes = filter(None, (state.snapshot.nodes.get(each.node or "") for each in placeholders))
    closed = {f"{node.name} is {why}" for node in nodes if (why := unavailable(node))}
    if not closed:
        return f"placeholders hold room: {some(each.name for each in placeholders)}"
    cause = f"placeholders are on nodes that take no pods ({some(closed)})"
    if len(placeholders) >= (most := state.settings.max_placeholders):
        cause += f", and the group may have no more than {most}"
    return f"{cause}; wait for a node that is joining, bring one back, or add a node there"


def skews(measures: Sequence[Measure]) -> str:
    parts = [f"{m.skew} over {m.topology_key} (maxSkew {m.max_skew})" for m in measures]
    return f"skew is {' and '.join(parts)}" if parts else "no node has a label to spread over"


def failed_group(name: str, error: Exception, wake_at: float) -> GroupPlan:
    cause = f"{type(error).__name__}: {error}"[:_MAX_CAUSE_LENGTH]
    message = f"Planning failed with {cause}; this is a bug in respread, please report it."
    blocker = Blocker(Reason.PLANNING_FAILED, message)
    return GroupPlan(
        name=name, reason=blocker.reason, message=message, blockers=(blocker,), wake_at=wake_at
    )


def policy_plan(
    policy: Policy | InvalidPolicy,
    groups: tuple[GroupPlan, ...],
    reasons: Mapping[Reason, int] | None = None,
) -> PolicyPlan:
    """Sums up a policy from its groups, which are sorted by `urgency`.

    If these are only its worst groups, `reasons` counts them all.
    """
    if isinstance(policy, InvalidPolicy):
        reason, message = Reason.INVALID_SPEC, policy.error
    elif not groups:
        reason, message = Reason.NO_PODS, "No workload that can be spread matches the selector."
    else:
        reason, message = _over_groups(groups, reasons or count_reasons(groups))
    return PolicyPlan(
        namespace=policy.namespace,
        name=policy.name,
        uid=policy.uid,
        generation=policy.generation,
        reason=reason,
        message=message,
        groups=groups,
    )


def about(group: str, message: str) -> str:
    """Prefixes the message with the group's name, unless it begins with that already."""
    return message if message.startswith(f"{group} ") else f"{group}: {message}"


def count_reasons(groups: Sequence[GroupPlan]) -> Counter[Reason]:
    return Counter(map(attrgetter("reason"), groups))


def _over_groups(groups: Sequence[GroupPlan], counts: Mapping[Reason, int]) -> tuple[Reason, str]:
    reasons = {reason: n for reason, n in counts.items() if reason is not Reason.SHADOWED}
    own = sum(reasons.values())
    worst = next((group for group in groups if group.reason in reasons), groups[0])
    message = about(worst.name, worst.message)
    if worst.reason is Reason.WITHIN_MAX_SKEW and own > 1:
        return worst.reason, f"All {own} groups are within maxSkew."
    unbalanced = sum(count for reason, count in reasons.items() if not reason.balanced)
    if unbalanced > 1:
        message += f" In all, {unbalanced} of {own} groups are not balanced."
    return worst.reason, message


def urgency(plan: GroupPlan) -> tuple[int, int, str]:
    """Sorts the worst group first."""
    excess = max((measure.skew - measure.max_skew for measure in plan.measures), default=0)
    return plan.reason.rank, -max(excess, 0), plan.name
