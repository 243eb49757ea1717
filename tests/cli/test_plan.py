import json

import pytest

from respread.model.marks import ZONE
from tests.cli.saved import (
    as_yaml,
    listed,
    lopsided,
    node,
    nodes,
    plan_json,
    pod,
    pods,
    policy,
    run,
    write,
)

GROUP_KEYS = {"name", "reason", "message", "pods", "pending", "shadowedBy", "constraints", "moves"}
GROUP_KEYS |= {"inFlight", "omittedMoves", "blockers", "advice", "placeholders", "bindings"}


def text_of(items, *args, **options):
    result = run("plan", "-f", "-", *args, input=as_yaml(items), **options)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_the_json_has_every_key_and_the_whole_plan():
    (found,) = plan_json(lopsided())["policies"]
    (group,) = found["groups"]
    assert (found["namespace"], found["name"], group["name"]) == ("shop", "web", "Deployment/web")
    assert set(group) == GROUP_KEYS
    assert group["constraints"] == [
        {
            "topologyKey": ZONE,
            "maxSkew": 1,
            "skew": 3,
            "skewAfter": 0,
            "domains": {"a": 3, "b": 3, "c": 0},
            "domainsAfter": {"a": 2, "b": 2, "c": 2},
            "omittedDomains": 0,
            "unavailable": [],
            "missing": [],
            "shares": {},
        }
    ]
    assert sorted((m["from"], m["to"]) for m in group["moves"]) == [("a1", "c1"), ("b1", "c1")]
    assert set(group["moves"][0]) == {"pod", "from", "to", "strategy"}


def test_the_text_has_bars_before_and_after_then_moves():
    text = text_of(lopsided())
    assert f"{ZONE}: skew 3 → 0 (limit 1)" in text
    assert "    a  ███ 3  →  ██· 2\n" in text and "    c  ··· 0  →  ██· 2\n" in text
    assert text.startswith("shop Deployment/web (policy web)  would rebalance  6 pods\n")
    assert "Moves (2)" in text and "a1 → c1" in text
    assert text.endswith("1 of 1 group out of balance; 2 moves planned.\n")


def test_a_blocker_is_shown_with_its_reason():
    items = [node("a1", "a"), node("c1", "c", cpu="10m"), *pods((3, 0, 0)), policy()]
    assert "NoCapacity: " in text_of(items)


def test_with_no_policy_it_audits_every_namespace_worst_first():
    items = [*nodes(), *pods((1, 1, 1), "even", "a"), *pods((2, 0, 1), "mild", "b")]
    items += pods((6, 0, 0), "dire", "c")
    found = plan_json(items)
    assert found["audit"] and [p["namespace"] for p in found["policies"]] == ["c", "b", "a"]
    text = text_of(items)
    assert text.index("Deployment/dire") < text.index("Deployment/mild")
    assert [p["namespace"] for p in plan_json(items, "-n", "b")["policies"]] == ["b"]


def test_audit_looks_past_the_policies():
    items = [*lopsided(), *pods((2, 0, 0), "other")]
    assert len(plan_json(items)["policies"][0]["groups"]) == 1
    assert len(plan_json(items, "--audit")["policies"][0]["groups"]) == 2


@pytest.mark.parametrize(
    ("of_pods", "of_policy", "flags", "home"),
    [
        (None, None, (), "default"),
        ("shop", None, (), "shop"),
        (None, "shop", (), "shop"),
        (None, None, ("-n", "mine"), "mine"),
    ],
)
def test_a_missing_namespace(of_pods, of_policy, flags, home):
    items = [*nodes(), *pods((3, 3, 0), namespace=of_pods), policy(namespace=of_policy)]
    (found,) = plan_json(items, *flags)["policies"]
    assert (found["namespace"], len(found["groups"][0]["moves"])) == (home, 2)


@pytest.mark.parametrize(("saved", "pending"), [({}, 0), ({"uid": "u", "namespace": "shop"}, 1)])
def test_a_charts_test_pod_counts_only_if_it_was_saved_from_a_cluster(saved, pending):
    hook = pod("web-test-connection", None, namespace=None) | {"status": None}
    hook["metadata"] |= {"annotations": {"helm.sh/hook": "test"}} | saved
    (found,) = plan_json([*nodes(), *pods((3, 3, 0)), policy(namespace=None), hook])["policies"]
    assert (found["namespace"], found["groups"][0]["pending"]) == ("shop", pending)


