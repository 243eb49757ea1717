"""Each change that advice names is accepted by the API server, and helps."""

import json
import re
from collections import Counter
from typing import NamedTuple

from respread.sandbox.builders import budget, deployment, policy, rolling, stateful_set
from respread.sandbox.metrics_server import MetricsServer, hpa
from respread.sandbox.nodes import node
from respread.sandbox.objects import ZONE, is_ready, node_of
from respread.sandbox.waiting import wait_for
from tests.e2e.kit.moves import PREFERS_A
from tests.e2e.kit.readers import plan_text

EVEN, PILED = {"a": 1, "b": 1, "c": 1}, {"a": 3}
ARCH = "kubernetes.io/arch"


def planned(cluster):
    """Each policy's groups, by the policy's name."""
    policies = json.loads(plan_text(cluster, "-o", "json", "--min-node-age", "0s"))["policies"]
    return {each["name"]: each["groups"] for each in policies}


def said(groups, words):
    return next((line for group in groups for line in group["advice"] if words in line), None)


def quoted(advice, field):
    """The value that the advice gives for a field, exactly as a user would paste it."""
    return json.JSONDecoder().raw_decode(advice.partition(f"{field}: ")[2])[0]


def running(cluster):
    counts = {}
    for pod in filter(is_ready, cluster.pods()):
        counts.setdefault(pod["metadata"]["labels"]["app"], Counter())[node_of(pod)[-1]] += 1
    return counts


def pod_spec(workload):
    return workload["spec"]["template"]["spec"]


def own(**fields):
    def change(spec, advice):
        for field, value in fields.items():
            spec["topologySpreadConstraints"][0][field] = (
                value(advice) if callable(value) else value
            )

    return change


def in_spec(field, value):
    return lambda spec, advice: spec.update({field: value(advice) if callable(value) else value})


class Case(NamedTuple):
    words: str
    options: dict
    change: object
    pool: str = "open"  # in the pool "tainted", zone c is closed to the pods
    before: dict = PILED
    after: dict = EVEN
    constraints: tuple = ()  # of its policy


def selecting(selector, **fields):
    return {"hard": ZONE, "affinity": PREFERS_A, "spread": {"labelSelector": selector, **fields}}


OFFERED = own(labelSelector=lambda advice: quoted(advice, "Set labelSelector"))
HONOR, THREE = {"nodeTaintsPolicy": "Honor"}, {"minDomains": 3}
HELD_DOWN = {"pool": "tainted", "before": {"a": 2, "b": 2}, "after": {"a": 2, "b": 2}}
PULLED = {"soft": ZONE, "affinity": PREFERS_A}
HARD_ON_CONSTRAIN = pod_spec(deployment("constrain", hard=ZONE))["topologySpreadConstraints"]
CASES = {
    "none": Case("no labelSelector", selecting(None), OFFERED),
    "empty": Case("empty labelSelector", selecting({}), OFFERED),
    "typo": Case("misses the pods", selecting({"matchLabels": {"app": "wbe"}}), OFFERED),
    # The API server would refuse a selector on the pods' only label beside that matchLabelKeys.
    "keys": Case(
        "Remove matchLabelKeys. Set labelSelector",
        selecting({"matchLabels": {"tier": "web"}}, matchLabelKeys=["app"]),
        own(matchLabelKeys=None, labelSelector=lambda advice: quoted(advice, "Set labelSelector")),
    ),
    # Without their change, these three would come back with two of four pods Pending.
    "honor": Case("Set nodeTaintsPolicy: Honor", {"hard": ZONE}, own(**HONOR), **HELD_DOWN),
    "both": Case(
        "Remove minDomains and set nodeTaintsPolicy: Honor",
        {"hard": ZONE, "spread": THREE},
        own(minDomains=None, **HONOR),
        **HELD_DOWN,
    ),
    "domains": Case(
        "Remove minDomains;",
        {"hard": ZONE, "spread": THREE | HONOR},
        own(minDomains=None),
        **HELD_DOWN,
    ),
    "tolerate": Case(
        "add tolerations",
        {"hard": ZONE, "spread": HONOR},
        in_spec("tolerations", lambda advice: quoted(advice, "add tolerations")),
        "tainted",
    ),
    "widen": Case(
        "Widen it",
        {"hard": ZONE, "pod_spec": {"nodeSelector": {"special": "yes"}}},
        in_spec("nodeSelector", {"pool": "open"}),
    ),
    "indifferent": Case("Remove the preference", PULLED, in_spec("affinity", None)),
    "harden": Case("DoNotSchedule", PULLED, own(whenUnsatisfiable="DoNotSchedule")),
    "constrain": Case(
        "give the pods a constraint on that key",
        {"affinity": PREFERS_A},
        in_spec("topologySpreadConstraints", HARD_ON_CONSTRAIN),
    ),
    "shares": Case(
        "pulls against the shares",
        PULLED,
        in_spec("affinity", None),
        constraints=({"topologyKey": ZONE, "weights": {"a": 3, "b": 4, "c": 4}},),
    ),
    "revisions": Case(
        "Set matchLabelKeys",
        {"hard": ZONE},
        own(matchLabelKeys=lambda advice: re.findall(r"\[(.*)\]", advice)),
    ),
}


