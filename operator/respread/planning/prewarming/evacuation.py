"""How many placeholders a domain needs for pods that must leave a node and have nowhere to go."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from respread.model import marks
from respread.model.group import Rule
from respread.planning.prewarming.demand import Need
from respread.planning.prewarming.on_demand import OnDemand
from respread.planning.solver.evacuation import evacuate
from respread.planning.solver.group_state import GroupState

# A placeholder asks for a domain. A group that spreads over hosts alone borrows one of these keys.
_OTHER_KEYS = (marks.ZONE, marks.OS)


def merged(needs: Sequence[Need], evacuation: Sequence[Need]) -> list[Need]:
    """Returns the needs, raised to those of an evacuation."""
    found = {(need.key, need.domain): need for need in needs}
    for need in evacuation:
        other = found.get((need.key, need.domain), need)
        found[need.key, need.domain] = replace(
            need,
            keep=max(need.keep, other.keep),
            served=max(need.served, other.served),
            lacking=max(need.lacking, other.lacking),
        )
    return list(found.values())


def evacuation_needs(state: GroupState, demand: OnDemand) -> list[Need]:
    """Returns what the group's evacuees need in each domain."""
    if not state.evacuees:
        return []
    rules = (*state.group.rules, *(Rule(topology_key=key) for key in _OTHER_KEYS))
    wide = (rule for rule in rules if rule.topology_key != marks.HOSTNAME)
    for rule in wide:
        if nodes := demand.possible_nodes(rule):
            break
    else:
        return []
    view, key = state.view.copy(), rule.topology_key
    if rule not in state.group.rules:
        # With no spread over this key to serve, the node is replaced where it stands.
        sources = (state.snapshot.nodes[state.pod(name).node or ""] for name in state.evacuees)
        homes = {source.labels.get(key) for source in sources}
        nodes = [node for node in nodes if node.labels[key] in homes] or nodes
    for node in nodes:
        view.add_node(node)
    ideal = evacuate(
        view, state.group, state.evacuees, state.now, in_flight=state.in_flight, explain=False
    )
    served, lacking = Counter[str](), Counter[str]()
    for move in ideal.moves:
        if (target := view.node(move.target)) and key in target.labels:
            lacking[target.labels[key]] += move.target in view.extra
            served[target.labels[key]] += move.target not in view.extra
    return [
        Need(key=key, domain=domain, keep=keep, served=served[domain], lacking=lacking[domain])
        for domain, keep in sorted((served + lacking).items())
    ]
