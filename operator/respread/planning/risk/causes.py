"""Says why a workload's replacements may stay Pending in an outage, and what would help.

A change to a spread constraint is named only after it has been tried on the model.
"""

import dataclasses

from msgspec.structs import replace

from respread.model.shape import Spread
from respread.planning.risk.constraints import Constraints
from respread.planning.risk.outage import UNREACHABLE, Batch, Fate, holds_a_disk
from respread.planning.risk.placement import Outcome, Placement
from respread.planning.risk.room import NodeSet
from respread.planning.scheduler.fit import Filter, Filters

OUT_OF_SERVICE = "node.kubernetes.io/out-of-service=nodeshutdown:NoExecute"
_RELEASE = f"Once a node is surely off, delete it or taint it {OUT_OF_SERVICE}."

_FATES = {
    Fate.NO_OWNER: "No controller replaces this pod. Run it from a Deployment.",
    Fate.NODE_NAMED: "Its template names the lost node. Take nodeName out of the template.",
    Fate.GATED: "A scheduling gate holds a pod back.",
    Fate.NAME_HELD: f"A StatefulSet does not replace a pod on an unreachable node. {_RELEASE}",
    Fate.NOT_EVICTED: (
        f"Its pods tolerate {UNREACHABLE.key} for ever, so they are never evicted."
        " Add a toleration of that taint, first in the list, with effect: NoExecute and"
        " tolerationSeconds."
    ),
}
_CLOSED = {
    Filter.VOLUME_IN_USE: f"The lost pod still holds its ReadWriteOncePod claim. {_RELEASE}",
    Filter.ANTI_AFFINITY: (
        "Required anti-affinity leaves too few nodes. Make it preferred, or add nodes that it"
        " allows."
    ),
    Filter.POD_AFFINITY: (
        "Required pod affinity ties it to pods that are lost, or that have no room beside them."
        " Make it preferred."
    ),
    Filter.PORTS: "Its host port is taken on the nodes that are left. Add nodes.",
    Filter.SPREAD: (
        "Its spread constraint closes the nodes that are left."
        " Set whenUnsatisfiable: ScheduleAnyway, with no minDomains."
    ),
}
_STILL_ATTACHED = (
    "Its ReadWriteOnce volume may stay attached to the lost node, and the replacement then cannot"
    f" start. {_RELEASE}"
)