def add_pool(cluster, pool, **by_zone):
    made = []
    for zone in "abc":
        options = dict(by_zone.get(zone, {}))
        labels = {"pool": pool, **options.pop("labels", {})}
        made.append(node(f"{pool}-{zone}", options.pop("zone", zone), labels=labels, **options))
    cluster.nodes.add(made)


def place(cluster, workload, pool, layout):
    spec = pod_spec(workload)
    spec["nodeSelector"] = {"pool": pool, **spec.get("nodeSelector", {})}
    workload["spec"]["replicas"] = sum(layout.values())
    cluster.place(workload, {f"{pool}-{zone}": n for zone, n in layout.items()}, wait=False)
    return workload


def test_each_change_to_a_pod_template_makes_the_scheduler_spread_the_pods(cluster, installed):
    add_pool(cluster, "open", a={"labels": {"special": "yes"}})
    add_pool(cluster, "tainted", c={"taints": ["team=db", "gpu:NoExecute"]})
    workloads = {}
    for name, case in CASES.items():
        # Only a rollout beside the old pods shows what `matchLabelKeys` does.
        strategy = rolling("100%", 0) if name == "revisions" else {"type": "Recreate"}
        workload = deployment(name, strategy=strategy, **case.options)
        workloads[name] = place(cluster, json.loads(json.dumps(workload)), case.pool, case.before)
        cluster.apply(policy(name, constraints=case.constraints))

    before = planned(cluster)
    for name, case in CASES.items():
        advice = said(before[name], case.words)
        assert advice, (name, before[name])
        case.change(pod_spec(workloads[name]), advice)
        stored = cluster.get("deployments", name)
        stored["spec"]["template"]["spec"] = pod_spec(workloads[name])
        del stored["metadata"]["resourceVersion"]
        cluster.api.request("PUT", cluster.api.path("deployments", name, cluster.namespace), stored)

    for name in CASES:
        cluster.wait_available(name, timeout=180)
    assert running(cluster) == {name: case.after for name, case in CASES.items()}
    after = planned(cluster)
    assert [name for name, case in CASES.items() if said(after[name], case.words)] == []


def test_each_change_to_a_policy_a_node_or_an_owner_improves_the_plan(cluster, installed):
    add_pool(cluster, "open", a={"labels": {"special": "yes"}})
    add_pool(cluster, "bare", a={"zone": None})
    add_pool(cluster, "arm", b={"labels": {ARCH: "arm64"}}, c={"labels": {ARCH: "arm64"}})
    special = {"pod_spec": {"nodeSelector": {"special": "yes"}}}
    served = deployment("served", pod_spec={"terminationGracePeriodSeconds": 2})
    for pool, workload in [
        ("open", deployment("declared", **special)),
        ("open", deployment("floor", **special)),
        ("open", deployment("key")),
        ("open", deployment("surge", strategy=rolling(0, 1))),
        ("open", stateful_set("db")),
        ("open", stateful_set("quorum")),
        ("open", served),
        ("bare", deployment("label")),
        ("arm", deployment("arch")),
    ]:
        name = workload["metadata"]["name"]
        place(cluster, json.loads(json.dumps(workload)), pool, PILED)
        cluster.apply(policy(name, constraints=["zone" if name == "key" else ZONE]))
    for pair, when in (("ruled", "soft"), ("narrowed", "hard")):
        together = {"matchLabels": {"pair": pair}}
        options = {when: ZONE, "labels": {"pair": pair}, "spread": {"labelSelector": together}}
        for zone in "abc":
            workload = deployment(f"{pair}-{zone}", strategy={"type": "Recreate"}, **options)
            place(cluster, workload, "open", {zone: 2})
        cluster.apply(policy(pair, selector=together))
    service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "front"}}
    cluster.apply(service | {"spec": {"selector": {"app": "served"}, "ports": [{"port": 80}]}})
    cluster.apply(budget("quorum", min_available=3))
    wait_for(lambda: all(map(is_ready, cluster.pods())), "every pod to be Ready", 120)

    words = {
        "declared": "minDomains or domains",
        "floor": "minDomains or domains",
        "key": "correct the topologyKey",
        "surge": "maxSurge above 0",
        "db": "spec.rebalance.windows",
        "served": "terminationGracePeriodSeconds: 10",
        "label": "label it",
        "arch": "add OtherArchitectures",
        "ruled": "constraints of its own",
        "narrowed": "narrow each labelSelector",
    }
    before = planned(cluster)
    assert [name for name in words if not said(before[name], words[name])] == []
    assert said(before["served"], "readinessProbe")
    assert "run more than 3 replicas" in before["quorum"][0]["message"]
    assert not any(before[name][0]["moves"] for name in ("key", "label", "arch", "ruled"))

    window = {"schedule": "0 0 30 6 *", "duration": "1m"}
    cluster.apply(
        policy("declared", constraints=[{"topologyKey": ZONE, "domains": list("abc")}]),
        policy("floor", constraints=[{"topologyKey": ZONE, "minDomains": 3}]),
        policy("key", constraints=[ZONE]),
        policy("db", constraints=[ZONE], rebalance={"windows": [window]}),
        policy("arch", constraints=[ZONE], rebalance={"allow": ["OtherArchitectures"]}),
        policy("ruled", constraints=[ZONE], selector={"matchLabels": {"pair": "ruled"}}),
    )
    cluster.api.patch("nodes", "bare-a", {"metadata": {"labels": {ZONE: "a"}}})
    cluster.patch("deployments", "surge", {"spec": {"strategy": rolling(1, 1)}})
    cluster.scale("quorum", 4, "StatefulSet")
    (container,) = pod_spec(served)["containers"]
    container["readinessProbe"] = {"tcpSocket": {"port": 80}}
    container["lifecycle"] = quoted(said(before["served"], "preStop"), "Set lifecycle")
    # The new pods are piled up too, so that there is a move to advise on.
    changed = {"containers": [container], "terminationGracePeriodSeconds": 10}
    changed["affinity"] = PREFERS_A
    cluster.patch("deployments", "served", {"spec": {"template": {"spec": changed}}})
    for zone in "abc":
        narrow = pod_spec(deployment(f"narrowed-{zone}", hard=ZONE))
        cluster.patch("deployments", f"narrowed-{zone}", {"spec": {"template": {"spec": narrow}}})
    for name in ("served", "surge", "narrowed-a", "narrowed-b", "narrowed-c"):
        cluster.wait_available(name, timeout=180)
    wait_for(
        lambda: cluster.get("poddisruptionbudgets", "quorum")["status"]["disruptionsAllowed"],
        "the budget to allow an eviction",
    )

    after = planned(cluster)
    assert [name for name in words if said(after[name], words[name])] == []
    assert after["served"][0]["moves"] and not said(after["served"], "behind Service")
    assert all(g["moves"] for name in ("key", "label", "arch", "ruled") for g in after[name])
    assert [len(running(cluster)[f"narrowed-{zone}"]) for zone in "abc"] == [2, 2, 2]
    for name in ("declared", "floor"):
        reasons = [plans[name][0]["reason"] for plans in (before, after)]
        assert reasons == ["WithinMaxSkew", "DomainMissing"]
    assert after["db"][0]["reason"] == "OutsideWindow"
    assert [plans["surge"][0]["moves"][0]["strategy"] for plans in (before, after)] == [
        "Evict",
        "Surge",
    ]
    assert after["quorum"][0]["reason"] == "Rebalancing"


