"""One short seed by default. `make soak` sets RESPREAD_SOAK_SEEDS and RESPREAD_SOAK_FAULTS."""

import os
import pickle
import time
from datetime import UTC, datetime

import pytest

from respread.sandbox.objects import timestamp
from tests.e2e.kit import wait_for
from tests.e2e.soak import promises
from tests.e2e.soak.apps import APPS
from tests.e2e.soak.evidence import Evidence
from tests.e2e.soak.faults import FAULTS, delete_huge_pods
from tests.e2e.soak.injector import Injector
from tests.e2e.soak.promises.no_silence import skew
from tests.e2e.soak.summary import Summary
from tests.e2e.soak.world import World

SEEDS = [int(seed) for seed in os.environ.get("RESPREAD_SOAK_SEEDS", "1").split()]
FAULTS_A_SEED = int(os.environ.get("RESPREAD_SOAK_FAULTS", "70"))


@pytest.fixture(scope="module")
def summary():
    totals = Summary()
    yield totals
    print(f"\n\n{totals}")


def expire_reservations(cluster):
    """An eviction whose caller dies can be charged to its budget, and yet delete nothing.

    The budget then counts the pod as gone for two minutes, which is cut to five seconds here.
    """
    for each in cluster.list("poddisruptionbudgets"):
        for pod, since in each["status"].get("disruptedPods", {}).items():
            if since < timestamp(seconds_ago=5):
                patch = {"status": {"disruptedPods": {pod: None}}}
                cluster.patch("poddisruptionbudgets", each, patch, subresource="status")


def begin_an_evacuation(world):
    """So that even a short seed has one in flight when the faults start."""
    (app,) = (app.name for app in APPS if app.evacuates)
    nodes = [pod.node for pod in world.now.live(app)]
    node = max(nodes, key=nodes.count)
    world.cluster.nodes.cordon(node)
    wait_for(
        lambda: any(m["evacuation"] and m["replacement"] for m in world.now.moves(app)),
        "an evacuation to have a replacement",
        120,
    )
    world.cluster.nodes.cordon(node, cordoned=False)


def wait_at_rest(world):
    """With all well again, each workload ends balanced, or says that it is backing off."""

    def unsettled():
        expire_reservations(world.cluster)
        delete_huge_pods(world.cluster)  # One may have been in admission as its fault ended.
        state, found = world.now, {}
        for app in APPS:
            policy = state.policies[app.name]
            settled = {"BackingOff"} if skew(state, app) > 1 else {"WithinMaxSkew"}
            if app.prewarms:  # It may have given up on a zone that has no node.
                settled |= {"BackingOff", "PrewarmFailed"}
            if state.moves(app.name) or state.short(app.name) or policy.reason not in settled:
                found[app.name] = (state.zones(app.name), state.moves(app.name), policy)
        return found

    def is_quiet():
        before = len(world.operator.writes())
        time.sleep(1.5)
        return len(world.operator.writes()) == before

    world.autoscaler.idle = 3600
    wait_for(lambda: not unsettled(), "rest", 120, describe=unsettled)
    wait_for(is_quiet, "the writes to end", 60, describe=lambda: world.operator.writes()[-10:])


@pytest.mark.timeout(500 + 3 * FAULTS_A_SEED)
@pytest.mark.parametrize("seed", SEEDS)
def test_the_promises_hold_through_a_mix_of_faults(
    cluster, start_operator, proxy, summary, tmp_path, seed
):
    operator = start_operator(full=True, server=proxy.url)
    audited = cluster.audit.mark()
    world = World(cluster, operator, proxy, APPS)
    injector = Injector(world, FAULTS, seed)
    try:
        begin_an_evacuation(world)
        injector.run(FAULTS_A_SEED)
        wait_at_rest(world)
        cluster.api.delete_all("spreadpolicies", cluster.namespace)
        cluster.wait_no_leftovers()
    finally:
        writes = cluster.audit.writes(audited)
        injections = injector.injections + world.overloads
        evidence = Evidence(world.history.changes(), writes, injections, world.removed)
        breaches = promises.breaches(evidence, APPS)
        summary.add(seed, world, injector, evidence, breaches)
        (tmp_path / "evidence.pickle").write_bytes(pickle.dumps(evidence))
        (tmp_path / "operator.log").write_text(operator.log_text())
        for at, check, app, message in breaches:
            print(f"{datetime.fromtimestamp(at, UTC):%T.%f} {check} {app}: {message}")
    assert not breaches, f"the evidence and the log are in {tmp_path}"
    assert injector.moves_completed
