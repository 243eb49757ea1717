"""Which certificates API servers trust, while one replaces another and afterwards."""

import asyncio
import base64
import contextlib
from datetime import UTC, datetime, timedelta

import pytest

from respread.control.state.cluster_state import ClusterState
from respread.control.webhook.registration import WebhookRegistration
from respread.control.workqueue import Tasks
from respread.kube.resources.certificate import SECRET, Certificate, issue
from respread.kube.resources.webhook import NAME, UNINSTALL_NAME
from respread.sandbox.audit import SYSTEM_NAMESPACE
from respread.sandbox.ports import LOOPBACK
from tests.e2e.faults import wait_said
from tests.e2e.kit import policy, wait_for
from tests.e2e.test_cleanup_faults import connected
from tests.e2e.test_uninstall import status_of_post
from tests.e2e.test_webhook import (
    CONFIGURATIONS,
    elsewhere,
    hooks,
    served,
    stored,
    wait_registered,
)


def in_secret(cluster):
    data = cluster.api.get("secrets", SECRET, SYSTEM_NAMESPACE)["data"]
    return Certificate(*(base64.b64decode(data[key]) for key in ("tls.crt", "tls.key", "ca.crt")))


def allow_registration(cluster, allowed):
    rules = cluster.api.get("clusterroles", "respread")["rules"]
    (rule,) = [each for each in rules if each["resources"] == [CONFIGURATIONS]]
    rule["verbs"] = ["get", "patch"] if allowed else ["get"]
    cluster.api.patch("clusterroles", "respread", {"rules": rules})
    review = {
        "user": f"system:serviceaccount:{SYSTEM_NAMESPACE}:respread",
        "resourceAttributes": {
            "verb": "patch",
            "group": rule["apiGroups"][0],
            "resource": CONFIGURATIONS,
            "name": "respread",
        },
    }

    def holds():
        path = cluster.api.path("subjectaccessreviews")
        return cluster.api.request("POST", path, {"spec": review})["status"]["allowed"] == allowed

    wait_for(holds, "the operator's rights to change")


@pytest.fixture
def refused_leader(cluster, start_operator):
    """A leader that may register no more, with its served and its stored certificate."""
    operator = start_operator()
    cluster.apply(policy())
    wait_registered(cluster, cluster)
    before, old = served(cluster, operator), in_secret(cluster)
    allow_registration(cluster, False)
    return operator, before, old


@pytest.mark.expects_forbidden
def test_the_leader_keeps_its_certificate_and_token_until_the_next_are_registered(
    cluster, refused_leader
):
    operator, before, old = refused_leader
    cluster.api.delete("secrets", SECRET, SYSTEM_NAMESPACE)
    other = elsewhere(cluster)
    other.apply(policy())  # brings forward the review that comes each minute
    wait_said(operator, "set up the webhook")

    def answers():
        urls = (f"{operator.webhook_url}/uninstall/{c.token}" for c in (old, in_secret(cluster)))
        return [status_of_post(url, dryRun=True) for url in urls]

    assert answers() == [200, 200]
    assert served(cluster, operator) == before

    allow_registration(cluster, True)
    wait_registered(cluster, cluster, other)
    wait_for(lambda: served(cluster, operator) != before, "the new certificate")
    assert answers() == [404, 200]
    other.wait_webhook(30)


def test_a_replaced_certificate_is_not_trusted_until_the_next_renewal(cluster, start_operator):
    operator = start_operator()
    operator.kill()
    earlier = datetime.now(UTC) - timedelta(minutes=11)
    current = issue(LOOPBACK, earlier, previous=issue(LOOPBACK, earlier))
    cluster.api.patch("secrets", SECRET, {"data": stored(current)}, SYSTEM_NAMESPACE)
    cluster.apply(policy())
    operator.start()
    cluster.wait_webhook(30)
    (hook,) = hooks(cluster)
    assert base64.b64decode(hook["clientConfig"]["caBundle"]) == current.cert


@contextlib.asynccontextmanager
async def standby_replica(cluster, url):
    """Runs a standby's registration in this process, so that no test waits a minute for it."""
    async with connected(cluster) as api, contextlib.AsyncExitStack() as stack:
        state, tasks = ClusterState(api), Tasks()
        stack.push_async_callback(tasks.cancel)
        running = WebhookRegistration(api, state, SYSTEM_NAMESPACE, url, lambda: False)
        tasks.spawn(running.run())
        await asyncio.to_thread(wait_for, lambda: running.certificate, "its certificate")
        yield running