class Causes:
    def __init__(self, placement: Placement) -> None:
        self._placement = placement
        self._scarce: dict[object, str] = {}

    def of(self, outcome: Outcome) -> list[str]:
        """Sentences, each with a cause and its remedy."""
        batch, rules, quota = outcome.batch, outcome.rules, outcome.quota
        found = []
        if not batch.competes:
            if batch.fate is Fate.NAME_HELD and not rules.nodes.nodes:
                return [self._no_node(batch)]
            found.append(_FATES[batch.fate])
            if batch.fate in (Fate.NO_OWNER, Fate.GATED):
                return found
            # What releases the pod releases its claims too.
            return found + self._obstacles(batch, rules.without(Filter.VOLUME_IN_USE))
        if quota:
            found.append(
                f"ResourceQuota {quota.name} has too little {quota.resource} left. Raise it."
            )
        found += self._obstacles(batch, rules)
        if rules.doubt and outcome.most:
            found.append(f"No promise can be made: {rules.doubt}.")
        elif not found:
            found.append(self._competition(outcome))
        return found

    def after_binding(self, outcome: Outcome) -> list[str]:
        """What may keep a replacement that gets a node from starting."""
        pod, snapshot = outcome.batch.pod, self._placement.view.snapshot
        held = any(holds_a_disk(snapshot, pod.namespace, name) for name in pod.claims)
        return [_STILL_ATTACHED] if held and outcome.most else []

    def _most(self, batch: Batch, rules: Constraints) -> int:
        return self._placement.bounds.at_most(
            batch, rules, self._placement.reach_down(batch)[-1]
        ).count

    def _obstacles(self, batch: Batch, rules: Constraints) -> list[str]:
        """What holds it back even with the nodes to itself."""
        most = self._most(batch, rules)
        if most == batch.count:
            return []
        if not rules.nodes.nodes:
            return [self._no_node(batch)]
        limits = [limit for limit in rules.limits if not limit.skew]
        unspread = self._most(batch, dataclasses.replace(rules, limits=limits))
        bare = self._most(batch, Constraints(rules.nodes))
        found = []
        if most < unspread or self._spread_closes_all(rules):
            found.append(self._spread(batch, rules, unspread))
        if unspread < bare:
            kinds = set(rules.closed.values())
            kinds |= {Filter.ANTI_AFFINITY} if limits else set()
            kinds |= set() if rules.port_rivals is None else {Filter.PORTS}
            found += [words for kind, words in _CLOSED.items() if kind in kinds]
        if bare < batch.count:
            found.append(
                f"The nodes that are left are short of {self._short_of(batch, rules.nodes)}."
                " Add nodes, or request less."
            )
        return found

    def _spread_closes_all(self, rules: Constraints) -> bool:
        """Whether room alone would not help: a lost domain leaves every other one closed."""
        return any(
            limit.skew
            and self._pinned(limit.skew.spread, set(limit.skew.domains))
            and not any(map(limit.cap, rules.nodes.split(limit.key)))
            for limit in rules.limits
        )

    def _pinned(self, spread: Spread, domains: set[str]) -> bool:
        left = domains & self._placement.bounds.surviving(spread.topology_key)
        return len(left) < max(len(domains), spread.min_domains or 1)

    def _spread(self, batch: Batch, rules: Constraints, goal: int) -> str:
        skews = [limit.skew for limit in rules.limits if limit.skew]
        changed: dict[Spread, Spread] = {}
        causes: list[str] = []
        steps: list[str] = []
        for skew in skews:
            spread = new = skew.spread
            key = spread.topology_key
            left = self._placement.bounds.surviving(key).intersection(skew.domains)
            if len(left) < len(skew.domains):
                new = replace(new, honor_taints=True)
                causes.append(f"still counts the lost nodes under {key}")
                steps.append("set nodeTaintsPolicy: Honor")
            if len(left) < (spread.min_domains or 1):
                new = replace(new, min_domains=None)
                causes.append(f"needs {spread.min_domains} domains of {key}")
                steps.append("remove minDomains")
            changed[spread] = new
        shape = batch.pod.shape
        spreads = tuple(changed.get(spread, spread) for spread in shape.spreads)
        pod = replace(batch.pod, shape=replace(shape, spreads=spreads))
        keys = " and ".join(skew.spread.topology_key for skew in skews)
        cause = " and ".join(causes) or f"on {keys} cannot be met with the nodes that are left"
        if not steps or self._most(batch, self._placement.reader.read(batch, pod)) < goal:
            steps = ["set whenUnsatisfiable: ScheduleAnyway"]
            if any(skew.spread.min_domains for skew in skews):
                steps.append("remove minDomains")  # the API server refuses it on a soft one
        remedy = " and ".join(dict.fromkeys(steps))
        return f"Its hard spread {cause}. {remedy[0].upper()}{remedy[1:]}."

    def _no_node(self, batch: Batch) -> str:
        view = self._placement.view
        alive = [node for node in view.topology.nodes() if node.ready]
        if not alive:
            return "No node is left."
        filters = Filters(view, batch.pod)
        wanted = []  # what refuses each node that the pod's own rules select
        for node in alive:
            found = {r.filter: r.message for r in filters.static_refusals(node)}
            found.pop(Filter.UNJUDGED, None)
            if Filter.NODE_AFFINITY not in found:
                wanted.append(found)
        if not wanted:
            return (
                "Its node selector or affinity allows none of the nodes that are left."
                " Widen it, or add such nodes elsewhere."
            )
        if all(Filter.VOLUME in found for found in wanted):
            return (
                "Its volume can be used only on the lost nodes, so the pod waits for them."
                " Keep a replica of the data elsewhere."
            )
        nearest = min((found for found in wanted if Filter.VOLUME not in found), key=len)
        why = next(iter(nearest.values()), "they lack its topology keys, or run another system")
        return f"None of the nodes that are left can take it: {why}."

    def _competition(self, outcome: Outcome) -> str:
        batch, rules = outcome.batch, outcome.rules
        reachable = outcome.most == outcome.demand.count
        if reachable and (rules.counted or rules.port_rivals or any(x.taken for x in rules.limits)):
            return (
                "Other replacements count under its constraints or ports, so it depends on which"
                " are placed first."
            )
        if reachable and rules.opening and rules.closed:
            return "It depends on where the pods go that its pod affinity follows."
        short = self._short_of(batch, rules.nodes)
        if not reachable:
            return f"Replacements of a higher priority take the {short} that is left. Add nodes."
        bounds = self._placement.bounds
        if bounds.at_least(batch, rules, outcome.demand, outcome.below, alone=True) < batch.count:
            return "Under its hard constraints, it depends on where the first replacements go."
        share, resource = bounds.pressure(rules.nodes, outcome.demand.requests, outcome.below)
        verdict = (
            "so it depends on which come first"
            if share > 1
            else "so a bad packing could leave it out"
        )
        return (
            f"Replacements ask for up to {share:.0%} of the {_named(resource)} that is free,"
            f" {verdict}. Add nodes, or give it a higher priority."
        )

    def _short_of(self, batch: Batch, nodes: NodeSet) -> str:
        key = (nodes, batch.pod.shape.requests, self._placement.reach_down(batch)[-1])
        if key not in self._scarce:
            resource = self._placement.bounds.room.scarce(*key)
            self._scarce[key] = _named(resource)
        return self._scarce[key]


def _named(resource: str) -> str:
    return "room for pods" if resource == "pods" else resource
