"""Each remedy that `risk` names is accepted by the API server, and gets the pods placed."""

import copy
import json
from typing import NamedTuple

from respread.planning.risk.causes import OUT_OF_SERVICE
from respread.sandbox.builders import deployment, pod, policy, stateful_set
from respread.sandbox.nodes import node
from respread.sandbox.objects import HOST, ZONE, node_of
from respread.sandbox.waiting import wait_for
from tests.e2e.kit.remedies import CLAIMS
from tests.e2e.risk_cases import (
    IMPATIENT,
    lose_zone,
    mounting,
    preferred,
    priority_class,
    required,
    risk,
    running,
    volume,
)
from tests.e2e.test_ephemeral_volumes import SCRATCH, STORAGE_CLASS, spare_volumes

EVEN = {"a": 2, "b": 2, "c": 2}
CPU = {"requests": {"cpu": "1"}}
PORT = {"container": {"ports": [{"containerPort": 80, "hostPort": 80}]}}
FOR_EVER = {"operator": "Exists", "effect": "NoExecute"}


class Remedy(NamedTuple):
    words: str
    layout: dict  # pods by zone
    before: dict
    after: dict | None = None  # None: the remedy is a node, in zone a
    cpu: dict | None = None  # of the nodes, by zone


def remedies(name):
    honor, three = {"nodeTaintsPolicy": "Honor"}, {"minDomains": 3}
    hard, honoring = {"hard": ZONE}, {"hard": ZONE, "spread": honor}
    apart = {"affinity": required("podAntiAffinity", HOST, name)}
    one_each, tight = dict.fromkeys("abc", 1), {"a": "1500m", "b": "1500m"}
    only_c = {"pod_spec": {"nodeSelector": {"special": "yes"}}}
    return {
        "honor": Remedy("Set nodeTaintsPolicy: Honor.", EVEN, hard, honoring),
        "domains": Remedy("Remove minDomains.", EVEN, hard | {"spread": honor | three}, honoring),
        "both": Remedy("Honor and remove minDomains.", EVEN, hard | {"spread": three}, honoring),
        "soften": Remedy(
            "Set whenUnsatisfiable: ScheduleAnyway and remove minDomains.",
            EVEN,
            hard | {"spread": three} | CPU,
            {"soft": ZONE} | CPU,
            {"a": 2},
        ),
        "prefer": Remedy(
            "Make it preferred",
            one_each,
            apart,
            {"affinity": preferred("podAntiAffinity", HOST, name)},
        ),
        "apart": Remedy("add nodes that it allows", one_each, apart),
        "together": Remedy(
            "Make it preferred",
            {"c": 2},
            {"affinity": required("podAffinity", ZONE, name)},
            {"affinity": preferred("podAffinity", ZONE, name)},
        ),
        "port": Remedy("host port is taken on the nodes that are left. Add nodes", one_each, PORT),
        "room": Remedy("short of cpu. Add nodes", one_each, CPU, cpu=tight),
        "less": Remedy("request less", one_each, CPU, {"requests": {"cpu": "500m"}}, tight),
        "widen": Remedy("Widen it", {"c": 2}, only_c, {}),
        "such": Remedy("add such nodes elsewhere", {"c": 2}, only_c),
        "tolerate": Remedy(
            "with effect: NoExecute and tolerationSeconds",
            EVEN,
            {"pod_spec": {"tolerations": [FOR_EVER]}},
            {"pod_spec": {"tolerations": [IMPATIENT, FOR_EVER]}},
        ),
    }


def pool_node(pool, zone, suffix="", cpu=16):
    special = {"special": "yes"} if zone == "c" or suffix else {}
    return node(f"{pool}-{zone}{suffix}", zone, labels={"pool": pool, **special}, cpu=cpu)


