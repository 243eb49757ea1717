"""A ClusterSpreadPolicy in `plan`, `risk` and `status`."""

import json

import msgspec
import pytest

from respread.cli.input.lease import Operator
from respread.cli.output.status_report import status_report
from respread.cli.output.status_text import status_lines
from respread.cli.output.terminal import Style
from respread.control.reconcilers.cluster_status import cluster_status_of, summarize
from respread.kube import decode
from respread.model.reasons import Reason
from tests.cli.saved import as_yaml, listed, nodes, plan_json, pods, policy, run
from tests.cli.test_status import group, measure, plan

LEADING = Operator("Leading", "respread-0")
NAME = "kubernetes.io/metadata.name"
RESERVED = ["kube-system", "respread-system"]


def cluster_policy(name="all", namespaces=None, **spec):
    spec = {"selector": {}, "namespaceSelector": namespaces or {}, **spec}
    return policy(name, None, **spec) | {"kind": "ClusterSpreadPolicy"}


def namespace(name, **labels):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}


def company():
    names = ["shop", "bank", *RESERVED]
    objects = [namespace("shop", tier="gold"), *map(namespace, [*names[1:], "empty"])]
    return [*nodes(), *objects, *(pod for n in names for pod in pods((3, 3, 0), namespace=n))]


def expression(key, operator, *values):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        ({}, ["bank", "empty", "shop"]),
        ({"matchLabels": {"tier": "gold"}}, ["shop"]),
        (expression("tier", "DoesNotExist"), ["bank", "empty"]),
        (expression(NAME, "NotIn", "bank"), ["empty", "shop"]),
        (expression(NAME, "In", "kube-system"), ["kube-system"]),
        (expression(NAME, "Exists"), ["bank", "empty", *RESERVED, "shop"]),
    ],
)
def test_it_is_listed_once_for_each_namespace_that_it_covers(selector, expected):
    found = plan_json([*company(), cluster_policy(namespaces=selector)])["policies"]
    assert sorted(each["namespace"] for each in found) == expected
    assert {(each["kind"], each["name"]) for each in found} == {("ClusterSpreadPolicy", "all")}


def test_the_operators_namespace_follows_the_flag():
    found = plan_json([*company(), cluster_policy()], "--operator-namespace", "bank")["policies"]
    assert sorted(each["namespace"] for each in found) == ["empty", "respread-system", "shop"]


def shadows(*policies):
    found = plan_json([*company(), *policies], "-n", "shop")["policies"]
    return {(each["kind"], each["name"]): each["groups"][0]["shadowedBy"] for each in found}


@pytest.mark.parametrize("mode", ["Enforce", "Hold"])
def test_a_namespaced_policy_wins_whatever_its_name_priority_and_selector(mode):
    strong = cluster_policy("web", priority=1000, selector={"matchLabels": {"app": "web"}})
    assert shadows(strong, policy("web", selector={}, priority=-5, mode=mode)) == {
        ("ClusterSpreadPolicy", "web"): "web",
        ("SpreadPolicy", "web"): None,
    }


def test_an_observing_namespaced_policy_takes_nothing_from_it():
    assert set(shadows(cluster_policy(), policy(mode="Observe")).values()) == {None}


@pytest.mark.parametrize(
    ("spec", "winner"),
    [({}, "a"), ({"priority": 1}, "b"), ({"selector": {"matchLabels": {"app": "web"}}}, "b")],
)
def test_cluster_policies_rank_as_namespaced_ones_do(spec, winner):
    found = shadows(cluster_policy("a"), cluster_policy("b", **spec))
    assert found.pop(("ClusterSpreadPolicy", winner)) is None
    assert list(found.values()) == [f"ClusterSpreadPolicy/{winner}"]


def test_unknown_labels_of_namespaces_are_a_warning():
    bare = [*nodes(), *pods((3, 3, 0))]
    assert not plan_json([*bare, cluster_policy()])["warnings"]
    warnings = plan_json([*bare, cluster_policy(namespaces={"matchLabels": {"a": "b"}})])[
        "warnings"
    ]
    assert "are unknown, such as shop" in warnings[0] and "covers no namespace" in warnings[1]


