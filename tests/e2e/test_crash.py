"""`kill -9` after each write of each kind of move, and then a restart."""

import itertools
import math

import pytest

from respread.sandbox.builders import budget, deployment, policy, stateful_set
from respread.sandbox.nodes import node
from respread.sandbox.objects import ZONE
from respread.sandbox.waiting import wait_for
from tests.e2e.kit.moves import PREFERS_A, names, stored_record
from tests.e2e.kit.tripwire import Tripwire

UNLIMITED = ("--max-in-flight", "1000")
ENDED = ["WithinMaxSkew", "BackingOff"]
KINDS = [(deployment, "Surge"), (deployment, "Evict"), (stateful_set, "Evict")]


class Trial:
    """Two pods in zone a, in a namespace of their own, and a policy that moves one to b."""

    def __init__(self, cluster, build, strategy, steering, *, own_target=False, **options):
        self.cluster = cluster.within(cluster.add_namespace())
        self.dip = 0 if strategy == "Surge" else 1
        lean = {"hard": ZONE} if steering == "None" else {"soft": ZONE, "affinity": PREFERS_A}
        if own_target:
            # Every group avoids a node where two have failed.
            name = self.cluster.namespace
            cluster.nodes.add([node(f"b-{name}", "b", taints=[name])])
            lean["pod_spec"] = {"tolerations": [{"key": name, "operator": "Exists"}]}
        self.cluster.place(build("web", 2, **lean), {"a1": 2})
        self.cluster.apply(budget(max_unavailable=self.dip))
        self.originals = names(self.cluster.pods())
        self.seen = self.cluster.record()
        self._policy = policy(rebalance={"strategy": strategy, "steering": steering, **options})

    def start(self, tripwire, writes):
        tripwire.allow(self.cluster.namespace, writes)
        self.cluster.apply(self._policy)

    def wait_cut_or_ended(self, tripwire):
        """Says whether it was cut short."""

        def ended():
            conditions = self.cluster.status().get("conditions", [])
            stored = not any(self.cluster.namespace in mark for mark in self.cluster.leftovers())
            # A first status may be from before the operator saw the pods bound.
            begun = tripwire.count(self.cluster.namespace)
            return begun and stored and any(each["reason"] in ENDED for each in conditions)

        wait_for(lambda: self.cluster.namespace in tripwire.tripped or ended(), "the cut")
        return self.cluster.namespace in tripwire.tripped

    def wait_setback(self):
        """Wait for the move to end with one failure on record, and return its back-off."""

        def backoff():
            record = stored_record(self.cluster)
            found = record.get("backoff") or {}
            return found if found.get("count") == 1 and not record["moves"] else None

        return wait_for(backoff, "a setback", describe=lambda: stored_record(self.cluster))

    def assert_balanced(self):
        self.cluster.wait_spread("web", {"a": 1, "b": 1})
        self.cluster.wait_reason("web", "WithinMaxSkew")
        assert (self.seen.moves, self.seen.dip) == (1, self.dip)


def cut_side_by_side(cluster, operator, new_trial):
    """Run one move whole to count its writes, cut one more after each of those, and kill once.

    Returns every trial.
    """
    tripwire = Tripwire(cluster)
    whole = new_trial()
    whole.start(tripwire, math.inf)
    whole.wait_cut_or_ended(tripwire)
    trials = [new_trial() for _ in range(1, tripwire.count(whole.cluster.namespace))]
    for writes, trial in enumerate(trials, start=1):
        trial.start(tripwire, writes)
    cut = [trial.wait_cut_or_ended(tripwire) for trial in trials]
    assert cut[0]
    operator.kill()
    tripwire.lift()
    operator.start()
    return [whole, *trials]


@pytest.mark.parametrize("steering", ["Nominate", "None"])
@pytest.mark.parametrize(("build", "strategy"), KINDS)
def test_a_nominated_or_unsteered_move(cluster, start_operator, build, strategy, steering):
    operator = start_operator(*UNLIMITED)
    cluster.add_zones("ab")
    trials = cut_side_by_side(cluster, operator, lambda: Trial(cluster, build, strategy, steering))
    for trial in trials:
        trial.assert_balanced()
    cluster.wait_no_leftovers()


def test_a_surge_that_is_being_undone(cluster, start_operator):
    operator = start_operator(*UNLIMITED)
    cluster.add_zones("a")

    def new_trial():
        # One move an hour, so that none follows if the back-off ends before the test does.
        pace = {"timeout": "3s", "maxPerHour": 1}
        trial = Trial(cluster, deployment, "Surge", "Nominate", own_target=True, **pace)
        trial.cluster.hold_readiness()
        return trial

    for trial in cut_side_by_side(cluster, operator, new_trial):
        assert "in time" in trial.wait_setback()["cause"]
        assert names(trial.cluster.pods()) == trial.originals
        assert trial.seen.dip == 0
    cluster.wait_no_leftovers()


@pytest.mark.timeout(900)
@pytest.mark.parametrize(("build", "strategy"), KINDS)
def test_a_cordoned_move(cluster, start_operator, build, strategy):
    """Only one of these may run at a time, so each gets a kill of its own."""
    operator = start_operator(full=True, webhook=False)
    cluster.add_zones("ab")
    tripwire = Tripwire(cluster)
    for writes in itertools.count(1):
        trial = Trial(cluster, build, strategy, "Cordon")
        trial.start(tripwire, writes)
        if not trial.wait_cut_or_ended(tripwire):
            break
        operator.kill()
        tripwire.lift()
        operator.start()
        trial.assert_balanced()
        cluster.wait_no_leftovers()
    assert writes > 1, "no move was cut"
