import pytest

from respread.model.marks import HOSTNAME
from respread.model.policy import InvalidPolicy
from respread.model.reasons import Reason
from tests.planning.builders import NAMESPACE, app, hosts, plan_for, policy_plan_for

WEB = {"matchLabels": {"app": "web"}}


@pytest.mark.parametrize(
    ("rival", "spec", "holder"),
    [
        ("zeta", {"selector": {}, "priority": 1}, "zeta"),
        ("alpha", {"selector": {}}, "web"),
        ("alpha", {"selector": WEB}, "alpha"),
        ("zeta", {"selector": WEB}, "web"),
    ],
)
def test_priority_then_a_selector_then_the_name_decide_who_holds_a_group(rival, spec, holder):
    cluster = hosts(4, 0).with_policy(rival, keys=[HOSTNAME], **spec)
    (loser,) = {"web", rival} - {holder}
    assert plan_for(cluster, holder).may_move
    shadowed = plan_for(cluster, loser)
    assert (shadowed.reason, shadowed.shadowed_by) == (Reason.SHADOWED, holder)
    assert not (shadowed.moves or shadowed.may_move or shadowed.may_write)
    assert shadowed.measures[0].skew == 4
    summary = policy_plan_for(cluster, loser)
    assert summary.reason is Reason.SHADOWED
    assert f"Policy {holder}" in summary.message


def test_an_observing_policy_holds_nothing_and_still_previews():
    cluster = hosts(4, 0).with_policy("try", selector=WEB, priority=9, mode="Observe")
    assert plan_for(cluster).may_move
    preview = plan_for(cluster, "try")
    assert (preview.reason, len(preview.moves)) == (Reason.OBSERVING, 2)


def test_a_shadowed_group_does_not_make_a_policy_unbalanced():
    cluster = hosts(4, 0).with_workload("api", {"n1": 1, "n2": 1}).with_policy("all", selector={})
    assert policy_plan_for(cluster, "all").reason is Reason.WITHIN_MAX_SKEW


@pytest.mark.parametrize(("selector", "held"), [(app(), True), (None, False)])
def test_an_invalid_policy_keeps_its_groups_if_its_selector_is_known(selector, held):
    cluster = hosts(4, 0).with_policy("all", selector={})
    cluster.put(InvalidPolicy(namespace=NAMESPACE, name="web", error="bad", selector=selector))
    invalid = policy_plan_for(cluster)
    assert (invalid.reason, invalid.message, invalid.groups) == (Reason.INVALID_SPEC, "bad", ())
    assert plan_for(cluster, "all").may_move is not held


def test_the_worst_group_comes_first_and_speaks_for_the_policy():
    cluster = hosts(1, 1).changing_policy(selector={}, mode="Observe")
    plan = policy_plan_for(cluster.with_workload("a", {"n1": 2}).with_workload("b", {"n1": 6}))
    assert [group.name.split("/")[1] for group in plan.groups] == ["b", "a", "web"]
    assert plan.message.startswith("Deployment/b: ")
    assert "2 of 3 groups" in plan.message