def place(cluster, name, layout, options, pool=None, build=deployment):
    options, pool = copy.deepcopy(options), pool or name
    spec = options.setdefault("pod_spec", {})
    spec.setdefault("tolerations", [IMPATIENT])
    spec.setdefault("nodeSelector", {})["pool"] = pool
    layout = {f"{pool}-{zone}": count for zone, count in layout.items()}
    cluster.place(build(name, **options), layout, wait=False)


def test_each_change_to_a_workload_or_its_nodes_gets_its_pods_replaced(cluster):
    """Twins on nodes of their own go through one outage, one as it was and one with the remedy."""
    twins = [
        (f"{kind}-{twin}", remedies(f"{kind}-{twin}")[kind], twin == "mended")
        for kind in remedies("")
        for twin in ("as-is", "mended")
    ]
    nodes = [pool_node(n, z, cpu=(r.cpu or {}).get(z, 16)) for n, r, _ in twins for z in "abc"]
    nodes += [pool_node(n, "a", "2") for n, r, mended in twins if mended and r.after is None]
    cluster.nodes.add(nodes)
    for name, remedy, mended in twins:
        changed = mended and remedy.after is not None
        place(cluster, name, remedy.layout, remedy.after if changed else remedy.before)

    said = risk(cluster)
    for name, remedy, mended in twins:
        assert bool(said[name]["stuck"]) != mended, (name, said[name])
        assert mended or remedy.words in said[name]["message"], (name, said[name])

    lost = lose_zone(cluster)
    expected = {name: loss["left"] + loss["replaced"] for name, loss in said.items()}

    def off():
        counts = running(cluster, lost)
        return {name: counts[name] for name in expected if counts[name] != expected[name]}

    wait_for(lambda: not off(), "the mended twins to be whole, and no other", 120, describe=off)


def test_remedies_of_owners_claims_quotas_and_priorities(cluster):
    nodes = [pool_node(pool, zone) for pool in ("main", "gone") for zone in "abc"]
    cluster.nodes.add([*nodes, pool_node("tight", "a", cpu=1), pool_node("tight", "c")])
    cluster.apply(priority_class("urgent", 100))
    for name in ("only", "gone"):
        cluster.apply(*volume(name, "abc", "ReadWriteOncePod"))
    cluster.apply(*volume("zonal", "c"), *volume("replica", "a"))
    place(cluster, "db", {"c": 1}, {}, "main", stateful_set)
    place(cluster, "writer", {"c": 1}, {"pod_spec": mounting("only")}, "main")
    place(cluster, "owned", {"c": 1}, {}, "main")
    cluster.apply(pod("bare", "main-c", pod_spec={"tolerations": [IMPATIENT]}))
    for name in ("first", "second"):
        place(cluster, name, {"c": 1}, CPU, "tight")
    place(cluster, "zonal", {"c": 1}, {"pod_spec": mounting("zonal")}, "main")
    place(cluster, "resident", {"a": 2, "b": 2}, {}, "main")
    following = {"spread": {"labelSelector": {"matchLabels": {"app": "resident"}}}}
    place(cluster, "follower", {"c": 1}, {"hard": ZONE} | following, "main")
    place(cluster, "gone-db", {"c": 1}, {}, "gone", stateful_set)
    place(cluster, "gone-writer", {"c": 1}, {"pod_spec": mounting("gone")}, "gone")
    metered = cluster.within(cluster.add_namespace())
    place(metered, "web", {"a": 1, "c": 1}, {}, "main")
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}}
    metered.apply(quota | {"spec": {"hard": {"count/pods": "2"}}})
    wait_for(lambda: metered.get("resourcequotas", "q")["status"].get("used"), "the quota's use")
    wait_for(
        lambda: all(each["status"]["phase"] == "Bound" for each in cluster.list(CLAIMS)),
        "the volumes",
    )

    said = risk(cluster) | risk(metered)
    for name, words in {
        "db": OUT_OF_SERVICE,
        "writer": OUT_OF_SERVICE,
        "gone-db": "delete it",
        "gone-writer": "delete it",
        "zonal": "Keep a replica of the data elsewhere",
        "follower": "Set whenUnsatisfiable: ScheduleAnyway",
        "bare": "Run it from a Deployment",
        "first": "give it a higher priority",
        "web": "ResourceQuota q has too little count/pods left. Raise it.",
    }.items():
        assert words in said[name]["message"], said[name]
        assert said[name]["stuck"] == 1
    assert "Add nodes, or give it" in said["second"]["message"]

    cluster.delete("deployments", "first")
    wait_for(lambda: not cluster.pods("first", terminating=True), "the old pod to go")
    place(cluster, "first", {"c": 1}, CPU | {"pod_spec": {"priorityClassName": "urgent"}}, "tight")
    said = risk(cluster)
    assert said["first"]["replaced"] == 1
    assert "take the cpu that is left. Add nodes." in said["second"]["message"]

    lost = lose_zone(cluster)

    def wait_running(view, expected):
        def seen():
            return running(view, lost)

        wait_for(lambda: seen() == expected, f"just {expected} to run", 120, describe=seen)

    up = {"resident": 4, "owned": 1, "first": 1}
    wait_running(cluster, up)
    wait_for(lambda: metered.events("FailedCreate"), "the quota to refuse a replacement")
    metered.apply(quota | {"spec": {"hard": {"count/pods": "3"}}})
    wait_running(metered, {"web": 2})
    assert [node_of(each) for each in cluster.pods("db", terminating=True)] == ["main-c"]
    assert cluster.pending("writer")

    cluster.nodes.taint("main-c", OUT_OF_SERVICE)
    up |= {"db": 1, "writer": 1}
    wait_running(cluster, up)

    cluster.nodes.remove("gone-c")
    cluster.nodes.add([pool_node("tight", "b", cpu=1)])
    on_the_replica = {"spec": {"template": {"spec": mounting("replica")}}}
    cluster.patch("deployments", "zonal", on_the_replica)
    softened = deployment("follower", soft=ZONE, **following)["spec"]["template"]["spec"]
    cluster.patch("deployments", "follower", {"spec": {"template": {"spec": softened}}})
    mended = ("gone-db", "gone-writer", "second", "zonal", "follower")
    wait_running(cluster, up | dict.fromkeys(mended, 1))


