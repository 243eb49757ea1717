"""Each check of the soak fires on a breach, and is silent on the nearest history that is sound."""

import pytest

from respread.control.moves.undo import LOWEST_COST
from respread.model.marks import CLOSED_TAINT
from respread.sandbox.autoscaler import LEAVING
from tests.e2e.soak import promises
from tests.e2e.soak.state import CORDONED, Policy
from tests.e2e.soak.story import Story


def evicting(**app):
    return Story(surges=False, **app).move(strategy="Evict")


def on_demand():
    return Story(pool="elastic", spec={"prewarm": {"mode": "OnDemand"}})


def backing_off(story, until):
    return story.set("records", "web", {"backoff": {"until": until}}).wait()


def undoing(story):
    return story.move(step="Undoing").pod("p0", released=False)


def undo_begun():
    return Story().surge(ready=False).move(step="Undoing")


def tainted(node, key):
    return Story().edit("nodes", node, taints=frozenset([key]))


def evacuating(cordoned=True):
    story = Story("abc", rebalance={"evacuate": "WhenBlocked"})
    return story.edit("nodes", "a1", taints=frozenset([CORDONED] * cordoned)).wait()


def full_c1():
    return Story().pod("big", app="other", node="c1", cpu=16_000)


def bound(story):
    return (
        story.pod("late", cpu=100)
        .wait()
        .write("create", "pods/binding", "late")
        .pod("late", node="c1")
    )


def scaled(story, replicas):
    return story.edit("workloads", "web", replicas=replicas)


def rolling(story):
    return story.edit("workloads", "web", version="next")


def slowly_evicted(story):
    story.write("create", "pods/eviction", "p0").wait(2.5)
    return story.pod("p0", disruption="EvictionByEvictionAPI").delete("p0")


def restarted(story):
    return story.fault("operator_killed", 10, "", disables=True).wait(10)


def green(story):
    return story.set("policies", "web", Policy(green=True, reason="WithinMaxSkew"))


