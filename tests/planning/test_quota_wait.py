"""When a surge waits for a quota, and what status then says."""

import pytest

from respread.model import marks
from respread.model.policy import Strategy
from respread.model.reasons import Reason
from respread.model.records import Hold
from respread.planning.moves import quotas
from respread.planning.moves.quotas import refusal_will_clear
from tests.planning.builders import LONG_AGO, NAMESPACE, NOW, hosts, plan_for, policy_plan_for
from tests.planning.test_fleet import WEB, following, settle
from tests.planning.test_strategy import carts_move, strategy, with_quota


def waiting(cluster):
    plan = plan_for(cluster)
    assert (plan.reason, plan.may_move) == (Reason.WORKLOAD_BUSY, False)
    return plan.message


def clears(cluster, used, hard):
    refusal = f"exceeded quota: team, requested: pods=1, used: pods={used}, limited: pods={hard}"
    return refusal_will_clear(cluster.snapshot, cluster.pods()[0], refusal)


def test_a_surge_waits_for_a_quota_to_learn_that_a_pod_has_gone():
    cluster = with_quota(hosts(4, 0).with_pod("job", "n1", terminating=True), hard=5, used=5)
    waiting(cluster.remove(cluster.pod("job")))
    assert clears(cluster, used=5, hard=5)
    assert strategy(with_quota(cluster, hard=5, used=4)) is Strategy.SURGE


def test_a_quota_that_counts_other_namespaces_is_not_taken_to_lag():
    cluster = hosts(4, 0).with_record(starts=(LONG_AGO,))
    assert not clears(cluster, used=20, hard=20)
    assert clears(cluster.with_pod("job", "n1", terminating=True), used=20, hard=20)


def test_a_surge_does_not_wait_for_what_an_unfinished_resize_holds():
    cluster = hosts(4, 0).with_pod("db", "n1", held_requests=(("cpu", 500),))
    cluster.with_record(starts=(LONG_AGO,))
    assert strategy(with_quota(cluster, "requests.cpu", 900, 900)) is Strategy.EVICT


def test_a_stranded_pod_that_the_quota_no_longer_counts_does_not_end_the_wait():
    cluster = hosts(4, 0, 0).with_pod("lost", "n3", terminating=True).with_not_ready("n3")
    waiting(with_quota(carts_move(cluster), hard=7, used=7))
    assert strategy(with_quota(cluster, hard=7, used=8)) is Strategy.EVICT


def test_a_surge_does_not_wait_for_a_stuck_pod_that_the_quota_no_longer_counts():
    cluster = hosts(4, 0).with_pod("stuck", "n1", terminating=True)
    assert strategy(with_quota(cluster, hard=4, used=4)) is Strategy.EVICT


@pytest.mark.parametrize("terminating", [False, True])
def test_a_surge_does_not_wait_for_a_finished_pod(terminating):
    cluster = hosts(4, 0).with_pod("job", "n1", finished=True, terminating=terminating)
    assert strategy(with_quota(cluster, "count/pods", 5, 5)) is Strategy.EVICT


@pytest.mark.parametrize("fields", [{"terminating": True}, {"labels": {marks.RELEASED: "h0"}}])
def test_the_wait_names_the_pod_that_may_never_go(fields):
    cluster = with_quota(hosts(4, 0).with_pod("stuck", "n1", **fields), hard=5, used=5)
    assert "waits for stuck to go" in waiting(cluster)


def test_the_wait_names_the_quotas_status_if_no_pod_is_leaving():
    assert "the quota's status" in waiting(with_quota(hosts(4, 0), hard=5, used=5))


def test_the_wait_after_a_refusal_follows_the_pods_that_are_leaving():
    hold = Hold(count=0, until=NOW + 5, cause="exceeded quota", pause=5)
    cluster = hosts(4, 0).with_record(surge_refused=hold)
    fleet = following(cluster, one_shot=True)
    cluster.with_pod("stuck", "n1", terminating=True)
    settle(fleet)
    assert "waits for stuck to go" in fleet.group_plan(NAMESPACE, WEB).message


def test_the_groups_of_a_namespace_share_one_recount(monkeypatch):
    cluster, counted, usage = hosts(4, 0), [], quotas.quota_usage
    for number in range(39):
        cluster.with_workload(f"app{number}", {"n1": 2})
    with_quota(cluster.changing_policy(selector={}), hard=82, used=82)
    monkeypatch.setattr(quotas, "quota_usage", lambda *args: counted.append(1) or usage(*args))
    assert len(policy_plan_for(cluster).groups) == 40
    assert 82 <= len(counted) < 5 * 82