def test_a_higher_hpa_target_lets_the_pods_surge(cluster, installed):
    cluster.add_zones("abc")
    cluster.place(deployment(requests={"memory": "100Mi"}, strategy=rolling(1, 1)), {"a1": 3})
    cluster.cleanup.enter_context(MetricsServer(cluster.sandbox, lambda pod: {"memory": "68Mi"}))
    cluster.apply(hpa("web", min_replicas=3, max_replicas=10, memory=80), policy())
    wait_for(lambda: said(planned(cluster)["web"], "raise that HPA's target"), "the advice")
    cluster.apply(hpa("web", min_replicas=3, max_replicas=10, memory=120))
    (group,) = planned(cluster)["web"]
    assert (group["moves"][0]["strategy"], group["advice"]) == ("Surge", [])


def test_pending_pods_fail_a_wait_until_the_setting_that_is_named_binds_them(
    cluster, start_operator
):
    operator = start_operator(full=True)
    cluster.add_zones("ab")
    cluster.add_node("c1", "c", cpu="500m")
    cluster.apply(deployment(replicas=4, hard=ZONE, requests={"cpu": "1"}), policy())
    wait_for(lambda: len(cluster.pending()) == 2, "two pods to be left Pending")
    found = cluster.wait_reason("web", "PodsPending")
    assert found["status"] == "False"
    assert "short of cpu" in found["message"] and "whenSkewed: ScheduleAnyway" in found["message"]
    wait = ("wait", "spreadpolicy/web", "--for=condition=Balanced", "--timeout=0")
    assert cluster.kubectl(*wait, check=False).returncode == 1
    assert operator.metric("respread_blockers", reason="PodsPending") == 1

    cluster.apply(policy(pending={"whenSkewed": "ScheduleAnyway", "after": "0s"}))
    cluster.wait_available()
    cluster.wait_reason("web", "NoCapacity")


def test_a_lost_zone_is_reported_before_its_pods_are_evicted(cluster, operator):
    cluster.add_zones("abc")
    cluster.place(deployment(), {"a1": 1, "b1": 1, "c1": 1})
    cluster.apply(policy())
    cluster.wait_reason("web", "WithinMaxSkew")
    cluster.nodes.set_ready("c1", ready=False)
    assert "zone c" in cluster.wait_reason("web", "DomainUnavailable")["message"]
    assert cluster.spread() == EVEN