# The check, words of its message, a history that breaks the promise, and one that keeps it.
CASES = [
    ("moves_gain", "gains nothing", Story("aabc").move(), Story("aaab").move()),
    (
        "moves_gain",
        "gains nothing",
        Story().edit("policies", "web", enforcing=False).wait().move(),
        Story().edit("policies", "web", enforcing=False).wait(1).move(),
    ),
    (
        "replacements_fit",
        "takes no pods",
        tainted("c1", "gpu").wait().move(),
        tainted("c1", "gpu").fault("api_stalled", 5, "", delays=True).wait().move(),
    ),
    ("replacements_fit", "is full", full_c1().wait().move(), full_c1().wait().move(target="b1")),
    (
        "replacements_fit",
        "no replacement could fit",
        Story().fault("huge_sidecar", 6).wait().move(),
        Story().fault("huge_sidecar", 4).wait().move(),
    ),
    ("bindings_fit", "cannot take it", bound(full_c1()), bound(Story())),
    ("evictions_are_safe", "no record", Story().evict("p0"), Story().evict("p0", code=429)),
    (
        "evictions_are_safe",
        "before its replacement was Ready",
        Story().surge(ready=False).evict("p0"),
        Story().surge(ready=True).evict("p0"),
    ),
    (
        "evictions_are_safe",
        "new was evicted",
        undo_begun().pod("new", ready=True).pod("new", cost=str(LOWEST_COST)).evict("new"),
        undo_begun().pod("new", cost=str(LOWEST_COST)).pod("new", ready=True).evict("new"),
    ),
    (
        "evictions_are_safe",
        "room to surge",
        Story().move(strategy="Evict").evict("p0"),
        evicting().evict("p0"),
    ),
    (
        "evictions_are_safe",
        "another pod was missing",
        evicting().pod("p3", ready=False).wait().evict("p0"),
        evicting().pod("p3", ready=False).wait(1).evict("p0"),
    ),
    (
        "evictions_are_safe",
        "broke its budget",
        evicting(max_unavailable=0).evict("p0"),
        evicting(max_unavailable=1).evict("p0"),
    ),
    (
        "only_evictions_remove_ready_pods",
        "no eviction",
        undoing(Story().surge(ready=True)).delete("new"),
        undoing(Story().surge(ready=False)).pod("new", ready=True).delete("new"),
    ),
    (
        "only_evictions_remove_ready_pods",
        "no eviction",
        undoing(Story().surge(ready=True)).wait().delete("p1"),
        undoing(scaled(Story().surge(ready=True), 3).wait()).delete("p1"),
    ),
    (
        "only_evictions_remove_ready_pods",
        "no eviction",
        undoing(Story().surge(ready=False)).delete("p1"),
        undoing(Story().surge(ready=False).edit("workloads", "web", version="1")).delete("p1"),
    ),
    (
        "only_evictions_remove_ready_pods",
        "next was Ready",
        undoing(Story().surge(ready=False).pod("next", node="a1", ready=True).wait()).delete(
            "next"
        ),
        undoing(Story().surge(ready=False)).pod("next", node="a1", ready=True).delete("next"),
    ),
    (
        "only_evictions_remove_ready_pods",
        "new was Ready",
        undoing(Story().surge(ready=False).pod("new", ready=True)).delete("new"),
        undoing(undo_begun().pod("new", ready=True)).delete("new"),
    ),
    (
        "only_evictions_remove_ready_pods",
        "p1 was Ready",
        undoing(undo_begun().pod("new", ready=True)).delete("p1"),
        undoing(undo_begun().pod("new", ready=True)).delete("new"),
    ),
    (
        "evictions_are_safe",
        "before its replacement was Ready",
        rolling(Story().surge(ready=False)).delete("p1").wait().evict("p0"),
        rolling(Story().surge(ready=False)).evict("p0"),
    ),
    (
        "evictions_are_safe",
        "before its replacement was Ready",
        slowly_evicted(scaled(scaled(Story().surge(ready=False), 3), 4).wait(4)),
        slowly_evicted(scaled(scaled(Story().surge(ready=False), 3), 4).wait(1)),
    ),
    (
        "status_keeps_up",
        "nothing moves",
        restarted(Story().edit("policies", "web", reason="Rebalancing")).wait(25),
        restarted(Story().edit("policies", "web", reason="Rebalancing")).wait(23),
    ),
    (
        "status_keeps_up",
        "Evacuating",
        Story().edit("policies", "web", reason="Evacuating").wait(21),
        Story().edit("policies", "web", reason="Evacuating").move().wait(21),
    ),
    (
        "released_pods_are_recorded",
        "no record",
        Story().surge(ready=True).set("records", "web", {}),
        Story().surge(ready=True).evict("p0").set("records", "web", {}),
    ),
    (
        "marks_are_removed",
        "is gated",
        Story().pod("new", gated=True).wait(21),
        Story().pod("new", gated=True).fault("operator_killed", 3, "", disables=True).wait(21),
    ),
    (
        "marks_are_removed",
        "has failed in a move",
        Story().surge(ready=False).pod("p0", failed=True, ready=False).wait(21),
        Story().pod("p0", failed=True, ready=False).wait(21),
    ),
    (
        "marks_are_removed",
        "new has failed in a move",
        Story().surge(ready=False).pod("new", failed=True).wait(21),
        Story().surge(ready=True).pod("new", failed=True, ready=False).wait(21),
    ),
    (
        "marks_are_removed",
        "is nominated",
        Story().pod("new", nominated="c1").wait(21),
        Story().pod("new", nominated="c1").wait(19),
    ),
    (
        "marks_are_removed",
        "deletion cost",
        Story().pod("p0", cost=str(LOWEST_COST)).wait(21),
        Story().move().pod("p0", cost=str(LOWEST_COST)).wait(21),
    ),
    (
        "marks_are_removed",
        "deletion cost",
        Story(cost="7").pod("p0", cost=None).wait(21),
        Story(cost="7").wait(21),
    ),
    (
        "marks_are_removed",
        "placeholders",
        on_demand().pod("spare", placeholder=True).set("policies", "web", None).wait(21),
        on_demand().pod("spare", placeholder=True).wait(21),
    ),
    (
        "nodes_are_reopened",
        "is closed",
        tainted("a1", CLOSED_TAINT).wait(21),
        tainted("a1", CLOSED_TAINT).move(closed=["a1"]).wait(21),
    ),
    (
        "status_is_consistent",
        "gives no cause",
        Story().edit("policies", "web", green=True),
        Story().edit("policies", "web", reason="NoCapacity"),
    ),
    ("status_keeps_up", "is green", green(Story()).wait(21), green(Story("aabc")).wait(21)),
    (
        "status_keeps_up",
        "nothing moves",
        Story().edit("policies", "web", reason="Rebalancing").wait(21),
        Story().edit("policies", "web", reason="Rebalancing").move().wait(21),
    ),
    (
        "writes_are_its_own",
        "not its own",
        Story().write("patch", "deployments/scale", "web"),
        Story().write("patch", "pods", "p0"),
    ),
    (
        "writes_are_its_own",
        "not its own",
        Story().write("delete", "pods", "p0"),
        Story().pod("p0", failed=True, ready=False).write("delete", "pods", "p0"),
    ),
    (
        "no_hpa_is_raised",
        "from 4 to 5",
        scaled(Story(memory=68).surge(ready=True), 5),
        scaled(Story(memory=68).surge(ready=True).fault("load", 1), 5),
    ),
    (
        "no_hpa_is_raised",
        "from 3 to 5",
        scaled(scaled(Story(memory=68).surge(ready=True), 3), 5),
        scaled(scaled(Story(memory=68).surge(ready=True), 3), 4),
    ),
    (
        "no_hpa_is_raised",
        "from 2 to 4",
        scaled(scaled(Story(memory=68).surge(ready=True), 2), 4),
        scaled(scaled(Story(memory=68).surge(ready=True), 2), 3),
    ),
    (
        "evacuations_are_asked_for",
        "serves no drain",
        evacuating(cordoned=False).move(evacuation=True),
        evacuating().move(evacuation=True),
    ),
    (
        "evacuations_are_asked_for",
        "no surge",
        evacuating().move(evacuation=True, strategy="Evict"),
        evacuating().move(evacuation=True),
    ),
    (
        "status_keeps_up",
        "blocks a drain",
        green(evacuating()).wait(30),
        green(evacuating(cordoned=False)).wait(30),
    ),
    (
        "no_surge_leaves_a_draining_node",
        "drain",
        tainted("a1", LEAVING).wait().move(),
        tainted("a1", LEAVING).wait(1).move(),
    ),
    (
        "no_node_is_bought_over_and_over",
        "two were taken back",
        on_demand().buy(1).buy(2).buy(3),
        on_demand().buy(1).buy(2).edit("policies", "web", generation=2).buy(3),
    ),
    (
        "no_node_is_bought_over_and_over",
        "during a back-off",
        backing_off(on_demand(), until=200).buy(1),
        backing_off(on_demand(), until=101).buy(1),
    ),
]


