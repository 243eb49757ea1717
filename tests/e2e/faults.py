"""What the tests of faults share."""

import contextlib
import socket
import ssl

from respread.sandbox.api import ApiError
from respread.sandbox.audit import SYSTEM_NAMESPACE
from respread.sandbox.builders import deployment, policy
from respread.sandbox.ports import LOOPBACK
from respread.sandbox.waiting import wait_for
from tests.e2e.kit.outcomes import settle


def said(operator, words):
    return any(words in str(value) for line in operator.logs() for value in line.values())


def wait_said(operator, words):
    def found():
        operator.process.check()
        return said(operator, words)

    wait_for(found, f"{operator.identity} to log {words!r}", describe=operator.process.tail)


def wait_unready(operator, words="", timeout=60):
    def found():
        operator.process.check()
        status, text = operator.http("/readyz")
        return status == 503 and words in text

    what = f"/readyz to fail with {words!r}"
    wait_for(found, what, timeout, describe=lambda: operator.http("/readyz"))
    assert operator.http("/healthz")[0] == 200


def pod_writes(operator):
    return [w for w in operator.writes() if w.resource.startswith("pods") and not w.dry_run]


def assert_works(cluster, app="proof"):
    """A new workload on a1 is spread over zones a and b, and an Event says so."""
    cluster.place(deployment(app), {"a1": 2})
    cluster.apply(policy(app))
    settle(cluster, {"a": 1, "b": 1}, app=app)
    wait_for(lambda: any(app in e["message"] for e in cluster.events("Moved")), "its Event")


@contextlib.contextmanager
def throttled(cluster, resources=("*",)):
    """API Priority and Fairness answers 429 to the operator's requests for these resources.

    Even a level with no share serves one request at a time, so an unfinished one holds that seat.
    """
    api, sandbox = cluster.api, cluster.sandbox
    head = {"apiVersion": "flowcontrol.apiserver.k8s.io/v1", "metadata": {"name": "tiny"}}
    limited = {"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0}
    level = {"type": "Limited", "limited": limited | {"limitResponse": {"type": "Reject"}}}
    account = {"name": "respread", "namespace": SYSTEM_NAMESPACE}
    anywhere = {"verbs": ["*"], "apiGroups": ["*"], "namespaces": ["*"], "clusterScope": True}
    rule = {
        "subjects": [{"kind": "ServiceAccount", "serviceAccount": account}],
        "resourceRules": [anywhere | {"resources": list(resources)}],
    }
    schema = {"priorityLevelConfiguration": {"name": "tiny"}, "matchingPrecedence": 2}
    token = sandbox.token_for(SYSTEM_NAMESPACE, "respread")
    tls = ssl.create_default_context(cafile=sandbox.ca)
    path = api.path("pods", "nobody", cluster.namespace, "eviction")

    with contextlib.ExitStack() as undo:

        def refused():
            link = socket.create_connection((LOOPBACK, sandbox.port))
            link = undo.enter_context(tls.wrap_socket(link, server_hostname=LOOPBACK))
            link.sendall(
                f"POST {path}?timeout=10m HTTP/1.1\r\nHost: {LOOPBACK}\r\nConnection: close\r\n"
                f"Authorization: Bearer {token}\r\nContent-Type: application/json\r\n"
                "Content-Length: 2\r\nExpect: 100-continue\r\n\r\n".encode()
            )
            return b" 429 " in link.recv(100)

        api.apply(head | {"kind": "PriorityLevelConfiguration", "spec": level})
        undo.callback(api.delete, "prioritylevelconfigurations", "tiny")
        api.apply(head | {"kind": "FlowSchema", "spec": schema | {"rules": [rule]}})
        undo.callback(api.delete, "flowschemas", "tiny")
        wait_for(lambda: refused() and refused(), "the level to be full")
        yield


def refusal(call, *arguments, **options):
    """The API server's refusal of a call, or None."""
    try:
        call(*arguments, **options)
    except ApiError as error:
        return error
    return None
