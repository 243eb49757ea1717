"""Finds the nodes, worse than the planned one, on which kube-scheduler could put a replacement."""

from collections.abc import Collection, Hashable, Iterator, Sequence

from msgspec.structs import replace

from respread.model import marks
from respread.model.objects import Node
from respread.model.plan import PlannedMove
from respread.planning.scheduler import fit
from respread.planning.scheduler.claims import with_lasting_claims
from respread.planning.scheduler.topology import NodeCriteria, unavailable
from respread.planning.scheduler.view import View
from respread.planning.solver.group_state import GroupState, no_worse
from respread.planning.solver.solve import Solution
from respread.planning.workloads.platforms import kubelet_accepts, on_platform
from respread.planning.workloads.replacement import successor

# Each class of nodes costs a plan. Any further class is taken to be worse.
_MAX_CLASSES = 12


class Placements:
    def __init__(self, state: GroupState, solution: Solution, move: PlannedMove) -> None:
        self._state, self._solution, self._move = state, solution, move
        self._new = with_lasting_claims(successor(state.snapshot, state.pod(move.pod)))
        spec = state.group.policy.spec
        self._keys = [rule.topology_key for rule in state.group.rules]
        self._keys += [spec.colocate.topology_key] if spec.colocate else []
        self._planned: Solution | None = None
        self._acceptable = {self._class_of(state.snapshot.nodes[move.target]): True}

    def worse(self, views: Sequence[View], besides: Collection[str] = ()) -> Iterator[Node]:
        """The nodes that pass the filters in any of the views, and are not as good."""
        filters = [fit.filters(view, self._new) for view in views]
        source = self._state.snapshot.nodes.get(self._move.source)

        def passes(node: Node) -> bool:
            return node.name not in besides and any(each.passes(node) for each in filters)

        # The likeliest comes first, since one is enough to call for steering.
        if source and passes(source):
            yield source
        for node in self._state.view.topology.nodes():
            if node is source or node.name == self._move.target:
                continue
            kind = self._class_of(node)
            if node.name in self._state.failed_targets:
                if passes(node):
                    yield node
            elif not self._acceptable.get(kind) and passes(node) and not self._as_good(node, kind):
                yield node

    def _as_good(self, node: Node, kind: Hashable) -> bool:
        if kind not in self._acceptable:
            if len(self._acceptable) > _MAX_CLASSES or unavailable(node) or not self._runs_on(node):
                return False
            if not self._state.group.open_domains.matches(node.labels):
                return False
            # A pod in no domain adds to no skew, so the plan would only seem as good.
            target = self._state.snapshot.nodes[self._move.target]
            if any(key in target.labels and key not in node.labels for key in self._keys):
                return False
            self._planned = self._planned or self._state.after(self._move)
            elsewhere = self._state.after(replace(self._move, target=node.name, placeholder=None))
            self._acceptable[kind] = no_worse(elsewhere, self._planned)
        return self._acceptable[kind]

    def _runs_on(self, node: Node) -> bool:
        """Whether the pod can run on the node and stay there, which the scheduler cannot tell."""
        platform, shape = self._state.group.platform, self._new.shape
        stays = not node.taints or NodeCriteria.of(shape).tolerates_if_healthy(node)
        return stays and on_platform(node, platform) and kubelet_accepts(node, shape)

    def _class_of(self, node: Node) -> Hashable:
        """Returns a key shared by nodes that are equally good for the plan."""
        labels = node.labels
        wide = [labels.get(key) if key != marks.HOSTNAME else key in labels for key in self._keys]
        held = [
            measure.domains.get(labels.get(marks.HOSTNAME, ""), 0)
            for measure in self._solution.measures
            if measure.topology_key == marks.HOSTNAME
        ]
        shared = [layout.get(node.name, 0) for layout in self._state.siblings]
        return (*wide, *held, *shared, self._runs_on(node), unavailable(node))
