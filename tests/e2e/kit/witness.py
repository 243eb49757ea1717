"""Proof that the operator has had its turn, for checks that it does nothing."""

import itertools

from respread.sandbox.builders import deployment, policy
from respread.sandbox.nodes import node
from respread.sandbox.objects import HOST
from respread.sandbox.waiting import wait_for

WITNESS = "witness"
_KEY = "example.com/witness"

_serial = itertools.count(1)


def wait_witness_moved(cluster):
    """Return once the operator has moved a pod of a workload that is made only now.

    The operator has then seen every earlier change to a node, pod, Deployment or policy, has
    planned every group again, and has done what those plans asked for first. However slow it is,
    a write that has not come by then was not going to.

    The witness has a namespace and two tainted nodes of its own, with no zone or hostname label.
    `operator.writes()` and the helpers in `outcomes` leave it out; metrics count its move.
    It needs running controllers, and an operator that is not paused or at its limit of moves.
    """
    name = f"{WITNESS}-{next(_serial)}"
    view = cluster.within(cluster.add_namespace(name))
    source, target = f"{name}-source", f"{name}-target"
    nodes = [node(each, labels={_KEY: each}, taints=[_KEY], age=86400) for each in (source, target)]
    for each in nodes:
        del each["metadata"]["labels"][HOST]
    cluster.nodes.add(nodes)
    tolerant = {"tolerations": [{"key": _KEY, "operator": "Exists"}]}
    view.place(deployment(WITNESS, hard=_KEY, pod_spec=tolerant), {source: 2})
    # With no steering, it causes no write to the webhook's registration.
    view.apply(policy(WITNESS, rebalance={"strategy": "Evict", "steering": "None"}))
    # Not the reason: a first plan may be from before the pods' watch showed them bound.
    wait_for(
        lambda: view.events("Moved"), "the witness's move", describe=lambda: view.status(WITNESS)
    )
    view.wait_reason(WITNESS, "WithinMaxSkew")
    assert view.spread(WITNESS, _KEY) == {source: 1, target: 1}

    view.delete("spreadpolicies", WITNESS)
    view.delete("deployments", WITNESS)
    for each in (source, target):
        cluster.api.delete("nodes", each)


def is_for_witness(request):
    """Whether an audited request is in a witness's namespace, or for its record."""
    return request.namespace.startswith(f"{WITNESS}-") or f"record-{WITNESS}-" in request.name
