import pytest

from respread.model.marks import HOSTNAME
from respread.model.objects import Service
from respread.model.reasons import Reason
from respread.model.selector import Selector
from respread.planning.cache import entries
from respread.planning.cache.debouncer import CROWD
from respread.planning.fleet import Fleet, plan_all
from respread.planning.solver import group_state
from tests.planning.builders import NAMESPACE, NODE_CPU, NOW, app, hosts, shape, soft, term, zones

WEB = "Deployment/web"


def settle(fleet, now=NOW):
    changed = set()
    while fleet.due(now):
        changed |= fleet.step(now)
    return changed


def following(cluster, **options):
    fleet = Fleet(cluster.snapshot, cluster.settings, **options)
    cluster.listeners.append(fleet.note)
    settle(fleet)
    return fleet


@pytest.fixture
def solved(monkeypatch):
    """The groups that are solved or recounted, in order. One named `broken` fails."""
    names, real, real_recount = [], group_state.solve, entries.recounted

    def solve(view, group, *args, **kwargs):
        names.append(group.name.split("/")[1])
        if names[-1] == "broken":
            raise ZeroDivisionError("no luck")
        return real(view, group, *args, **kwargs)

    def recounted(view, group, last):
        if plan := real_recount(view, group, last):
            names.append(group.name.split("/")[1])
        return plan

    monkeypatch.setattr(group_state, "solve", solve)
    monkeypatch.setattr(entries, "recounted", recounted)
    return names


def two_groups():
    """`web` plans a move to n2, and `api` is balanced."""
    cluster = hosts(2, 0, 1).with_workload("api", {"n1": 1, "n2": 1, "n3": 1})
    return cluster.with_policy("api", keys=[HOSTNAME]).with_rebalance(stabilization="0s")


@pytest.mark.parametrize(
    ("event", "replanned"),
    [
        (lambda c: c.changing_pods("api", count=1, node="n3"), {"api"}),
        (lambda c: c.changing_pods("api", count=1, ready_since=None), set()),
        (lambda c: c.changing_pods("web", count=1, ready_since=None), {"web"}),
        (lambda c: c.with_pod("other", "n2", namespace="elsewhere"), set()),
        (lambda c: c.with_pod("other", "n2", shape=shape(cpu=NODE_CPU - 100)), {"web"}),
        (lambda c: c.with_pod("other", "n2", shape=shape(anti_affinity=(term(),))), {"web"}),
        (lambda c: c.with_pod("other", None), set()),
        (lambda c: c.with_pod("other", None, nominated="n2"), set()),
        (lambda c: c.with_pod("x", None, nominated="n2", shape=shape(cpu=NODE_CPU - 100)), {"web"}),
        (lambda c: c.with_budget(max_unavailable=1), {"web"}),
        (lambda c: c.put(Service(namespace=NAMESPACE, name="web", selector=app())), {"web"}),
        (lambda c: c.with_rebalance("api", maxPerHour=5), {"api"}),
        (lambda c: c.changing_node("n1", closed_by="a-move"), set()),
        (lambda c: c.with_node("n4"), {"api", "web"}),
    ],
)
def test_an_event_plans_again_only_what_it_touches(solved, event, replanned):
    cluster = two_groups()
    fleet = following(cluster)
    solved.clear()
    event(cluster)
    settle(fleet)
    assert set(solved) == replanned


@pytest.mark.parametrize(("app", "replanned"), [("api", set()), ("web", {"web"})])
def test_the_end_of_a_termination_concerns_only_a_group_that_would_move(solved, app, replanned):
    cluster = two_groups().changing_pods(app, count=1, terminating=True)
    cluster = cluster.changing_pods("web", node="n1")
    fleet = following(cluster)
    solved.clear()
    cluster.remove(*(pod for pod in cluster.pods(app) if pod.terminating))
    settle(fleet)
    assert set(solved) & {app} == replanned


@pytest.mark.parametrize("nodes", [1, 100])
def test_freed_room_requeues_a_group_that_waits_for_it(nodes):
    cluster = zones(2, (0,) * nodes).with_pod("hog", f"b{nodes}", namespace="elsewhere")
    fleet = following(cluster.with_full(*cluster.snapshot.nodes))
    assert fleet.group_plan(NAMESPACE, WEB).reason is Reason.NO_CAPACITY
    cluster.remove(cluster.snapshot.pods.find("elsewhere", "hog"))
    assert settle(fleet) == {(NAMESPACE, "web")}
    assert len(fleet.group_plan(NAMESPACE, WEB).moves) == 1


