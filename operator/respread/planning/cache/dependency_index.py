"""Indexes plans by what they depend on, so that a change requeues only those it affects."""

from collections.abc import Collection, Hashable, Iterator

from respread.model import marks
from respread.model.group import Group
from respread.model.objects import Pod
from respread.model.plan import GroupPlan
from respread.model.policy import PrewarmMode, Steering
from respread.model.selector import Selector
from respread.model.shape import PodTerm
from respread.planning.cache.plan_queue import PlanKey
from respread.planning.cache.ranked_reservations import ReservationReads
from respread.planning.group_plan import Evaluation
from respread.planning.moves.drains import has_draining_pods
from respread.planning.moves.evacuees import on_cordoned_nodes
from respread.planning.moves.methods import METHODS
from respread.planning.moves.slots import Slots
from respread.planning.workloads.groups import own_selectors
from respread.planning.workloads.like_pods import once_for_like_pods
from respread.planning.workloads.platforms import awaits_proof
from respread.planning.workloads.replacement import shapes_of
from respread.planning.workloads.selector_index import SelectorIndex

# A topic is a node's name, or a tuple that begins with what it is about.
Topic = Hashable
ACTIVE = ("active",)  # every plan that has, or looks for, somewhere to put a pod
WIDE = ("wide",)  # those that looked at too many nodes to list
FAILED_TARGETS = ("failed targets",)  # those with moves, which other groups' failures may divert
_MAX_NODES_LISTED = 64
_ANY_NAMESPACE = ""


class DependencyIndex:
    def __init__(self) -> None:
        self._by_topic: dict[Topic, dict[PlanKey, None]] = {}
        self._topics: dict[PlanKey, tuple[Topic, ...]] = {}
        self._selectors: dict[str, SelectorIndex[PlanKey]] = {}
        self._namespaces: dict[PlanKey, tuple[str, ...]] = {}

    def update(
        self, key: PlanKey, topics: Collection[Topic], selectors: Collection[tuple[str, Selector]]
    ) -> None:
        for topic in self._topics.pop(key, ()):
            del self._by_topic[topic][key]
            if not self._by_topic[topic]:
                del self._by_topic[topic]
        for namespace in self._namespaces.pop(key, ()):
            self._selectors[namespace].set(key)
            if not self._selectors[namespace]:
                del self._selectors[namespace]
        if topics:
            self._topics[key] = tuple(topics)
            for topic in topics:
                self._by_topic.setdefault(topic, {})[key] = None
        if selectors:
            self._namespaces[key] = tuple({namespace for namespace, _ in selectors})
            for namespace in self._namespaces[key]:
                own = (selector for space, selector in selectors if space == namespace)
                self._selectors.setdefault(namespace, SelectorIndex()).set(key, *own)

    def in_topic(self, topic: Topic) -> Collection[PlanKey]:
        return self._by_topic.get(topic, ())

    def selecting(self, pod: Pod) -> Iterator[PlanKey]:
        for namespace in (pod.namespace, _ANY_NAMESPACE):
            if namespace in self._selectors:
                yield from self._selectors[namespace].matching(pod.labels)


def is_active(evaluation: Evaluation, plan: GroupPlan) -> bool:
    """Whether room, readiness or other workloads' rules could change the plan."""
    group = evaluation.state.group
    spec = group.policy.spec
    # Until the scheduler has refused a Pending pod, the plan only counts it.
    refused = plan.pending and any(pod.unschedulable_since is not None for pod in group.pods)
    busy = plan.moves or plan.in_flight or refused or plan.placeholders or plan.costs
    seeking = evaluation.solution.wants_room or spec.prewarm.mode is PrewarmMode.ALWAYS
    seeking = seeking or any(method.watches(evaluation.state) for method in METHODS)
    return not plan.shadowed_by and bool(
        busy
        or seeking
        or not plan.reason.balanced
        or awaits_proof(evaluation.state.snapshot, group)
    )


def inactive_topics(group: Group) -> set[Topic]:
    """Lists the topics of any plan, and all those of one that is not active."""
    return {("placeholders", group.namespace, marks.group_digest(group.name))}


