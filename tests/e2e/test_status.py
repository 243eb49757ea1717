"""When status is written."""

from tests.e2e.kit import ZONE, deployment, policy, wait_for


def balanced_web(cluster):
    cluster.add_zones("ab")
    cluster.place(deployment(), {"a1": 1, "b1": 1})
    cluster.apply(policy(mode="Observe"))
    cluster.wait_reason("web", "WithinMaxSkew")


def test_a_status_that_another_overwrites_is_put_right(cluster, operator):
    balanced_web(cluster)
    wrong = {"status": {"skew": 99}}
    cluster.api.patch("spreadpolicies", "web", wrong, cluster.namespace, subresource="status")
    wait_for(lambda: cluster.status()["skew"] == 0, "the true skew", 20, describe=cluster.status)


def test_the_counts_of_a_balanced_group_lag_and_then_arrive(cluster, operator):
    def pods():
        return cluster.status()["groups"][0]["pods"]

    balanced_web(cluster)
    # The policy may have reached the operator before the pods' last changes.
    wait_for(lambda: pods() == 2, "the first count", describe=cluster.status)
    cluster.scale("web", 3)
    wait_for(lambda: operator.metric("respread_skew", topology_key=ZONE) == 1, "the third pod")
    assert pods() == 2
    wait_for(lambda: pods() == 3, "the new count", describe=cluster.status)
    assert cluster.status()["skew"] == 1