def test_a_policy_that_fails_says_why_and_spares_the_others(solved):
    cluster = hosts(2, 0).with_workload("broken", {"n1": 2}).with_policy("broken")
    broken, web = plan_all(cluster.snapshot, cluster.settings, NOW)
    assert broken.reason is Reason.PLANNING_FAILED
    assert "ZeroDivisionError: no luck" in broken.message
    assert web.groups[0].may_move


def test_a_policy_has_no_plan_until_all_its_groups_are_planned_for_its_spec():
    cluster = two_groups().changing_policy(selector={})
    fleet = following(cluster)
    cluster.changing_policy(mode="Observe")
    while (plan := fleet.plan(NAMESPACE, "web")) is None:
        changed = fleet.step(NOW)
    assert (NAMESPACE, "web") in changed
    assert plan.generation == cluster.policy().generation
    assert not any(group.may_write or group.shadowed_by for group in plan.groups)


def test_a_deleted_policy_is_reported_and_hands_its_group_over():
    cluster = hosts(2, 0).with_policy("all", selector={})
    fleet = following(cluster)
    cluster.remove(cluster.policy())
    assert settle(fleet) == {(NAMESPACE, "web"), (NAMESPACE, "all")}
    assert fleet.plan(NAMESPACE, "web") is None
    assert fleet.plan(NAMESPACE, "all").groups == (fleet.group_plan(NAMESPACE, WEB),)


def test_skew_must_last_once_and_not_again_between_moves():
    cluster = zones(6, 6, 0)
    fleet = following(cluster)
    assert fleet.group_plan(NAMESPACE, WEB).reason is Reason.STABILIZING
    assert fleet.order(NAMESPACE, WEB, NOW + 29) is None
    assert fleet.next_wake() == NOW + 30
    assert settle(fleet, NOW + 30) == {(NAMESPACE, "web")}
    for _ in range(4):
        cluster.starting(fleet.order(NAMESPACE, WEB, NOW + 30).move)
        settle(fleet, NOW + 30)
        cluster.finishing()
    settle(fleet, NOW + 30)
    assert fleet.plan(NAMESPACE, "web").reason is Reason.WITHIN_MAX_SKEW

    cluster.changing_pods(on="c1", node="a1")
    fleet.replan(NAMESPACE, WEB, NOW + 100)
    assert fleet.order(NAMESPACE, WEB, NOW + 100) is None
    assert fleet.next_wake() == NOW + 130


def test_a_rollout_starts_the_wait_again():
    cluster = zones(6, 6, 0)
    fleet = following(cluster)
    cluster.with_revision("web", "h2", {"a1": 1})
    settle(fleet, NOW + 20)
    cluster.remove(cluster.pods()[-1], cluster.workload("web-h2", "ReplicaSet"))
    settle(fleet, NOW + 50)
    assert fleet.group_plan(NAMESPACE, WEB).wake_at == NOW + 80


def test_an_order_rests_on_the_latest_change_with_no_step_between():
    cluster = two_groups()
    fleet = following(cluster)
    assert fleet.order(NAMESPACE, WEB, NOW)
    cluster.with_budget(min_available=9)
    assert fleet.order(NAMESPACE, WEB, NOW) is None
    assert settle(fleet) == {(NAMESPACE, "web")}


def test_a_new_policy_under_colocate_never_seems_balanced_before_it_is():
    cluster = hosts(0, 1).with_workload("api", {"n1": 1}).with_protected("n2")
    cluster.changing_policy(selector={}, colocate={"topologyKey": HOSTNAME})
    fleet = Fleet(cluster.snapshot, cluster.settings)
    while (plan := fleet.plan(NAMESPACE, "web")) is None:
        fleet.step(NOW)
    assert plan.reason is Reason.STABILIZING


def test_new_skew_during_a_plans_last_move_must_last_too():
    cluster = hosts(2, 0)
    fleet = following(cluster)
    cluster.starting(fleet.order(NAMESPACE, WEB, NOW + 30).move)
    settle(fleet, NOW + 30)
    cluster.finishing().changing_pods(node="n1")
    assert fleet.order(NAMESPACE, WEB, NOW + 31) is None


def crowded(groups):
    cluster = hosts(2, 0).with_rebalance(stabilization="0s")
    for node in ("n1", "n2"):
        cluster.with_node(node, cpu=10**6, pods=1000)
    cluster.namespace = "crowd"
    for number in range(groups):
        cluster.with_workload(f"w{number:02}", {"n1": 2})
    cluster.with_policy("all", selector={}).with_rebalance("all", stabilization="0s")
    return cluster


