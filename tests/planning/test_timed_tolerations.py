"""A node whose taint the pods tolerate only for a time takes none of them."""

import pytest

from respread.model.policy import Steering
from respread.model.shape import Toleration
from tests.decode.wire_objects import container, shape
from tests.planning.builders import plan_for, zones
from tests.planning.test_steering import order

FOR_EVER = {"key": "maintenance", "operator": "Exists", "effect": "NoExecute"}
TIMED = FOR_EVER | {"tolerationSeconds": 60}


def tolerating(tolerations, *counts, **spec):
    app = container(requests={"cpu": "100m"})
    cluster = zones(*counts, shape=shape(containers=[app], tolerations=tolerations, **spec))
    return cluster.with_taint("c1", "maintenance", "NoExecute")


@pytest.mark.parametrize(
    ("tolerations", "moves"),
    [([FOR_EVER], True), ([TIMED], False), ([TIMED, FOR_EVER], False), ([FOR_EVER, TIMED], True)],
)
def test_the_first_toleration_that_matches_decides(tolerations, moves):
    assert plan_for(tolerating(tolerations, 2, 2, 0)).may_move is moves


@pytest.mark.parametrize(("kind", "steering"), [(FOR_EVER, "None"), (TIMED, "Nominate")])
def test_a_replacement_is_steered_past_such_a_node(kind, steering):
    cluster = tolerating([kind], 2, 2, (0, 0)).with_full("a1", "b1")
    assert order(cluster).steering is Steering(steering)


def test_the_text_that_stored_digests_are_made_from_stays_as_it_is():
    text = "Toleration(key='a', operator='Exists', value='', effect='NoExecute')"
    assert repr(Toleration("a", "Exists", effect="NoExecute", timed=True)) == text


def test_a_key_of_kubernetes_own_domain_is_no_exception():
    key = "node.kubernetes.io/maintenance"
    cluster = tolerating([FOR_EVER, TIMED | {"key": key}], 2, 2, 0)
    assert not plan_for(cluster.with_taint("c1", key, "NoExecute")).may_move


def test_the_advice_is_to_remove_the_time_since_one_more_toleration_would_not_help():
    [advice] = [a for a in plan_for(tolerating([TIMED], 2, 2, 0)).advice if "maintenance" in a]
    assert advice.endswith("there, remove tolerationSeconds from the toleration of maintenance.")
