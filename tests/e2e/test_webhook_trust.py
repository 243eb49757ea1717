"""Which certificates API servers trust, while one replaces another and afterwards."""

import base64
from datetime import UTC, datetime, timedelta

from respread.kube.resources.certificate import SECRET, issue
from respread.sandbox.audit import SYSTEM_NAMESPACE
from respread.sandbox.ports import LOOPBACK
from tests.e2e.kit import policy
from tests.e2e.test_webhook import (
    hooks,
    stored,
    wait_reached,
)


def test_a_replaced_certificate_is_not_trusted_until_the_next_renewal(cluster, start_operator):
    operator = start_operator()
    operator.kill()
    earlier = datetime.now(UTC) - timedelta(minutes=11)
    current = issue(LOOPBACK, earlier, previous=issue(LOOPBACK, earlier))
    cluster.api.patch("secrets", SECRET, {"data": stored(current)}, SYSTEM_NAMESPACE)
    cluster.apply(policy())
    operator.start()
    wait_reached(cluster)
    (hook,) = hooks(cluster)
    assert base64.b64decode(hook["clientConfig"]["caBundle"]) == current.cert