def test_a_crowded_namespace_does_not_keep_another_waiting(solved):
    cluster = crowded(60)
    fleet = following(cluster)
    assert solved.index("web") < 40
    solved.clear()
    cluster.changing_policy("all", priority=1)
    fleet.step(NOW)
    cluster.namespace = NAMESPACE
    cluster.changing_pods(count=1, deletion_cost=5)
    settle(fleet)
    assert solved.index("web") < 4


def test_a_sweep_of_a_large_policy_is_reported_in_batches_and_to_the_end():
    cluster = crowded(201)
    fleet = following(cluster)
    cluster.changing_node("n2", ready_since=NOW)
    told = []
    while fleet.due(NOW):
        if ("crowd", "all") in fleet.step(NOW):
            told.append(fleet.plan("crowd", "all"))
    assert len(told) < 100
    assert {group.reason for group in told[-1].groups} == {Reason.STABILIZING}


def test_a_slot_that_is_taken_again_at_once_does_not_replan_all_that_wait(solved):
    cluster = crowded(30).with_settings(max_in_flight=1)
    fleet = following(cluster)
    cluster.namespace = NAMESPACE
    cluster.starting(fleet.order(NAMESPACE, WEB, NOW).move)
    settle(fleet)
    assert fleet.plan("crowd", "all").reason is Reason.RATE_LIMITED
    solved.clear()
    moves = cluster.record().moves
    cluster.with_record(moves=())
    while fleet.plan("crowd", "all").reason is not Reason.REBALANCING:
        fleet.step(NOW)
    cluster.with_record(moves=moves)
    settle(fleet)
    assert len(solved) < 10


def in_a_crowd():
    """The fleet has just seen a pod change in each of many other workloads."""
    cluster, others = two_groups(), [f"other-{n}" for n in range(CROWD)]
    for name in others:
        cluster.with_workload(name, {"n1": 1}).with_policy(name, keys=[HOSTNAME])
    fleet = following(cluster, gather=1.0)
    for name in others:
        cluster.changing_pods(name, count=1, node="n3")
    assert len(settle(fleet)) == CROWD
    return cluster, fleet


@pytest.mark.parametrize("later", [1, -3600])
def test_in_a_crowd_a_workloads_changes_make_one_plan(solved, later):
    cluster, fleet = in_a_crowd()
    solved.clear()
    for count in (1, 2):
        cluster.changing_pods("api", count=count, terminating=True)
        assert settle(fleet, NOW + count / 2 - 0.5) == set()
    assert fleet.next_wake() == NOW + 1
    assert settle(fleet, NOW + later) == {(NAMESPACE, "api")}
    assert solved == ["api"]
    assert fleet.plan(NAMESPACE, "api").groups[0].pods == 1


def test_a_plan_that_may_be_acted_on_never_waits_for_a_crowd():
    cluster, fleet = in_a_crowd()
    assert fleet.group_plan(NAMESPACE, WEB).may_move
    cluster.changing_pods("web", count=1, node="n2")
    settle(fleet)
    assert fleet.group_plan(NAMESPACE, WEB).reason is Reason.WITHIN_MAX_SKEW


def test_once_the_crowd_has_passed_nothing_waits():
    cluster, fleet = in_a_crowd()
    cluster.changing_pods("api", count=1, terminating=True)
    assert settle(fleet, NOW + 1) == {(NAMESPACE, "api")}


def test_an_observing_policy_follows_the_mode_of_the_one_that_holds_its_group():
    cluster = hosts(2, 0).with_policy("try", selector={}, mode="Observe")
    fleet = following(cluster)
    assert "Policy web enforces" in fleet.plan(NAMESPACE, "try").message
    cluster.changing_policy(mode="Hold")
    settle(fleet)
    assert "Policy web enforces" not in fleet.plan(NAMESPACE, "try").message


def test_a_group_that_takes_in_another_gets_the_room_that_the_other_had_reserved():
    front = {"tier": "front"}
    pooled = shape(spreads=(soft(HOSTNAME, selector=Selector.of(front)),))
    cluster = hosts(4, 0, keys=(), shape=pooled, labels=front).with_node("n2", pods=3)
    cluster.with_workload("api", {"n1": 2}, shape=pooled, labels=front)
    fleet = following(cluster)
    cluster.with_policy("web", keys=(), selector={})
    fleet.step(NOW)  # Both workloads are matched to the policy, and queued.
    fleet.replan(NAMESPACE, "Deployment/api", NOW)
    settle(fleet)
    assert len(fleet.group_plan(NAMESPACE, "Deployment/api").moves) == 3
