import json

import pytest

from benchmarks.large_cluster import LargeCluster
from benchmarks.risk import measure
from respread.model.marks import HOSTNAME, ZONE
from tests.cli.saved import listed, node, nodes, pod, pods, policy, run

HARD = {"topologyKey": ZONE, "maxSkew": 1, "labelSelector": {"matchLabels": {"app": "web"}}}


def with_spec(items, **spec):
    return [item | {"spec": item["spec"] | spec} for item in items]


def cluster():
    web = with_spec(pods((2, 2, 2)), topologySpreadConstraints=[HARD])
    return [
        *nodes(),
        *web,
        *pods((0, 2, 0), "pay", "bank"),
        *pods((1, 1, 1), "ok", "calm"),
        policy(),
    ]


def risk(items, *args):
    return run("risk", "-f", "-", *args, input=json.dumps(listed(items)))


def workloads(items, *args):
    return json.loads(risk(items, "-o", "json", *args).stdout)["workloads"]


def test_the_text_leads_with_the_zones_then_the_worst():
    assert risk(cluster()).stdout.splitlines() == [
        "Lose zone a: 0 workloads go down, 1 stays short",
        "Lose zone b: 1 workload goes down, 1 stays short",
        "Lose zone c: 0 workloads go down, 1 stays short",
        "",
        "bank Deployment/pay (2 pods)",
        "  zone b: DOWN, 0 left, 2 replaced",
        f"    All its running pods are there. A SpreadPolicy on {ZONE} spreads them.",
        "",
        "shop Deployment/web (6 pods, policy web)",
        "  zone a, b or c: 4 left, 2 stuck",
        f"    Its hard spread still counts the lost nodes under {ZONE}."
        " Set nodeTaintsPolicy: Honor.",
        "",
        "2 of 3 workloads at risk. By default, a lost pod is replaced after about 6 minutes.",
    ]


def test_the_json_has_every_workload_and_every_loss():
    pay, web, ok = workloads(cluster())
    assert (pay["name"], pay["policy"], len(ok["losses"])) == ("Deployment/pay", None, 3)
    loss = web.pop("losses")[1]
    assert web == {"namespace": "shop", "name": "Deployment/web", "pods": 6, "policy": "web"}
    assert "Honor" in loss.pop("message")
    counts = {"left": 4, "replaced": 0, "stuck": 2, "uncertain": 0}
    assert (
        loss == {"topologyKey": ZONE, "domain": "b", "down": False, "preemptible": False} | counts
    )


@pytest.mark.parametrize(
    ("args", "status"),
    [
        ("", 0),
        ("--fail-on down", 3),
        ("--fail-on stuck -o json", 3),
        ("--fail-on down -n shop", 0),
        ("--fail-on stuck -n bank", 0),
        ("--fail-on stuck --fail-on down -n bank", 3),
        (f"--fail-on down --lose {ZONE}=a", 0),
        ("--audit --allow-binding --min-node-age 1m --full -A", 0),
    ],
)
def test_the_exit_status(args, status):
    result = risk(cluster(), *args.split())
    assert result.exit_code == status
    assert result.stdout


@pytest.mark.parametrize(("name", "status"), [("stuck", 0), ("preemptible", 3)])
def test_preemption_has_a_flag_of_its_own(name, status):
    urgent, other = pods((1, 1, 0), "api"), pods((0, 1, 0))
    for each in urgent + other:
        each["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "1"
        each["spec"]["priority"] = 1000 * (each in urgent)
    items = [node("a1", "a", "2"), node("b1", "b", "2"), *urgent, *other]
    assert risk(items, "--lose", f"{ZONE}=a", "--fail-on", name).exit_code == status


def test_a_joint_loss_may_mix_keys():
    args = ("--lose", f"{ZONE}=a", "--lose", f"{HOSTNAME}=b1", "-n", "calm")
    (loss,) = workloads(cluster(), *args)[0]["losses"]
    assert (loss["topologyKey"], loss["domain"], loss["left"]) == (f"{ZONE},{HOSTNAME}", "a,b1", 1)
    assert risk(cluster(), *args).stdout.startswith("Lose zone a and hostname b1: 0 workloads")


@pytest.mark.parametrize(
    ("args", "status", "words"),
    [
        ("--lose b", 2, "'b' is not KEY=VALUE"),
        ("--lose =b", 2, "is not KEY=VALUE"),
        (f"--lose {ZONE}=d", 1, f"no node has {ZONE}=d; its values are a, b, c"),
        (
            "--lose zone=a",
            1,
            f"no node has the label 'zone'; choose one with --key or --lose: {ZONE}",
        ),
        ("--key rack", 1, "no node has the label 'rack'"),
        (f"--key {ZONE} --lose {ZONE}=a", 2, "give only one"),
        ("--fail-on short", 2, "'down', 'stuck'"),
    ],
)
def test_a_bad_flag_is_explained(args, status, words):
    result = risk(cluster(), *args.split())
    assert (result.exit_code, result.stdout) == (status, "")
    assert words in result.stderr


def test_many_nodes_give_a_short_text():
    items = [node(f"n{n}", "a") for n in range(30)]
    items += [pod(f"app{n}-0", f"n{n}", f"app{n}") for n in range(15, 30)]
    lines = risk(items, "--key", HOSTNAME).stdout.splitlines()
    assert all("1 workload goes down" in line for line in lines[:10])
    assert lines[10] == "20 more, none worse: see --full."
    assert "5 not shown" in lines[-1]
    assert risk(items, "--key", HOSTNAME, "--full").stdout.count("DOWN") == 15


def test_names_cannot_act_on_the_terminal():
    items = [node("a1", "a\x1b[2J"), node("b1", "b"), pod("web-0", "a1", "w\x1b[2J")]
    text = risk(items).stdout
    assert "DOWN" in text
    assert "\x1b" not in text


@pytest.mark.parametrize(("seconds", "replaced"), [([None], 0), ([60], 1), ([60, None], 1)])
def test_the_first_toleration_decides_whether_a_pod_is_evicted(seconds, replaced):
    every = {"operator": "Exists", "effect": "NoExecute"}
    items = with_spec(
        pods((1, 0, 0)), tolerations=[every | {"tolerationSeconds": s} for s in seconds]
    )
    assert workloads([*nodes(), *items])[0]["losses"][0]["replaced"] == replaced


def test_the_benchmark_measures_both_outcomes():
    _, output = measure(LargeCluster(nodes=24, groups=4, replicas=6))
    stuck = {w["name"]: [loss["stuck"] for loss in w["losses"]] for w in output["workloads"]}
    assert stuck == {f"Deployment/app-{n}": [2 * (n % 2)] * 3 for n in range(4)}
