"""The webhook's registration and certificate, and what happens to pods when it does not answer."""

import asyncio
import base64
import contextlib
import socket
import ssl
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

import pytest

from respread.control.state.cluster_state import ClusterState
from respread.control.webhook import registration
from respread.control.workqueue import Tasks
from respread.kube.resources.certificate import LIFETIME, SECRET, issue
from respread.kube.resources.webhook import PROBE_POD
from respread.sandbox.audit import SYSTEM_NAMESPACE
from respread.sandbox.ports import LOOPBACK
from tests.e2e.faults import pod_writes, refusal
from tests.e2e.kit import ZONE, deployment, pod, policy, wait_for
from tests.e2e.kit.moves import PREFERS_A, end_back_offs
from tests.e2e.kit.outcomes import settle, steering_of_moves
from tests.e2e.kit.proxy import Proxy
from tests.e2e.test_cleanup_faults import connected
from tests.planning.builders import NAMESPACE, zones

CONFIGURATIONS = "mutatingwebhookconfigurations"
INJECT = {"injectConstraints": "DoNotSchedule"}


def hooks(cluster):
    return cluster.api.get(CONFIGURATIONS, "respread").get("webhooks", [])


def expressions(cluster):
    return [e for hook in hooks(cluster) for e in hook["namespaceSelector"]["matchExpressions"]]


def wait_registered(cluster, *views):
    def listed():
        return {v for e in expressions(cluster) if e["operator"] == "In" for v in e["values"]}

    wanted = {view.namespace for view in views}
    wait_for(lambda: listed() == wanted, f"the webhook to cover {wanted}", describe=listed)


def create(cluster, manifest, **query):
    path = cluster.api.path("pods", namespace=cluster.namespace)
    return cluster.api.request("POST", path, manifest, query=query)


def elsewhere(cluster):
    return cluster.within(cluster.add_namespace())


def test_pods_are_made_and_scheduled_while_the_operator_is_away(cluster, start_operator):
    operator = start_operator()
    cluster.add_zones("ab")
    cluster.apply(policy(selector={}, prevent=INJECT))
    cluster.wait_webhook(30)
    views = [cluster, elsewhere(cluster), cluster.within("kube-system")]
    for name, go_away in [("frozen", operator.freeze), ("killed", operator.kill)]:
        go_away()
        for view in views:
            view.apply(deployment(name))
        for view in views:
            view.wait_available(name)
        assert "topologySpreadConstraints" not in cluster.pods(name)[0]["spec"]
        operator.thaw()
        if operator.running:
            cluster.wait_webhook(30)
    (hook,) = hooks(cluster)
    assert (hook["failurePolicy"], hook["timeoutSeconds"]) == ("Ignore", 2)


def test_it_is_registered_only_where_a_policy_needs_it(cluster, operator):
    observing, unsteered, injecting = (elsewhere(cluster) for _ in range(3))
    observing.apply(policy(mode="Observe", prevent=INJECT))
    unsteered.apply(policy(rebalance={"steering": "None"}))
    injecting.apply(policy(rebalance={"steering": "None"}, prevent=INJECT))
    cluster.apply(policy())
    wait_registered(cluster, cluster, injecting)
    cluster.wait_webhook(30)
    assert refusal(create, unsteered, pod(PROBE_POD), dryRun="All") is None
    cluster.apply(policy(mode="Observe"))
    wait_registered(cluster, injecting)
    injecting.delete("spreadpolicies", "web")
    wait_for(lambda: not hooks(cluster), "an empty configuration")


def test_an_operator_with_no_webhook_removes_an_earlier_registration(cluster, start_operator):
    earlier = start_operator()
    cluster.apply(policy())
    wait_registered(cluster, cluster)
    earlier.kill()
    start_operator(webhook=False)
    wait_for(lambda: not hooks(cluster), "an empty configuration")