def bundle(cluster):
    (hook,) = [hook for hook in hooks(cluster) if hook["name"] == NAME]
    return base64.b64decode(hook["clientConfig"]["caBundle"])


def renew(cluster, minutes_ago):
    renewed = issue(
        LOOPBACK, datetime.now(UTC) - timedelta(minutes=minutes_ago), in_secret(cluster)
    )
    cluster.api.patch("secrets", SECRET, {"data": stored(renewed)}, SYSTEM_NAMESPACE)
    return renewed


@pytest.mark.expects_forbidden
def test_a_refused_registration_keeps_the_leader_on_its_certificate_past_the_overlap(
    cluster, refused_leader
):
    operator, before, old = refused_leader
    renewed = renew(cluster, minutes_ago=11)
    other = elsewhere(cluster)
    other.apply(policy())
    wait_said(operator, "set up the webhook")
    assert served(cluster, operator) == before

    allow_registration(cluster, True)
    wait_for(lambda: served(cluster, operator) != before, "the new certificate")
    assert renewed.cert in bundle(cluster)
    assert old.cert in bundle(cluster)  # A standby serves it until its next read.


def test_a_standby_keeps_its_certificate_until_the_next_is_registered(cluster, start_operator):
    async def stand_by():
        async with standby_replica(cluster, leader.webhook_url) as standby:
            renewed = renew(cluster, minutes_ago=0)
            await standby.problem_in("default")  # reviews the registration, and waits for that
            assert standby.certificate.cert in bundle(cluster)

            # The other entry can be refused for good, and its bundle says nothing about pods.
            (hook,) = hooks(cluster)
            both = base64.b64encode(renewed.bundle).decode()
            current = hook | {"clientConfig": hook["clientConfig"] | {"caBundle": both}}
            stale = hook | {"name": UNINSTALL_NAME}
            cluster.api.patch(CONFIGURATIONS, "respread", {"webhooks": [stale, current]})
            standby.resync()
            await asyncio.to_thread(wait_for, lambda: standby.certificate == renewed, "the change")

    leader = start_operator()
    cluster.apply(policy())
    wait_registered(cluster, cluster)
    leader.kill()
    asyncio.run(stand_by())


@pytest.mark.expects_forbidden
def test_a_restarted_leader_keeps_trusting_the_certificate_that_a_standby_serves(
    cluster, refused_leader, start_operator
):
    leader, before, _ = refused_leader
    standby = start_operator(identity="second")
    renew(cluster, minutes_ago=11)
    leader.kill()
    standby.freeze()  # so that it does not lead, however slow the restart is
    leader.start().wait_leading()
    other = elsewhere(cluster)
    other.apply(policy())
    wait_said(leader, "set up the webhook")

    allow_registration(cluster, True)
    wait_registered(cluster, cluster, other)
    standby.thaw()
    assert served(cluster, standby) == before != served(cluster, leader)


def test_each_new_leader_keeps_what_was_trusted_and_adds_nothing_twice(cluster, start_operator):
    leader = start_operator()
    cluster.apply(policy())
    wait_registered(cluster, cluster)
    renewed, namespaces = renew(cluster, minutes_ago=11), [cluster]
    for _ in range(2):
        leader.kill()
        namespaces.append(elsewhere(cluster))
        namespaces[-1].apply(policy())
        leader.start()
        wait_registered(cluster, *namespaces)
        assert bundle(cluster) == renewed.bundle


def test_restarts_do_not_keep_a_replaced_certificate_trusted(cluster, start_operator):
    leader = start_operator()
    cluster.apply(policy())
    wait_registered(cluster, cluster)
    leader.kill()
    renewed, second, third = renew(cluster, minutes_ago=11), elsewhere(cluster), elsewhere(cluster)
    backdate_registration(cluster, minutes=3)
    second.apply(policy())
    leader.start()
    wait_registered(cluster, cluster, second)
    assert bundle(cluster) == renewed.bundle

    leader.kill()
    backdate_registration(cluster, minutes=3)
    third.apply(policy())
    leader.start()
    wait_registered(cluster, cluster, second, third)
    assert bundle(cluster) == renewed.cert


def backdate_registration(cluster, minutes):
    then = f"{datetime.now(UTC) - timedelta(minutes=minutes):%Y-%m-%dT%H:%M:%SZ}"
    writes = cluster.api.get(CONFIGURATIONS, "respread")["metadata"]["managedFields"]
    # The API server ignores a change of times alone.
    earlier = [write | {"time": then, "manager": f"earlier-{write['manager']}"} for write in writes]
    cluster.api.patch(CONFIGURATIONS, "respread", {"metadata": {"managedFields": earlier}})
