"""Deleting or restarting the install, on a control plane of its own that runs its pods."""

import contextlib
import json
import ssl
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from respread.kube.resources.certificate import SECRET
from respread.sandbox import Sandbox
from respread.sandbox.audit import SYSTEM_NAMESPACE
from respread.sandbox.binaries import tool
from respread.sandbox.builders import pod, policy, stateful_set
from respread.sandbox.install import install
from respread.sandbox.runner import RESPREAD, Operator
from tests.e2e.faults import wait_said
from tests.e2e.kit import Cluster, budget, deployment, wait_for
from tests.e2e.kit.moves import PREFERS_A, mid_surge, names, wait_steps
from tests.e2e.kit.outcomes import evictions, settle
from tests.e2e.kit.pod_runner import PodRunner
from tests.e2e.kit.proxy import Proxy
from tests.e2e.kit.uninstall import installed_parts, placeholder_uids, warm_policy
from tests.packaging.rendering import CHART, MANIFESTS, run

WEBHOOKS = "mutatingwebhookconfigurations"
FULL = MANIFESTS / "full"


@pytest.fixture
def fresh():
    with Sandbox() as sandbox:
        view = Cluster(sandbox)
        with view.cleanup:
            view.add_node("system")
            yield view


@pytest.fixture
def pods(fresh):
    with PodRunner(fresh.sandbox) as runner:
        yield runner
        print(runner.logs())  # pytest shows it only beside a failure.


@pytest.fixture
def linked(fresh):
    """A leader that keeps placeholders, and the link through which it reaches the API server."""
    install(fresh.sandbox)
    with contextlib.closing(Proxy(fresh.sandbox)) as link:
        operator = Operator(fresh.sandbox, server=link.url).start()
        fresh.cleanup.callback(operator.kill)
        fresh.add_zones("ab")
        fresh.place(deployment("api", 2), {"a1": 1, "b1": 1})
        yield operator, link
        print(operator.log_text())


def delete_deployment(cluster):
    """Delete it, and then wait for placeholders, by when the operator has seen that."""
    cluster.api.delete("deployments", "respread", SYSTEM_NAMESPACE)
    cluster.apply(warm_policy("api"))
    placeholder_uids(cluster)


def helm(cluster, *args):
    return run(tool("helm"), *args, "--namespace", SYSTEM_NAMESPACE, env=cluster.sandbox.env)


def make_busy(cluster, cluster_policy=False):
    """Start a surge, and have another workload get placeholders and deletion costs."""
    seen, originals = mid_surge(cluster)
    cluster.place(deployment("api", 2), {"a1": 1, "b1": 1}, wait=False)
    if cluster_policy:
        cluster.api.apply(
            warm_policy("api", namespaceSelector={}) | {"kind": "ClusterSpreadPolicy"}
        )
    else:
        cluster.apply(warm_policy("api"))
    placeholder_uids(cluster)
    wait_for(lambda: "deletion-cost" in str(cluster.pods("api")), "deletion costs")
    return seen, originals


def assert_removed(cluster, pods, seen, originals):
    wait_for(lambda: not pods.running(), "the replicas to stop", describe=pods.logs)
    cluster.wait_no_leftovers()
    assert (names(cluster.pods("web")), seen.dip) == (originals, 0)
    assert installed_parts(cluster) == []
    assert not any("Traceback" in replica.log_text() for replica in pods.operators)


def uninstall_entry(cluster):
    """Wait for the webhook's entry for deletions, and return its index and URL."""

    def found():
        hooks = cluster.api.get(WEBHOOKS, "respread").get("webhooks", [])
        entries = (pair for pair in enumerate(hooks) if pair[1]["name"] == "uninstall.respread.io")
        return next(((index, hook["clientConfig"]["url"]) for index, hook in entries), None)

    return wait_for(found, "the webhook to be registered")


def status_of_post(url, **request):
    tls = ssl.create_default_context()
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)
    )
    body = json.dumps({"request": {"uid": "1", **request}}).encode()
    try:
        return opener.open(url, body, 30).status
    except urllib.error.HTTPError as error:
        return error.code