def test_a_replacement_preempts_beside_the_pod_that_it_follows(cluster):
    cluster.nodes.add([pool_node("main", "a", cpu=1), pool_node("main", "c")])
    cluster.apply(priority_class("urgent", 100))
    urgent = {"pod_spec": {"priorityClassName": "urgent"}}
    following = {"affinity": required("podAffinity", ZONE, "db")}
    place(cluster, "db", {"a": 1}, urgent, "main")
    place(cluster, "batch", {"a": 1}, CPU, "main")
    place(cluster, "web", {"c": 1}, CPU | urgent | following, "main")
    said = risk(cluster)
    assert (said["web"]["replaced"], said["batch"]["preemptible"]) == (1, True)

    lost = lose_zone(cluster)
    wait_for(lambda: running(cluster, lost) == {"db": 1, "web": 1}, "web to preempt batch")


def test_a_replacement_preempts_nobody_beside_a_followed_pod_that_it_outranks(cluster):
    def refusals():
        return str([each["status"].get("conditions") for each in cluster.pods("web")])

    cluster.nodes.add([pool_node("main", "a", cpu=1), pool_node("main", "c")])
    cluster.apply(priority_class("urgent", 100), priority_class("spare", -5))
    urgent, spare = ({"pod_spec": {"priorityClassName": name}} for name in ("urgent", "spare"))
    following = {"affinity": required("podAffinity", ZONE, "db")}
    place(cluster, "db", {"a": 1}, {}, "main")
    place(cluster, "batch", {"a": 1}, CPU | spare, "main")
    place(cluster, "web", {"c": 1}, CPU | urgent | following, "main")
    said = risk(cluster)["web"]

    lost = lose_zone(cluster)
    wait_for(lambda: "pod affinity" in refusals().partition("preemption:")[2], "no preemption")
    assert running(cluster, lost) == {"db": 1, "batch": 1}
    assert (said["replaced"], said["uncertain"]) == (0, 1)


