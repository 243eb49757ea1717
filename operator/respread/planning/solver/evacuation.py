"""Finds a node for each pod that must leave a cordoned one: the best for the group's spread.

It moves no other pod, and each move must pass the scheduler's filters as a surge. The objective
begins with the number of pods that have yet to leave, so a plan that moves more is the better.
"""

from collections.abc import Collection, Hashable, Mapping, Sequence
from itertools import islice

from msgspec.structs import replace

from respread.model.group import Group
from respread.model.objects import Node, Pod
from respread.model.plan import Blocker
from respread.model.policy import Allow, PrewarmMode, Strategy
from respread.model.reasons import Reason
from respread.model.records import Move
from respread.planning.scheduler import fit
from respread.planning.scheduler.fit import Filter
from respread.planning.scheduler.reservations import Reservation
from respread.planning.scheduler.topology import NodeCriteria, deleting_taint, unavailable
from respread.planning.scheduler.view import View
from respread.planning.solver.candidates import CandidateNodes
from respread.planning.solver.in_flight import with_moves_done
from respread.planning.solver.phrases import few
from respread.planning.solver.search_state import PodClass, SearchState
from respread.planning.solver.skew import SkewCounter
from respread.planning.solver.solve import Solution, planned_move
from respread.planning.workloads.platforms import only_architecture_differs

_NEW_FOR = 24 * 3600.0  # a large pool's upgrade takes hours
_MAX_MOVES = 32  # a whole pool may be cordoned; later plans have the rest
_MAX_BLOCKERS = 3
_MAX_NODES_EXPLAINED = 64


def evacuate(
    view: View,
    group: Group,
    evacuees: Collection[str],
    ready_by: float,
    *,
    siblings: Sequence[Mapping[str, int]] = (),
    in_flight: Sequence[Move] | None = None,
    explain: bool = True,
    excluded: frozenset[str] = frozenset(),
) -> Solution:
    """Plans the moves of the named pods. Its blockers are for those that have nowhere to go."""
    planned = with_moves_done(view, group, in_flight)
    counter = SkewCounter(planned.view, group, planned.pods, siblings)
    objective, layout, before = counter.objective(), counter.nodes(), counter.readings()
    pods = [p for p in planned.pods if p.name in evacuees and p.uid not in planned.pinned]
    search = SearchState(counter, _surging(group), pods)
    search.excluded = excluded
    # An upgrade is done with the nodes that it made, and a pod on any other would move again.
    new_since = ready_by - _NEW_FOR
    targets = {kind: CandidateNodes(search, kind, ready_by, new_since) for kind in search.kinds}
    homeless: dict[tuple[str, PodClass | None], Pod] = {}
    for pod in _drained_first(view, pods):
        source, kind = pod.node or "", search.kind_of.get(pod.uid)
        if (source, kind) in homeless or len(search.steps) >= _MAX_MOVES:
            continue
        if kind and (target := _best_target(search, targets[kind], pod, source)):
            search.move(pod, source, target)
        else:
            homeless[source, kind] = pod
    for index in range(len(search.steps) - 1):
        _retarget(search, targets, index)
    steps, explained = search.steps, islice(homeless.values(), _MAX_BLOCKERS if explain else 0)
    reserved = (Reservation(s.replacement, s.target) for s in steps if not s.placeholder)
    return Solution(
        measures=counter.measures(before),
        layout=layout,
        layout_after=counter.nodes(),
        moves=tuple(map(planned_move, steps)),
        objective=(len(pods), *objective),
        objective_after=(len(pods) - len(steps), *counter.objective()),
        blockers=tuple(_nowhere(search, pod) for pod in explained),
        advice=(),
        reservations=(*planned.reservations, *reserved),
        pods=len(planned.pods),
        pending=len(planned.pending),
        wants_room=bool(pods),
    )


def _drained_first(view: View, pods: Sequence[Pod]) -> list[Pod]:
    """Sorts first the pods of the node that has the fewest left.

    A whole pool may be cordoned while one node is drained, with room for only some of the pods.
    That node has lost every pod that no budget holds.
    """
    nodes = {pod.node or "" for pod in pods}
    left = {n: sum(pod.live for pod in view.snapshot.pods_on.on(n).values()) for n in nodes}
    return sorted(pods, key=lambda pod: (left[pod.node or ""], pod.node, pod.name))


def _surging(group: Group) -> Group:
    """Returns the group with strategy Surge, which an evacuation uses whatever the policy's is."""
    spec = group.policy.spec
    spec = replace(spec, rebalance=replace(spec.rebalance, strategy=Strategy.SURGE))
    return replace(group, policy=replace(group.policy, spec=spec))


def _best_target(search: SearchState, targets: CandidateNodes, pod: Pod, source: str) -> str | None:
    counter, mask = search.counter, search.kind_of[pod.uid].mask
    discouraged = NodeCriteria.of(search.replacement(pod).shape).discouraged_on

    def rank(node: Node) -> tuple[Hashable, ...]:
        counter.shift(mask, source, node.name)
        objective, counts = counter.objective(), tuple(counter.counts_at(node.name))
        shunned = counter.content and discouraged(node)  # Else the counts may save a later move.
        counter.shift(mask, node.name, source)
        # A node that prewarming would have to ask for is the last resort.
        simulated = node.name in search.view.extra
        score = () if simulated else targets.score(node)
        return simulated, objective, shunned, counts, score

    known = targets.candidates(search.topology_domains.cells)
    usable = (node for node in known if targets.room(node) and not counter.closed_by(node.name))
    ranked = sorted(usable, key=lambda node: (rank(node), node.name))
    return next((n.name for n in ranked if search.friction(pod, source, n.name) == 0), None)