def test_a_rollout_can_turn_the_webhook_on(cluster, start_operator):
    old = start_operator(identity="old", webhook=False)
    old.wait_leading()
    cluster.api.delete("secrets", SECRET, SYSTEM_NAMESPACE)  # an earlier test's
    cluster.apply(policy())
    new = start_operator(identity="new", wait=False)
    # A Deployment stops no old replica until a new one is ready.
    wait_for(lambda: new.ready, "the new replica", 30, describe=lambda: new.http("/readyz"))
    old.stop()
    cluster.wait_webhook(30)


def test_a_dry_run_is_passed_unchanged(cluster, operator):
    cluster.add_zones("ab")
    cluster.place(deployment(), {"a1": 1})
    cluster.apply(policy(prevent=INJECT))
    cluster.wait_reason("web", "WithinMaxSkew")
    cluster.wait_webhook(30)
    sibling = cluster.pods()[0]["metadata"]
    manifest = pod("web")
    manifest["metadata"] |= {key: sibling[key] for key in ("labels", "ownerReferences")}
    assert "topologySpreadConstraints" not in create(cluster, manifest, dryRun="All")["spec"]
    assert "topologySpreadConstraints" in create(cluster, manifest)["spec"]


def test_an_unreachable_webhook_is_found_before_any_pod_moves(cluster, start_operator):
    port = cluster.sandbox.free_port()
    route = Proxy(cluster.sandbox, port)
    cluster.cleanup.callback(route.close)
    route.cut()
    flags = ["--webhook-url", route.url, "--webhook-listen", f"{LOOPBACK}:{port}"]
    operator = start_operator(*flags, webhook=False, full=True)
    cluster.add_zones("ab")
    insistent = elsewhere(cluster)
    for view, steering in [(cluster, "Auto"), (insistent, "Nominate")]:
        view.place(deployment(soft=ZONE, affinity=PREFERS_A), {"a1": 2})
        view.apply(policy(rebalance={"steering": steering}))
    settle(cluster, [1, 1])
    assert steering_of_moves(operator) == ["Surge, steering Cordon"]

    def message():
        return insistent.status()["conditions"][-1]["message"]

    wait_for(lambda: route.url in message(), "the address to be named", describe=message)
    assert {write.namespace for write in pod_writes(operator)} == {cluster.namespace}

    assert "open that route" in message()
    route.restore()
    end_back_offs(cluster, operator)
    insistent.wait_spread("web", [1, 1])


def stored(certificate):
    encoded = (base64.b64encode(part).decode() for part in certificate)
    return dict(zip(("tls.crt", "tls.key", "ca.crt"), encoded, strict=True))


def spoiled(fault):
    now = datetime.now(UTC)
    good = issue(LOOPBACK, now)
    return {
        "near its end": issue(LOOPBACK, now - LIFETIME + timedelta(days=2)),
        "not valid yet": issue(LOOPBACK, now + timedelta(days=2)),
        "for another host": issue("other.example", now),
        "corrupt": good._replace(cert=good.cert[:100] + good.cert[110:]),
        "with another key": good._replace(key=issue(LOOPBACK, now).key),
    }[fault]


def served(cluster, operator):
    """The certificate that the webhook presents, checked as the API server would check it."""
    (hook,) = hooks(cluster)
    bundle = base64.b64decode(hook["clientConfig"]["caBundle"]).decode()
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.load_verify_locations(cadata=bundle)
    with (
        socket.create_connection((LOOPBACK, urlsplit(operator.webhook_url).port)) as plain,
        tls.wrap_socket(plain, server_hostname=LOOPBACK) as link,
    ):
        return link.getpeercert()


@pytest.mark.parametrize(
    "fault", ["near its end", "not valid yet", "for another host", "corrupt", "with another key"]
)
def test_a_bad_certificate_is_renewed_with_no_restart(cluster, operator, fault):
    cluster.apply(policy())
    wait_registered(cluster, cluster)
    before = served(cluster, operator)
    cluster.api.patch("secrets", SECRET, {"data": stored(spoiled(fault))}, SYSTEM_NAMESPACE)
    other = elsewhere(cluster)
    other.apply(policy())  # brings forward the review that comes each minute
    wait_registered(cluster, cluster, other)
    other.wait_webhook(30)
    after = served(cluster, operator)
    assert after["serialNumber"] != before["serialNumber"]
    assert ssl.cert_time_to_seconds(after["notAfter"]) >= ssl.cert_time_to_seconds(
        before["notAfter"]
    )