@pytest.mark.parametrize(
    ("check", "words", "broken", "kept"), CASES, ids=[f"{case[0]}: {case[1]}" for case in CASES]
)
def test_a_check_tells_a_breach_from_a_sound_history(check, words, broken, kept):
    (breach,) = broken.breaches()
    assert breach.check == check
    assert words in breach.message
    assert kept.breaches() == []


def test_every_check_has_a_case():
    checks = promises.CHECKS_OF_AN_APP + promises.CHECKS_OF_THE_CLUSTER
    assert {check.__name__ for check in checks} == {case[0] for case in CASES}


@pytest.mark.parametrize(("fault", "breaches"), [("writes_refused", 0), ("api_stalled", 1)])
def test_a_504_may_have_landed_unless_a_fault_gave_it(fault, breaches):
    story = tainted("c1", "node.kubernetes.io/not-ready").pod("new").wait()
    story.fault(fault, 1, "").wait(0.5).write("create", "pods/binding", "new", 504)
    found = story.pod("new", node="c1").breaches()
    assert [breach.check for breach in found] == ["bindings_fit"] * breaches


def test_a_pod_that_a_fault_deleted_is_not_put_down_to_the_operator():
    story = undoing(Story().surge(ready=False)).delete("p0")
    assert story.breaches()
    story.removed.add("p0")
    assert story.breaches() == []


def test_a_scale_out_may_overtake_the_return_of_a_surplus_pod():
    def story(seconds):
        shrunk = scaled(Story().surge(ready=False), 3).wait(10)
        return undoing(scaled(shrunk, 4).wait(seconds)).delete("p1")

    assert [breach.check for breach in story(5).breaches()] == ["only_evictions_remove_ready_pods"]
    assert story(0).breaches() == []


def test_an_eviction_is_not_put_down_to_a_later_pod_of_the_same_name():
    def deleted(disruption=""):
        story = Story().write("create", "pods/eviction", "again")
        return story.pod("again", node="a1", ready=True, disruption=disruption).delete("again")

    assert deleted().breaches() == []  # by a StatefulSet's rollout
    evicted = deleted("EvictionByEvictionAPI")
    assert [breach.check for breach in evicted.breaches()] == ["evictions_are_safe"]
    evicted.removed.add("again")
    assert evicted.breaches() == []
    assert deleted("DeletionByTaintManager").breaches() == []