def inactive_selectors(group: Group) -> set[tuple[str, Selector]]:
    """As `inactive_topics`, for selectors: those of the pods' own spread constraints."""
    return {(group.namespace, each) for member in group.members for each in own_selectors(member)}


def topics_of(evaluation: Evaluation, plan: GroupPlan, reads: ReservationReads) -> set[Topic]:
    state = evaluation.state
    snapshot, namespace = state.snapshot, state.group.namespace
    topics = inactive_topics(state.group)
    if not is_active(evaluation, plan):
        return topics
    topics |= {ACTIVE, ("repelled", namespace, "", "")}
    topics.update(("repelled", *anchor) for anchor in reads.anchors if anchor[0])
    if len(reads.nodes) <= _MAX_NODES_LISTED:
        topics.update(reads.nodes)
    else:
        topics.update(move.target for move in evaluation.solution.moves)
        topics.update(binding.node for binding in plan.bindings)
        topics.add(WIDE)
    for pod in state.group.pods:
        for name in pod.claims:
            topics.add(("claim", namespace, name))
            if claim := snapshot.claims.find(namespace, name):
                topics.add(("volume", claim.volume))
    if len(sources := {state.pod(name).node for name in state.evacuees}) > 1:
        topics.update(("pods on", node) for node in sources)  # The emptiest goes first.
    if evaluation.next_move or any(on_cordoned_nodes(state)):
        topics |= {("moves", namespace), FAILED_TARGETS}
        pods = state.group.pods if namespace in snapshot.budgets else []
        runs = once_for_like_pods(state.budget_index.budgets, pods)
        budgets = [budget for _, found in runs for budget in found]
        topics.update(("budget", namespace, budget.name) for budget in budgets)
        move = evaluation.next_move
        refused = state.holding([record.surge_refused for record in state.records])
        under_quota = namespace in snapshot.quotas or refused
        prewarms = state.group.policy.spec.prewarm.mode is not PrewarmMode.NEVER
        recounts_quota = under_quota and (move is None or move.obstacle or prewarms)
        misplaced = move and (move.avoided or (move.obstacle and move.obstacle.placement))
        if under_quota or misplaced:
            topics.add(("records", namespace))
        # The wait for a drain reads a budget's starting pods, which its status need not show.
        awaits_drain = budgets and has_draining_pods(state)
        if recounts_quota or awaits_drain or any(budget.healthy is None for budget in budgets):
            topics.add(("pods", namespace))
    return topics


def limit_topics(evaluation: Evaluation, slots: Slots, *, cordoning: bool) -> list[Topic]:
    """Lists the states of the operator-wide limits that the plan was made under."""
    if evaluation.next_move is None:
        return []
    move, reached = evaluation.next_move, slots.reached()
    topics: list[Topic] = [("slots", limit, reached[limit]) for limit in move.limits]
    if move.steering.steering is Steering.CORDON:
        topics.append(("cordoning", cordoning))
    return topics


def selectors_of(evaluation: Evaluation, *, active: bool) -> set[tuple[str, Selector]]:
    """Lists the selectors of the plan's spread constraints, affinities and anti-affinities."""
    group = evaluation.state.group
    home, found = group.namespace, inactive_selectors(group)
    if active:
        for shape in shapes_of(evaluation.state.snapshot, group):
            found.update((home, spread.selector) for spread in shape.spreads if spread.selector)
            preferred = (term for _, term in shape.preferred_pods)
            for term in (*shape.affinity, *shape.anti_affinity, *preferred):
                if term.selector:
                    found.update((space, term.selector) for space in _namespaces(term, home))
    return found


def _namespaces(term: PodTerm, home: str) -> tuple[str, ...]:
    return term.namespaces or (home,) if term.namespace_selector is None else (_ANY_NAMESPACE,)


def repelled_by(pod: Pod) -> Iterator[Topic]:
    for term in pod.shape.anti_affinity:
        for anchor in term.anchors(pod.namespace):
            yield ("repelled", *anchor) if anchor[0] else ACTIVE