def test_a_new_ephemeral_claim_waits_for_a_higher_quota(cluster):
    cluster.add_zones("c")
    web = deployment("web", 1, pod_spec=SCRATCH | {"tolerations": [IMPATIENT]})
    cluster.apply(STORAGE_CLASS, *spare_volumes("ac"), web)
    cluster.wait_available()
    cluster.add_zones("a")
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}}
    cluster.apply(quota | {"spec": {"hard": {CLAIMS: "1"}}})
    wait_for(lambda: cluster.get("resourcequotas", "q")["status"].get("used"), "the quota's use")
    assert f"too little {CLAIMS} left. Raise it." in risk(cluster)["web"]["message"]

    lost = lose_zone(cluster)
    wait_for(lambda: cluster.events("FailedBinding"), "the quota to refuse the new claim")
    cluster.apply(quota | {"spec": {"hard": {CLAIMS: "2"}}})
    wait_for(lambda: running(cluster, lost) == {"web": 1}, "the replacement", 120)


def test_a_disk_leaves_a_lost_node_once_that_is_out_of_service(cluster):
    def attachments():
        found = json.loads(cluster.kubectl("get", "volumeattachments", "-o", "json").stdout)
        disks = (each for each in found["items"] if each["spec"]["nodeName"].startswith("disk-"))
        return {each["spec"]["nodeName"]: each["metadata"]["name"] for each in disks}

    nodes = [pool_node("disk", zone) for zone in "ac"]
    for each in nodes:
        notes = each["metadata"].setdefault("annotations", {})
        notes["volumes.kubernetes.io/controller-managed-attach-detach"] = "true"
    cluster.nodes.add(nodes)
    cluster.cleanup.callback(cluster.kubectl, "delete", "volumeattachments", "--all")
    cluster.apply(*volume("data", "ac", "ReadWriteOnce"))
    place(cluster, "web", {"c": 1}, {"pod_spec": mounting("data")}, "disk")
    wait_for(attachments, "the request to attach the disk")
    # The sandbox has no CSI driver to answer it.
    attached = ("--subresource=status", "--type=merge", "-p", '{"status": {"attached": true}}')
    cluster.kubectl("patch", "volumeattachment", attachments()["disk-c"], *attached)
    wait_for(lambda: cluster.events("SuccessfulAttachVolume"), "the disk to be attached")
    said = risk(cluster)["web"]
    assert (said["replaced"], OUT_OF_SERVICE in said["message"]) == (1, True)

    lose_zone(cluster)
    wait_for(lambda: cluster.events("FailedAttachVolume"), "the replacement to be refused the disk")
    assert attachments().keys() == {"disk-c"}
    cluster.nodes.taint("disk-c", OUT_OF_SERVICE)
    wait_for(lambda: attachments().keys() == {"disk-a"}, "the disk to follow the replacement", 120)


def test_a_policy_or_a_second_pod_keeps_a_workload_up(cluster, operator):
    cluster.add_zones("abc", age=3600)
    cluster.place(deployment("web"), {"c1": 2})
    cluster.place(deployment("solo"), {"c1": 1})
    said = risk(cluster)
    assert f"A SpreadPolicy on {ZONE} spreads them" in said["web"]["message"]
    assert f"Run two or more, spread over {ZONE}" in said["solo"]["message"]
    assert all(loss["down"] for loss in said.values())

    cluster.apply(policy("web", constraints=[ZONE]), deployment("solo", 2, hard=ZONE))
    cluster.wait_spread("web", (1, 1, 0))
    cluster.wait_available("web")
    cluster.wait_available("solo")
    assert not any(loss["down"] for loss in risk(cluster).values())
