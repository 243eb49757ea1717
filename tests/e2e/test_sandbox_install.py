"""The install that the operator's tests stand on."""


def may_bind(cluster):
    user = "system:serviceaccount:respread-system:respread"
    question = ["auth", "can-i", "create", "pods", "--subresource=binding", "--as", user]
    return cluster.kubectl(*question, check=False).stdout.strip()


def test_going_back_to_base_takes_the_extra_rights_away(cluster, operators):
    cluster.add_zones("ab")
    operators.install(full=True)
    assert may_bind(cluster) == "yes"
    operators.install()
    assert may_bind(cluster) == "no"
    assert cluster.api.list("pods") == []


def test_a_right_that_a_test_took_away_comes_back(cluster, operators, installed):
    cluster.api.delete("clusterrolebindings", "respread")
    operators.install()
    assert cluster.api.find("clusterrolebindings", "respread")
