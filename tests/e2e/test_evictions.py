"""Each answer of the Eviction API: first at the gate itself, and then through a move."""

import asyncio
import json

import pytest

from respread.kube.decode import KINDS
from respread.kube.refusals import Refusal
from respread.kube.resources import pods
from tests.e2e.faults import throttled
from tests.e2e.kit import budget, deployment, is_terminating, name_of, pod, policy, wait_for
from tests.e2e.kit.moves import mid_surge, names, wait_steps, wait_told
from tests.e2e.kit.outcomes import evictions, settle


@pytest.fixture
def victim(cluster, installed):
    cluster.add_zones("a")
    cluster.place(deployment(), {"a1": 2})
    return cluster.pods()[0]


def evict(cluster, victim):
    """The answer, and its HTTP status by the audit log."""

    async def ask():
        async with cluster.as_operator("gate") as api:
            return await pods.evict(api, KINDS["Pod"].convert(victim).item)

    def logged():
        return [w for w in cluster.audit.writes(mark) if "(gate)" in w.user_agent]

    mark = cluster.audit.mark()
    answer = asyncio.run(ask())
    (request,) = wait_for(logged, "the audit log")  # one: nothing is retried
    return answer, request.code


def add_budgets(cluster, *budgets):
    for each in budgets:
        cluster.apply(each)
    wait_for(
        lambda: all(b["status"].get("expectedPods") for b in cluster.list("poddisruptionbudgets")),
        "the budgets to be counted",
    )


def answers(operator):
    return [request.code for request in evictions(operator)]


def test_an_eviction_and_then_a_pod_that_has_gone(cluster, victim):
    answer, code = evict(cluster, victim)
    assert (answer.refusal, code) == (None, 201)
    wait_for(lambda: not cluster.find("pods", victim), "the pod to go")
    answer, code = evict(cluster, victim)
    assert (answer.refusal, code) == (None, 404)


def test_a_budgets_429_is_told_from_throttling(cluster, victim):
    add_budgets(cluster, budget(max_unavailable=0))
    answer, code = evict(cluster, victim)
    assert (answer.refusal, code) == (Refusal.BUDGET, 429)
    with throttled(cluster, ["pods/eviction"]):
        answer, code = evict(cluster, victim)
    assert (answer.refusal, code) == (Refusal.THROTTLED, 429)
    assert answer.retry_after >= 1
    assert not is_terminating(cluster.get("pods", victim))


def test_two_budgets_are_a_lasting_refusal(cluster, victim):
    add_budgets(cluster, budget(max_unavailable=1), budget(name="second", max_unavailable=1))
    answer, code = evict(cluster, victim)
    assert (answer.refusal, code) == (Refusal.DENIED, 500)
    assert "more than one PodDisruptionBudget" in answer.message


def test_another_pod_of_the_same_name_is_spared(cluster, victim):
    cluster.delete("pods", victim, grace=0)
    cluster.apply(pod(name_of(victim), "a1"))
    answer, code = evict(cluster, victim)
    assert (answer.refusal, code) == (None, 409)
    assert not is_terminating(cluster.get("pods", victim))


def test_a_throttled_eviction_is_tried_again_and_is_no_failure(cluster, operator):
    cluster.add_zones("ab")
    cluster.place(deployment(), {"a1": 2})
    with throttled(cluster, ["pods/eviction"]):
        cluster.apply(policy(rebalance={"strategy": "Evict"}))
        wait_for(lambda: len(evictions(operator)) >= 2, "a second try")
    settle(cluster, [1, 1])
    first, second, *_ = evictions(operator)
    assert (first.code, second.code, answers(operator)[-1]) == (429, 429, 201)
    assert 1 <= (second.time - first.time).total_seconds() < 30
    (stored,) = cluster.api.list("configmaps", labels=f"respread.io/namespace={cluster.namespace}")
    assert len(json.loads(stored["data"]["record"])["starts"]) == 1


def test_a_second_budget_keeps_both_pods_and_is_named(cluster, operator):
    seen, originals = mid_surge(cluster, maxPerHour=1)
    add_budgets(cluster, budget(max_unavailable=1), budget(name="second", max_unavailable=1))
    cluster.release_readiness()
    wait_told(cluster, "more than one PodDisruptionBudget")
    assert (set(answers(operator)), originals < names(cluster.pods())) == ({500}, True)
    cluster.delete("poddisruptionbudgets", "second")
    settle(cluster, [3, 1], reason="RateLimited")
    assert (seen.moves, seen.dip) == (1, 0)


@pytest.mark.parametrize("code", [404, 409])
def test_an_old_pod_that_went_unseen_ends_its_move(cluster, start_operator, proxy, code):
    operator = start_operator(server=proxy.url)
    mid_surge(cluster)
    add_budgets(cluster, budget(min_available=5))
    cluster.release_readiness()
    wait_steps(cluster, "Retiring")
    wait_for(lambda: 429 in answers(operator), "the budget's refusal")
    (old,) = cluster.list("pods", labels="respread.io/released")
    operator.freeze()
    proxy.mute_watches()
    cluster.delete("pods", old, grace=0)
    if code == 409:
        cluster.apply(pod(name_of(old), "a1"))
    operator.thaw()
    wait_for(
        lambda: (
            operator.metric("respread_moves_total", outcome="completed")
            or code in answers(operator)
        ),
        "it to find the pod gone",
    )
    proxy.restore()
    settle(cluster, {"a": 3, "b": 1}, reason="DisruptionBudget")
    assert operator.metric("respread_moves_total", outcome="completed") == 1
    assert 201 not in answers(operator)
    assert bool(cluster.find("pods", old)) == (code == 409)


def test_no_surge_starts_under_a_budget_that_its_controller_cannot_count(cluster, operator):
    cluster.add_zones("ab")
    cluster.place(deployment(), {"a1": 2})
    # A Job has no scale, which maxUnavailable needs.
    template = {"spec": pod("migrate")["spec"] | {"restartPolicy": "Never"}}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "migrate"}}
    cluster.apply(job | {"spec": {"template": template}})
    wait_for(lambda: len(cluster.list("pods")) == 3, "the Job's pod")
    cluster.apply(budget() | {"spec": {"selector": {}, "maxUnavailable": 1}})
    wait_for(
        lambda: "SyncFailed" in json.dumps(cluster.get("poddisruptionbudgets", "web")),
        "the budget to fail",
    )
    cluster.apply(policy())
    cluster.wait_reason("web", "DisruptionBudget", timeout=20)
    wait_told(cluster, "cannot count")
    assert not cluster.events("Moving")
    cluster.patch(
        "poddisruptionbudgets", "web", {"spec": {"selector": {"matchLabels": {"app": "web"}}}}
    )
    settle(cluster, [1, 1])