def _retarget(search: SearchState, targets: Mapping[PodClass, CandidateNodes], index: int) -> None:
    """Gives a move another target, if that leaves less skew once the later moves are made too.

    Its first target was chosen while their pods still counted where they are.
    """
    counter, steps = search.counter, list(search.steps)
    skews, step = counter.objective()[:-1], steps[index]
    if skews == tuple(rule.max_skew for rule in counter.rules):
        return
    moved, kind = step.replacement, search.kind_of[step.pod.uid]
    better = _best_target(search, targets[kind], moved, step.target)
    if better is None or better in search.view.extra:
        return
    if search.objective_after(moved, step.target, better)[:-1] >= skews:
        return
    search.undo(index)
    for each in (replace(step, target=better), *steps[index + 1 :]):
        if search.friction(each.pod, each.source, each.target) != 0:
            search.restore(index, steps[index:])
            return
        search.move(each.pod, each.source, each.target)


def _nowhere(search: SearchState, pod: Pod) -> Blocker:
    """Says why no node takes the pod's replacement."""
    stays = f"pod {pod.name} stays on cordoned node {pod.node}"
    if pod.uid not in search.kind_of:
        return Blocker(
            Reason.CONSTRAINTS_CONFLICT,
            f"{stays}, which lacks a label that its selector or constraints name; label the node",
        )
    new, without = search.replacement(pod), search.view.copy()
    without.remove(pod)
    usable = (node for cell in search.topology_domains.cells.values() for node in cell)
    nodes = list(islice(usable, _MAX_NODES_EXPLAINED))
    for node in nodes:
        refusals = fit.refusals(search.view, new, node) or fit.refusals(without, new, node)
        repelled = refusals and all(each.filter is Filter.ANTI_AFFINITY for each in refusals)
        if repelled and fit.fits(without, new, node):
            return Blocker(
                Reason.CONSTRAINTS_CONFLICT,
                f"{stays}, as its own anti-affinity keeps its replacement off node {node.name}"
                " until it has gone; make the anti-affinity preferred, or drain the node under a"
                " budget that allows it",
            )
        if not refusals and (rule := search.counter.closed_by(node.name)):
            return Blocker(
                Reason.CONSTRAINTS_CONFLICT,
                f"{stays}; node {node.name} has room, but its {rule.topology_key} has the weight 0;"
                " raise that weight, or add a node in another domain",
            )
        if not refusals and (taint := deleting_taint(new, node)):
            return Blocker(
                Reason.CONSTRAINTS_CONFLICT,
                f"{stays}; node {node.name} has room, but the pod tolerates its taint {taint.key}"
                " only for a time; remove that taint, or add a node",
            )
        if refusals and all(each.filter is not Filter.RESOURCES for each in refusals):
            remedy = "loosen that rule, or add a node that meets it"
            if refusals[0].filter is Filter.SPREAD and (change := _honoring(search, new, nodes)):
                remedy = f"{change} on its hard constraints, or {remedy}"
            message = f"{stays}, as no node takes its replacement: {refusals[0].message}; {remedy}"
            return Blocker(Reason.CONSTRAINTS_CONFLICT, message)
    keys = [rule.topology_key for rule in search.counter.rules]
    outside = (n for n in search.view.nodes() if n.name not in search.topology_domains.path)
    for node in islice(outside, _MAX_NODES_EXPLAINED):
        lacking = [key for key in keys if key not in node.labels]
        if unavailable(node) or not fit.fits(search.view, new, node):
            continue
        if lacking:
            return Blocker(
                Reason.CONSTRAINTS_CONFLICT,
                f"{stays}; node {node.name} has room, but lacks the label {few(lacking)};"
                " label it, or add a node",
            )
        if only_architecture_differs(node, search.group.platform):
            return Blocker(
                Reason.NO_CAPACITY,
                f"{stays}; node {node.name} has room, but an architecture that none of the pods"
                f" runs on; add {Allow.OTHER_ARCHITECTURES} to spec.rebalance.allow if their images"
                " support it, or add a node of their own architecture",
            )
    asks = search.group.policy.spec.prewarm.mode is PrewarmMode.ON_DEMAND
    return Blocker(
        Reason.NO_CAPACITY,
        f"{stays}, as no node that its replacement may use has room; add a node"
        + ("" if asks else ", or let spec.prewarm.mode: OnDemand ask for one"),
    )


def _honoring(search: SearchState, new: Pod, nodes: Sequence[Node]) -> str | None:
    """Names a change that lets the pod onto a node, as the cordoned one then no longer counts."""
    hard = [spread for spread in new.shape.spreads if spread.hard]
    steps = [] if all(each.honor_taints for each in hard) else ["set nodeTaintsPolicy: Honor"]
    honoring = tuple(replace(each, honor_taints=True) for each in hard)
    unbounded = tuple(replace(each, min_domains=None) for each in honoring)
    nodes = [node for node in nodes if not search.counter.closed_by(node.name)]
    for spreads, change in ((honoring, steps), (unbounded, ["remove minDomains", *steps])):
        changed = replace(new, shape=replace(new.shape, spreads=spreads))
        if any(fit.fits(search.view, changed, node) for node in nodes):
            return " and ".join(change)
    return None
