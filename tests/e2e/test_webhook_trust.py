"""Which certificates API servers trust, while one replaces another and afterwards."""

import base64
from datetime import UTC, datetime, timedelta

import pytest

from respread.kube.resources.certificate import SECRET, Certificate, issue
from respread.sandbox.audit import SYSTEM_NAMESPACE
from respread.sandbox.ports import LOOPBACK
from tests.e2e.faults import wait_said
from tests.e2e.kit import policy, wait_for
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


@pytest.mark.expects_forbidden
def test_the_leader_keeps_its_certificate_and_token_until_the_next_are_registered(
    cluster, start_operator
):
    operator = start_operator()
    cluster.apply(policy())
    wait_registered(cluster, cluster)
    before, old = served(cluster, operator), in_secret(cluster)
    allow_registration(cluster, False)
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
