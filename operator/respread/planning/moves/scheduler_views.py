"""What the scheduler may see at the moment when it places a move's replacement."""

from respread.model.objects import Pod
from respread.model.plan import PlannedMove
from respread.model.policy import Strategy
from respread.planning.scheduler.view import View
from respread.planning.solver.group_state import GroupState
from respread.planning.solver.in_flight import as_scheduled
from respread.planning.workloads.owners import waits_for_its_name
from respread.planning.workloads.replacement import as_released


def stages(state: GroupState, view: View, move: PlannedMove, strategy: Strategy) -> list[View]:
    """The earliest state that the replacement may meet, and the latest if that differs.

    Earlier moves' old pods go at any time, and so does this move's under an eviction.
    """
    pod = state.pod(move.pod)
    early = as_scheduled(view, state.group)
    if move.placeholder:
        early.remove(state.pod(move.placeholder))
    going = _leaving(state)
    if strategy is Strategy.EVICT:
        if waits_for_its_name(pod):
            early.remove(pod)
        else:
            early.terminate(pod)
            going.append(pod)
    else:
        early.add(as_released(pod))
    if not going:
        return [early]
    late = early.copy()
    for old in going:
        late.remove(old)
    return [early, late]


def _leaving(state: GroupState) -> list[Pod]:
    nodes = state.snapshot.nodes
    # On a NotReady node nothing finishes a termination.
    terminating = [
        pod
        for pod in state.group.pods
        if pod.terminating and pod.node in nodes and nodes[pod.node].ready
    ]
    return terminating + [flight.old for flight in state.flights if flight.old]
