"""Outages, drains, rollouts, scaling and kills of the operator, in a seeded order.

For a longer run, or another order: RESPREAD_SOAK_SECONDS=600 RESPREAD_SOAK_SEED=7.
"""

import contextlib
import itertools
import os
import random
import time
from collections import Counter

import pytest

from respread.sandbox.api import tolerating
from respread.sandbox.objects import timestamp
from respread.sandbox.waiting import WaitTimeout
from tests.e2e import soak_promises as promises
from tests.e2e.kit import (
    ZONE,
    budget,
    condition,
    deployment,
    name_of,
    node_of,
    policy,
    rolling,
    stateful_set,
    wait_for,
)
from tests.e2e.kit.scenes import PREFERS_A
from tests.e2e.soak_history import History
from tests.e2e.soak_promises import App

SECONDS = float(os.environ.get("RESPREAD_SOAK_SECONDS", "20"))
SEED = int(os.environ.get("RESPREAD_SOAK_SEED", "1"))

APPS = [
    App("web", "Deployment", None),
    App("strict", "Deployment", 0),
    App("no-surge", "Deployment", 1),
    App("db", "StatefulSet", 1),
]


def set_up(cluster):
    cluster.add_zones("abc", nodes=2)
    impatient = {"key": "node.kubernetes.io/not-ready", "operator": "Exists", "effect": "NoExecute"}
    for app in APPS:
        options = {
            # New pods crowd into one zone, so that each fault leaves something to repair.
            "affinity": PREFERS_A,
            "annotations": {"version": "0"},
            "pod_spec": {"tolerations": [impatient | {"tolerationSeconds": 1}]},
            "ready_after": 0.3,
        }
        if app.kind == "StatefulSet":
            workload = stateful_set(app.name, spec={"podManagementPolicy": "Parallel"}, **options)
        else:
            strategy = rolling(0, 1) if app.name == "no-surge" else None
            workload = deployment(app.name, strategy=strategy, **options)
        cluster.place(workload, {"a1": 3, "a2": 2, "b1": 1})
        if app.max_unavailable is not None:
            cluster.apply(budget(app.name, max_unavailable=app.max_unavailable))
    for app in APPS:
        pace = {"maxPerHour": 10_000, "maxConcurrent": 2 if app.name == "web" else 1}
        cluster.apply(policy(app.name, constraints=[ZONE], rebalance=pace))


class Faults:
    def __init__(self, cluster, operator):
        self._cluster = cluster
        self._operator = operator
        self._random = random.Random(SEED)
        self._down = []
        self._cordoned = []
        self.drained = set()
        self.done = Counter()

    def round(self):
        deck = [self.outage, self.drain, self.heal, self.rollout, self.scale, self.scale, self.kill]
        self._random.shuffle(deck)
        for fault in [*deck, self.heal]:
            self._aim()
            fault()
            self.done[fault.__name__] += 1

    def _aim(self):
        """Strikes at some step of a move, if one begins soon."""
        with contextlib.suppress(WaitTimeout):
            wait_for(lambda: self._operator.metric("respread_moves_in_flight"), "a move", 1)
        time.sleep(self._random.uniform(0, 1))

    def outage(self):
        zone = self._random.choice("abc")
        self._down = [f"{zone}1", f"{zone}2"]
        self._cluster.nodes.set_ready(*self._down, ready=False)

    def drain(self):
        node = self._random.choice("abc") + self._random.choice("12")
        self._cordoned = [node]
        self._cluster.nodes.cordon(node)
        api = self._cluster.api
        for pod in self._cluster.pods():
            if node_of(pod) == node:
                uid = pod["metadata"]["uid"]
                body = {"apiVersion": "policy/v1", "kind": "Eviction"}
                body |= {"metadata": {"name": name_of(pod)}}
                body |= {"deleteOptions": {"preconditions": {"uid": uid}}}
                with tolerating(404, 409, 429):
                    path = api.path("pods", name_of(pod), self._cluster.namespace, "eviction")
                    api.request("POST", path, body)
                    self.drained.add(uid)

    def heal(self):
        self._cluster.nodes.set_ready(*self._down)
        self._cluster.nodes.cordon(*self._cordoned, cordoned=False)
        self._down, self._cordoned = [], []

    def rollout(self):
        app, version = self._random.choice(APPS), str(self.done["rollout"] + 1)
        template = {"metadata": {"annotations": {"version": version}}}
        self._cluster.patch(app.kind, app.name, {"spec": {"template": template}})

    def scale(self):
        app = self._random.choice(APPS)
        self._cluster.scale(app.name, self._random.randint(3, 9), app.kind)

    def kill(self):
        self._operator.process.check()
        self._operator.kill()
        self._operator.start()


def expire_reservations(cluster):
    """An eviction whose caller dies can be charged to its budget, and yet delete nothing.

    The budget then counts the pod as gone for two minutes, which is cut to five seconds here.
    """
    for each in cluster.list("poddisruptionbudgets"):
        for pod, since in each["status"].get("disruptedPods", {}).items():
            if since < timestamp(seconds_ago=5):
                print(f"budget {name_of(each)} held {pod}, which was never evicted")
                patch = {"status": {"disruptedPods": {pod: None}}}
                cluster.patch("poddisruptionbudgets", each, patch, subresource="status")


def wait_at_rest(cluster):
    """With all nodes well, each workload ends balanced, or says that it is backing off."""

    def reasons():
        return {
            p["metadata"]["name"]: condition(p, "Balanced") for p in cluster.list("spreadpolicies")
        }

    def truthful():
        expire_reservations(cluster)
        for name, found in reasons().items():
            counts = cluster.spread(name).values()
            skewed = max(counts) - min(counts) > 1
            if found.get("reason") != ("BackingOff" if skewed else "WithinMaxSkew"):
                return False
        return not cluster.leftovers()

    for app in APPS:
        cluster.wait_available(app.name, app.kind)
    wait_for(truthful, "rest", 90, describe=lambda: (reasons(), cluster.leftovers()))
    return reasons()


@pytest.mark.timeout(SECONDS + 400)
def test_the_promises_hold_through_a_mix_of_faults(cluster, start_operator):
    operator = start_operator()
    history = History(cluster)
    set_up(cluster)
    faults = Faults(cluster, operator)
    deadline = time.monotonic() + SECONDS
    while time.monotonic() < deadline:
        faults.round()
        ended = wait_at_rest(cluster)

    def silent():
        before = len(operator.writes())
        time.sleep(1.5)
        return len(operator.writes()) == before

    wait_for(silent, "the writes to end", 30, describe=lambda: operator.writes()[-10:])
    states = list(itertools.dropwhile(lambda state: not state.spreadpolicies, history.states()))
    breaches = set(promises.no_fight_with_git(operator.writes()))
    for app in APPS:
        breaches.update(
            promises.no_futile_move(states, app),
            promises.no_dip(states, app, faults.drained),
            promises.no_leftovers(states, app),
            promises.no_silence(states, app),
        )
    moves = {app.name: len(list(promises.begun(states, app))) for app in APPS}
    endings = Counter(line["reason"] for line in operator.logs() if "reason" in line)
    print(f"seed {SEED}: {len(states)} states; faults {dict(faults.done)}; moves {moves}")
    print("events", dict(endings), "at the end", {n: c["reason"] for n, c in ended.items()})
    for line in operator.logs():
        if line.get("reason") in ("BackingOff", "MoveUndone", "MoveAbandoned"):
            print(line["reason"], line["event"])
    assert sorted(breaches) == []
    assert all(moves.values())
