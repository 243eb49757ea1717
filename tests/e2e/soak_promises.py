"""The five promises, judged at every state of a soak's history. Each yields its breaches."""

import itertools
from collections import Counter
from typing import NamedTuple

from respread.model import marks
from respread.sandbox.objects import ZONE, condition, is_counted, is_ready, is_terminating, node_of

# A fault can strike between the operator's last look and its write. So a write is sound if it was
# at some state within this many seconds before it.
RACE = 3.0
EVICTED = "EvictionByEvictionAPI"
WRITABLE = {
    ("create", "configmaps"),
    ("update", "configmaps"),
    ("delete", "configmaps"),
    ("create", "events"),
    ("create", "pods/eviction"),
    ("patch", "pods"),
    ("patch", "pods/status"),
    ("patch", "spreadpolicies/status"),
    ("patch", "mutatingwebhookconfigurations"),
    ("create", "secrets"),
    ("update", "secrets"),
}


class App(NamedTuple):
    name: str
    kind: str
    max_unavailable: int | None  # its budget's

    @property
    def group(self):
        return f"{self.kind}/{self.name}"

    def workload(self, state):
        return getattr(state, f"{self.kind.lower()}s")[self.name]

    def pods(self, state):
        ours = (p for p in state.pods.values() if p["metadata"]["labels"]["app"] == self.name)
        return {p["metadata"]["uid"]: p for p in ours if not is_terminating(p)}

    def short(self, state, without=None):
        """How many Ready pods it lacks."""
        ready = sum(is_ready(pod) for uid, pod in self.pods(state).items() if uid != without)
        return self.workload(state)["spec"]["replicas"] - ready

    def zones(self, state):
        counted = [pod for pod in self.pods(state).values() if is_counted(pod)]
        return Counter(_zone(state, node_of(pod)) for pod in counted if not _released(pod))

    def in_rollout(self, state):
        templates = [self.workload(state)["spec"]["template"], *self.pods(state).values()]
        return len({each["metadata"]["annotations"]["version"] for each in templates}) > 1


def begun(states, app):
    """Each move, and the states from which it may have been decided."""
    seen, floor = set(), 0
    for index, (before, now) in enumerate(itertools.pairwise(states), start=1):
        if before.moves(app.group) != now.moves(app.group) and now.moves(app.group):
            for move in now.moves(app.group).values():
                if move["id"] not in seen:
                    seen.add(move["id"])
                    yield move, _lately(states, index, floor)
            floor = index


def no_futile_move(states, app):
    def gains(state, move):
        zones, node = app.zones(state), state.nodes[move["target"]]
        usable = is_ready(node) and not node["spec"].get("unschedulable")
        gap = zones[_zone(state, move["source"])] - zones[_zone(state, move["target"])]
        return usable and gap > 1

    for move, lately in begun(states, app):
        if not any(gains(state, move) for state in lately):
            yield f"futile at {app.zones(lately[-1])}: {move}"


def no_dip(states, app, drained):
    for index, (before, now) in enumerate(itertools.pairwise(states), start=1):
        if before.pods is now.pods:
            continue
        for uid in app.pods(before).keys() - app.pods(now).keys() - drained:
            pod, lately = before.pods[uid], _lately(states, index)
            name = pod["metadata"]["name"]
            moves = [m for m in before.moves(app.group).values() if m["podUid"] == uid]
            least_short = min(app.short(state, without=uid) for state in lately)
            if not is_ready(pod):
                continue
            if condition(now.pods.get(uid, pod), "DisruptionTarget").get("reason") == EVICTED:
                if not moves:
                    yield f"{name} was evicted with no record"
                elif moves[0]["strategy"] == "Evict":
                    if least_short > 1:
                        yield f"{name} was evicted while another pod was missing"
                elif moves[0]["step"] != "Undoing":
                    new = moves[0]["replacementUid"]
                    if not any(is_ready(app.pods(state).get(new, {})) for state in lately):
                        yield f"{name} was evicted before its replacement was Ready"
                if app.max_unavailable is not None and least_short > app.max_unavailable:
                    yield f"the eviction of {name} broke its budget"
            elif least_short > 0 and app.kind == "Deployment":
                outage = not all(is_ready(state.nodes[node_of(pod)]) for state in lately)
                if not outage and not any(map(app.in_rollout, lately)):
                    yield f"its ReplicaSet dropped {name}, which was Ready and needed"


def no_leftovers(states, app):
    """Whenever it is killed, a record says what to finish or undo."""
    for state in states:
        recorded = {move["podUid"] for move in state.moves(app.group).values()}
        for uid, pod in app.pods(state).items():
            if _released(pod) and uid not in recorded:
                yield f"{pod['metadata']['name']} is released, with no record"


def no_silence(states, app):
    for state in states:
        policy = state.spreadpolicies.get(app.name, {})
        groups = policy.get("status", {}).get("groups", [])
        skewed = any(c["skew"] > c["maxSkew"] for g in groups for c in g.get("constraints", []))
        balanced = condition(policy, "Balanced")
        if skewed and not (balanced["status"] == "False" and balanced["message"]):
            yield f"skew with no reason: {policy['status']}"
        if balanced.get("reason") == "PlanningFailed":
            yield balanced["message"]


def no_fight_with_git(writes):
    for write in writes:
        if (write.verb, write.resource) not in WRITABLE and not write.dry_run:
            yield f"wrote what is not ours: {write}"


def _lately(states, index, floor=0):
    start = index
    while start > floor and states[start].time > states[index].time - RACE:
        start -= 1
    return states[start : index + 1]


def _zone(state, node):
    return state.nodes[node]["metadata"]["labels"][ZONE]


def _released(pod):
    return marks.RELEASED in pod["metadata"]["labels"]
