"""`kill -9` after each write of each kind of move, and then a restart."""

import itertools

import pytest

from respread.sandbox.builders import budget, deployment, policy, stateful_set
from respread.sandbox.objects import ZONE
from respread.sandbox.waiting import wait_for
from tests.e2e.kit.scenes import PREFERS_A, names, wait_told
from tests.e2e.kit.tripwire import Tripwire

# More than any move makes. Each test checks that its last workload was not cut short.
WRITES = 12
ENDED = ["WithinMaxSkew", "BackingOff"]
KINDS = [(deployment, "Surge"), (deployment, "Evict"), (stateful_set, "Evict")]


class Trial:
    """Two pods in zone a, in a namespace of their own, and a policy that moves one to b."""

    def __init__(self, cluster, build, strategy, steering, **options):
        self.cluster = cluster.within(cluster.add_namespace())
        self.dip = 0 if strategy == "Surge" else 1
        lean = {"hard": ZONE} if steering == "None" else {"soft": ZONE, "affinity": PREFERS_A}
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
            return any(condition["reason"] in ENDED for condition in conditions) and stored

        wait_for(lambda: self.cluster.namespace in tripwire.tripped or ended(), "the cut")
        return self.cluster.namespace in tripwire.tripped

    def assert_balanced(self):
        self.cluster.wait_spread("web", {"a": 1, "b": 1})
        self.cluster.wait_reason("web", "WithinMaxSkew")
        assert (self.seen.moves, self.seen.dip) == (1, self.dip)


def cut_side_by_side(cluster, operator, trials):
    """The first is cut after one write, the second after two, and so on; then one kill."""
    tripwire = Tripwire(cluster)
    cut = []
    for writes, trial in enumerate(trials, start=1):
        trial.start(tripwire, writes)
    for trial in trials:
        cut.append(trial.wait_cut_or_ended(tripwire))
    assert cut[0]
    assert not cut[-1]
    operator.kill()
    tripwire.lift()
    operator.start()


@pytest.mark.parametrize("steering", ["Nominate", "None"])
@pytest.mark.parametrize(("build", "strategy"), KINDS)
def test_a_nominated_or_unsteered_move(cluster, start_operator, build, strategy, steering):
    operator = start_operator("--max-in-flight", str(WRITES))
    cluster.add_zones("ab")
    trials = [Trial(cluster, build, strategy, steering) for _ in range(WRITES - 2)]
    cut_side_by_side(cluster, operator, trials)
    for trial in trials:
        trial.assert_balanced()
    cluster.wait_no_leftovers()


def test_a_surge_that_is_being_undone(cluster, start_operator):
    operator = start_operator("--max-in-flight", str(WRITES))
    cluster.add_zones("ab")
    trials = [Trial(cluster, deployment, "Surge", "Nominate", timeout="3s") for _ in range(WRITES)]
    for trial in trials:
        trial.cluster.hold_readiness()
    cut_side_by_side(cluster, operator, trials)
    for trial in trials:
        wait_told(trial.cluster, "setback; remove the cause: web")
        assert names(trial.cluster.pods()) == trial.originals
        assert trial.seen.dip == 0
    cluster.wait_no_leftovers()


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
    assert writes > 5