def route_deletions(cluster, leader, follower):
    """Have the follower answer. In a cluster, the Service picks either."""
    index, url = uninstall_entry(cluster)
    patch = {
        "op": "add",
        "path": f"/webhooks/{index}/clientConfig/url",
        "value": url.replace(leader.webhook_url, follower.webhook_url),
    }
    cluster.api.patch(WEBHOOKS, "respread", [patch], how="json")


@pytest.mark.parametrize("answering", ["leader", "follower"])
def test_kubectl_delete_resolves_a_surge_and_removes_every_mark(fresh, pods, answering):
    fresh.sandbox.kubectl("apply", "-k", FULL)
    leader = pods.wait_leader()
    seen, originals = make_busy(fresh, cluster_policy=answering == "follower")
    uninstall_entry(fresh)
    if answering == "follower":
        (follower,) = set(pods.running()) - {leader}
        route_deletions(fresh, leader, follower)

    # Neither a dry run nor a caller that lacks the registered path starts a cleanup.
    fresh.sandbox.kubectl("delete", "namespace", SYSTEM_NAMESPACE, "--dry-run=server")
    assert status_of_post(f"{leader.webhook_url}/uninstall/{'0' * 64}") == 404
    assert not any("cleaning up" in replica.log_text() for replica in pods.operators)

    deleted = fresh.sandbox.kubectl("delete", "-k", FULL, "--timeout=120s")
    assert "respread cleanup" not in deleted.stderr
    assert_removed(fresh, pods, seen, originals)
    (cleaner,) = [replica for replica in pods.operators if "Resolved" in replica.log_text()]
    assert (cleaner is leader) == (answering == "leader")


def test_a_follower_cleans_up_just_after_the_certificate_is_replaced(fresh, pods):
    fresh.sandbox.kubectl("apply", "-k", FULL)
    leader = pods.wait_leader()
    (follower,) = wait_for(lambda: set(pods.running()) - {leader}, "a follower")
    follower.wait_ready()
    _, old = uninstall_entry(fresh)
    fresh.api.delete("secrets", SECRET, SYSTEM_NAMESPACE)
    seen, originals = make_busy(fresh)  # A first policy brings the leader's review forward.
    wait_for(lambda: uninstall_entry(fresh)[1] != old, "a new token")
    route_deletions(fresh, leader, follower)

    # Wrong tokens share one read of the Secret in a second, and do not keep the right one out.
    follower.mark()
    started = time.monotonic()
    with ThreadPoolExecutor(20) as callers:
        wrong = [f"{follower.webhook_url}/uninstall/{number:064}" for number in range(40)]
        assert set(callers.map(status_of_post, wrong)) == {404}
    reads = [request for request in follower.requests() if request.resource == "secrets"]
    assert len(reads) <= time.monotonic() - started + 2

    fresh.sandbox.kubectl("delete", "-k", FULL, "--timeout=120s")
    assert_removed(fresh, pods, seen, originals)
    assert "Resolved" in follower.log_text()


def test_a_dead_operator_holds_up_no_deletion_and_cleanup_works_afterwards(fresh, pods):
    fresh.sandbox.kubectl("apply", "-k", FULL)
    pods.wait_leader()
    seen, originals = make_busy(fresh)
    uninstall_entry(fresh)
    for replica in pods.running():
        replica.kill()

    fresh.sandbox.kubectl("delete", "-k", FULL, "--timeout=120s")
    assert "respread.io/released" in str(fresh.leftovers())
    run(*RESPREAD, "cleanup", env=fresh.sandbox.env)
    assert_removed(fresh, pods, seen, originals)


def test_a_rollout_keeps_placeholders_and_helm_uninstall_removes_every_mark(fresh, pods):
    helm(fresh, "install", "respread", CHART, "--create-namespace", "--set", "replicas=1")
    first = pods.wait_leader()
    seen, originals = make_busy(fresh)
    placeholders = placeholder_uids(fresh)

    fresh.sandbox.kubectl("-n", SYSTEM_NAMESPACE, "rollout", "restart", "deployment/respread")
    wait_for(lambda: not first.running, "the first replica to stop")
    pods.wait_leader()
    assert placeholder_uids(fresh) == placeholders

    wait_for(lambda: fresh.list("pods", labels="respread.io/released"), "another surge")
    helm(fresh, "uninstall", "respread")
    assert_removed(fresh, pods, seen, originals)
    assert len(fresh.list("spreadpolicies")) == 2


