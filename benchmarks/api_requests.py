"""The operator's requests for the same work, among few nodes and among many."""

from dataclasses import replace

from benchmarks.contenders import respread
from benchmarks.estate import Estate
from benchmarks.scenarios import ZONE_BACK
from benchmarks.scene import staged
from respread.sandbox import Sandbox
from respread.sandbox.waiting import wait_for

_BY_THE_CLOCK = ("leases", "spreadpolicies/status")


def count_requests(sandbox: Sandbox, nodes: int) -> int:
    """From its start until it has repaired 6/6/0, with `nodes` nodes that the pods may use.

    Leaves out what goes by the clock: the Lease, renewed watches and status writes.
    """
    layout = {n["metadata"]["name"]: 0 for n in Estate(nodes, 0, 0).node_objects()}
    for zone in "ab":
        layout |= dict.fromkeys([name for name in layout if name[0] == zone][:2], 3)
    case = replace(ZONE_BACK, layout=layout)
    with staged(sandbox, [case]) as (scene,), respread(sandbox) as operator:
        scene.apply_policy()
        wait_for(
            lambda: scene.state() == case.ends[-1] and scene.reason() == case.reason,
            "the repair",
            180,
            describe=scene.state,
        )
        made = [r for r in operator.requests() if r.resource not in _BY_THE_CLOCK]
    watches = {request.resource for request in made if request.verb == "watch"}
    return len(watches) + sum(request.verb != "watch" for request in made)