@pytest.mark.parametrize(
    ("manifest", "error"),
    [
        (policy() | {"kind": "ClusterSpreadPolicy"}, "spec.namespaceSelector: is required"),
        (policy(namespaceSelector={}), "spec.namespaceSelector: unknown field"),
        (cluster_policy() | {"kind": "clusterspreadpolicy"}, "SpreadPolicy or ClusterSpreadPolicy"),
    ],
)
def test_a_mistake_is_named(manifest, error):
    result = run("plan", "-f", "-", input=as_yaml([*nodes(), manifest]))
    assert result.exit_code == 1 and error in result.stderr


def test_the_text_and_risk_name_its_kind():
    saved = json.dumps(listed([*company(), cluster_policy()]))
    text = run("plan", "-f", "-", input=saved).stdout
    assert "shop Deployment/web (policy ClusterSpreadPolicy/all)" in text and "empty" not in text
    found = json.loads(run("risk", "-f", "-", "-o", "json", input=saved).stdout)["workloads"]
    assert {each["namespace"]: each["policy"] for each in found} == dict.fromkeys(
        RESERVED
    ) | dict.fromkeys(["shop", "bank"], "ClusterSpreadPolicy/all")


def stored(*plans):
    manifest = cluster_policy()
    _, status = cluster_status_of(decode.policy(manifest), list(map(summarize, plans)), None, 0)
    return manifest | {"status": msgspec.to_builtins(status)}


def stuck(namespace):
    return plan(group(measure(4, 0), reason=Reason.NO_CAPACITY), namespace=namespace)


def test_status_gives_each_namespace_its_own_verdict():
    both = [stored(plan(group(measure(2, 2)), namespace="bank"), stuck("shop"))]
    report = status_report(both, LEADING)
    assert [(p.kind, p.namespace, p.condition("Balanced"), p.skew) for p in report.policies] == [
        ("ClusterSpreadPolicy", "shop", "False", 4),
        ("ClusterSpreadPolicy", "bank", "True", 0),
    ]
    assert [p.namespace for p in status_report(both, LEADING, "bank").policies] == ["bank"]
    assert not status_report(both, LEADING, "other").policies
    lines = status_lines(report, Style(), None, "respread-system")
    (row,) = (line.split() for line in lines if "Enforce" in line)
    assert " ".join(row) == "(2 namespaces) ClusterSpreadPolicy/all Enforce True False 4 NoCapacity"


def test_what_did_not_fit_in_status_is_never_green():
    many = [stored(*(stuck(f"team-{n:04}") for n in range(2000)))]
    (listed_only,) = status_report(many, LEADING, "team-0100").policies
    assert (listed_only.condition("Balanced"), listed_only.omitted_groups) == ("False", 1)
    left_out = status_report(many, LEADING, "team-1999")
    assert not left_out.policies and "did not fit in the status" in left_out.warnings[0]


def test_one_that_the_operator_has_not_seen_is_shown_in_any_namespace():
    (found,) = status_report([cluster_policy()], LEADING, "shop").policies
    assert (found.namespace, found.reason, found.current) == ("", "Unknown", False)


def test_a_failure_in_one_namespace_leaves_the_others_ready():
    failed = plan(group(reason=Reason.PLANNING_FAILED), namespace="bank")
    both = [stored(failed, stuck("shop"))]
    bank, shop = status_report(both, LEADING).policies
    assert (bank.condition("Ready"), shop.condition("Ready")) == ("False", "True")
    assert "bank" not in str(shop)


def test_a_cluster_policy_under_a_namespaced_one_is_not_told_to_raise_its_priority():
    items = [*nodes(), *pods((3, 3, 0)), cluster_policy(priority=1000), policy()]
    text = json.dumps(plan_json(items))
    assert "delete that or set its mode to Observe" in text and "spec.priority" not in text