def mid_eviction(cluster, pods):
    """Install it, and have it evict a StatefulSet's pod that does not terminate."""
    helm(cluster, "install", "respread", CHART, "--create-namespace", "--set", "replicas=1")
    leader = pods.wait_leader()
    cluster.add_zones("ab")
    cluster.place(stateful_set("web", 2, affinity=PREFERS_A), {"a1": 2})
    cluster.hold_termination()
    cluster.apply(policy())
    wait_for(lambda: evictions(leader), "the eviction")
    return leader


def test_a_rollout_wastes_no_eviction_whose_pod_has_yet_to_come_back(fresh, pods):
    first = mid_eviction(fresh, pods)
    fresh.sandbox.kubectl("-n", SYSTEM_NAMESPACE, "rollout", "restart", "deployment/respread")
    wait_for(lambda: not first.running, "the first replica to stop")
    second = pods.wait_leader()
    fresh.wait_webhook()  # With no Service here, each leader registers a URL of its own.

    fresh.release_termination()
    settle(fresh, [1, 1])
    assert (len(evictions(first)), evictions(second)) == (1, [])
    assert fresh.events("MoveAbandoned") == []


def test_a_scale_to_zero_leaves_no_move_for_a_leader_that_will_not_come(fresh, pods):
    leader = mid_eviction(fresh, pods)
    fresh.sandbox.kubectl("-n", SYSTEM_NAMESPACE, "scale", "deployment/respread", "--replicas=0")
    wait_for(lambda: not leader.running, "the replica to stop")
    assert fresh.moving_records() == []


def test_a_surge_that_must_keep_both_pods_stops_helm_and_makes_kubectl_warn(fresh, pods):
    helm(fresh, "install", "respread", CHART, "--create-namespace", "--set", "replicas=1")
    pods.wait_leader()
    seen, originals = mid_surge(fresh)
    # The API server evicts no pod that two budgets select.
    fresh.apply(*(budget(name=name, max_unavailable=1) for name in ("one", "two")))
    fresh.release_readiness()
    wait_steps(fresh, "Retiring")

    with pytest.raises(RuntimeError, match="respread-cleanup"):
        helm(fresh, "uninstall", "respread")
    assert "more than one PodDisruptionBudget" in pods.processes[-1].tail()
    assert "deployments/respread" in installed_parts(fresh)
    uninstall_entry(fresh)  # The operator leads again.

    deleted = fresh.sandbox.kubectl("delete", "namespace", SYSTEM_NAMESPACE, "--wait=false")
    assert "Warning: run `respread cleanup`" in deleted.stderr
    assert (originals < names(fresh.pods("web")), seen.dip) == (True, 0)


def test_marks_that_no_watch_has_shown_are_removed(fresh, linked):
    operator, link = linked
    delete_deployment(fresh)
    wait_for(lambda: "deletion-cost" in str(fresh.pods("api")), "deletion costs")
    link.mute_watches()
    fresh.apply(pod("gated", pod_spec={"schedulingGates": [{"name": "respread.io/steering"}]}))
    assert operator.stop() == 0
    assert fresh.leftovers() == []


def test_a_watch_that_is_down_for_a_moment_does_not_end_the_cleanup(fresh, linked):
    operator, link = linked
    delete_deployment(fresh)
    link.cut()
    wait_said(operator, "cannot renew the Lease")
    link.restore()
    assert operator.stop() == 0
    fresh.wait_no_leftovers(5)


def test_cleanup_works_while_the_namespace_is_stuck_terminating(fresh, linked):
    operator, _ = linked
    fresh.apply(warm_policy("api"))
    placeholder_uids(fresh)
    operator.kill()
    held = {"name": "held", "finalizers": ["example.com/hold"]}
    fresh.api.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": held}, SYSTEM_NAMESPACE)
    fresh.sandbox.kubectl("delete", "namespace", SYSTEM_NAMESPACE, "--wait=false")
    wait_for(lambda: not fresh.api.find("leases", "respread", SYSTEM_NAMESPACE), "the Lease to go")
    run(*RESPREAD, "cleanup", env=fresh.sandbox.env)
    fresh.wait_no_leftovers()