def test_a_follower_is_still_trusted_after_the_secret_is_lost(cluster, start_operator):
    start_operator(identity="first").wait_leading()
    follower = start_operator(identity="second")
    cluster.api.delete("secrets", SECRET, SYSTEM_NAMESPACE)
    cluster.apply(policy())
    wait_registered(cluster, cluster)
    assert cluster.api.find("secrets", SECRET, SYSTEM_NAMESPACE)
    assert served(cluster, follower)


def test_a_follower_is_still_trusted_by_a_leader_that_never_saw_the_lost_secret(
    cluster, start_operator
):
    leader = start_operator(identity="first")
    cluster.apply(policy())
    wait_registered(cluster, cluster)
    follower = start_operator(identity="second")
    leader.kill()
    follower.freeze()  # so that it does not lead, however slow the restart is
    cluster.api.delete("secrets", SECRET, SYSTEM_NAMESPACE)
    other = elsewhere(cluster)
    other.apply(policy())
    leader.start()
    wait_registered(cluster, cluster, other)
    follower.thaw()
    assert served(cluster, follower) != served(cluster, leader)


def test_the_lost_certificate_is_trusted_only_for_a_while(cluster, start_operator, monkeypatch):
    def bundle():
        return base64.b64decode(hooks(cluster)[0]["clientConfig"]["caBundle"])

    async def lead():
        async with connected(cluster) as api, contextlib.AsyncExitStack() as stack:
            state, tasks = ClusterState(api), Tasks()
            stack.push_async_callback(tasks.cancel)
            state.put(zones(1, 1).snapshot.policies.find(NAMESPACE, "web"))
            leader = registration.WebhookRegistration(
                api, state, SYSTEM_NAMESPACE, url, lambda: True
            )
            tasks.spawn(leader.run())
            await asyncio.to_thread(wait_for, lambda: lost not in bundle(), "the trust to end")
            assert bundle() == leader.certificate.cert

    earlier = start_operator()
    cluster.apply(policy())
    wait_registered(cluster, cluster)
    earlier.kill()
    url, lost = earlier.webhook_url, bundle()
    cluster.api.delete("secrets", SECRET, SYSTEM_NAMESPACE)
    monkeypatch.setattr(registration, "RESYNC_PERIOD", 0.5)
    asyncio.run(lead())


def test_a_first_leader_gets_ready_with_no_configuration(cluster, start_operator):
    operator = start_operator(wait=False)
    operator.kill()
    cluster.api.delete(CONFIGURATIONS, "respread")
    cluster.api.delete("secrets", SECRET, SYSTEM_NAMESPACE)
    assert operator.start().ready


def test_a_providers_expression_is_not_fought_over(cluster, operator):
    cluster.apply(policy())
    wait_registered(cluster, cluster)
    theirs = {"key": "kubernetes.azure.com/managedby", "operator": "NotIn", "values": ["aks"]}
    path = "/webhooks/0/namespaceSelector/matchExpressions/-"
    cluster.patch(
        CONFIGURATIONS, "respread", [{"op": "add", "path": path, "value": theirs}], how="json"
    )
    operator.mark()
    other = elsewhere(cluster)
    other.apply(policy())
    wait_registered(cluster, cluster, other)
    assert theirs in expressions(cluster)

    # A failed probe leads to a review, which must find nothing to write.
    hidden = {"metadata": {"labels": {theirs["key"]: "aks"}}}
    cluster.api.patch("namespaces", other.namespace, hidden)
    cluster.add_zones("ab")
    other.place(deployment(affinity=PREFERS_A), {"a1": 2})
    wait_for(lambda: "did not reach the webhook" in operator.log_text(), "the probe to fail")
    assert theirs in expressions(cluster)
    assert [w.name for w in operator.writes() if w.resource == CONFIGURATIONS] == ["respread"]