@pytest.mark.parametrize(("namespace", "warned"), [("shop", False), ("shpo", True)])
def test_an_audit_of_a_namespace_with_no_pods_warns(namespace, warned):
    warnings = plan_json([*nodes(), *pods((3, 3, 0))], "-n", namespace)["warnings"]
    assert [f"in namespace {namespace};" in each for each in warnings] == [True] * warned


def test_settings_come_from_a_saved_lease_and_flags_override_them():
    settings = json.dumps({"min_node_age": 1e9, "a_later_setting": 1})
    metadata = {"name": "respread", "namespace": "respread-system"}
    lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease"}
    lease["metadata"] = metadata | {"annotations": {"respread.io/settings": settings}}

    def group(*flags, more=()):
        return plan_json([*lopsided(), *more], *flags)["policies"][0]["groups"][0]

    assert group(more=[lease]) != group()
    assert group("--min-node-age", "2m", more=[lease]) == group()


def test_thousands_of_nodes_fit_on_a_screen():
    many = [node(f"n{n}", "abc"[n % 3]) for n in range(2000)]
    crowded = [pod(f"web-{n}", "n0") for n in range(30)]
    text = run("plan", "-f", "-", input=json.dumps(listed(many + crowded))).stdout
    assert len(text.splitlines()) < 55
    assert "Moves (29)" in text and "and 9 more" in text and "and 1,988 more domains" in text


def test_names_stay_text():
    odd = "[red]x\x1b]0;hi\x07\u202e"
    items = [node("a1", odd), node("c1", "c"), *pods((3, 0, 0), odd), policy(selector={})]
    text = text_of(items, env={"FORCE_COLOR": None})
    assert "[red]x\\x1b]0;hi\\x07\\u202e" in text
    assert text.replace("\n", "").isprintable()
    as_json = text_of(items, "-o", "json")
    assert as_json.isascii()
    assert odd in json.loads(as_json)["policies"][0]["groups"][0]["constraints"][0]["domains"]


def test_colour_only_when_wanted():
    assert "\x1b[" in text_of(lopsided(), env={"FORCE_COLOR": "1", "NO_COLOR": None})
    assert "\x1b[" not in text_of(lopsided(), env={"FORCE_COLOR": "1", "NO_COLOR": "1"})


@pytest.mark.parametrize(
    ("items", "words"),
    [
        (pods((1, 0, 0)), "no nodes"),
        ([], "no SpreadPolicy, node or pod"),
        ([policy()], "no kubeconfig"),
        ([policy(mode="observe")], "did you mean Observe"),
    ],
)
def test_what_cannot_be_planned_gets_one_line(tmp_path, items, words):
    path = write(tmp_path, as_yaml(items))
    result = run("plan", "-f", path)
    assert (result.exit_code, result.stdout) == (1, "")
    (line,) = result.stderr.splitlines()
    assert words in line and path in line


@pytest.mark.parametrize(
    ("status", "reason"),
    [
        ({"phase": "Running"}, "Rebalancing"),
        ({}, "Rebalancing"),
        (None, "Rebalancing"),
        ({"phase": "Pending"}, "WorkloadBusy"),
        (
            {"phase": "Running", "conditions": [{"type": "Ready", "status": "False"}]},
            "WorkloadBusy",
        ),
    ],
)
def test_a_hand_written_pod_is_ready_unless_its_status_says_otherwise(status, reason):
    written = [pod(f"web-{number}", "a1") | {"status": status} for number in range(2)]
    (found,) = plan_json([node("a1", "a"), node("b1", "b"), *written])["policies"]
    assert found["reason"] == reason


def test_an_audit_does_not_hide_pods_that_it_could_not_count():
    bare = node("edge", "b") | {"spec": {"taints": [{"key": "edge", "effect": "NoSchedule"}]}}
    quiet = [pod(f"{app}-0", "a1", app) for app in ("one", "two", "three")]
    text = text_of([node("a1", "a"), bare, *quiet, pod("web-0", "edge"), pod("web-1", "edge")])
    assert "Pods on node edge are not counted" in text
    assert "Deployment/one" not in text
