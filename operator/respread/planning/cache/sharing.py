"""Divides scarce node resources between groups, move by move.

Each move reserves its room at the rank that its group has just before it. With room for four pods
in zone b, and `api` and `web` both at 6/0, the ranks are api 1, web 1, api 2, web 2, api 3, web 3:
each gets two.

A group is first planned at the rank of its first move. Where a later move finds its room taken, the
group keeps the room of the moves before it, and is planned again at that move's rank. So every
reservation depends only on those of earlier ranks, and the plans settle in one state, in whatever
order they are made. Where room is plentiful, no group is planned twice.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from respread.planning.cache.exposure import ExposureCounter
from respread.planning.cache.ranked_reservations import Rank, ReservationReads, add_requests
from respread.planning.group_plan import Evaluation
from respread.planning.scheduler.reservations import Reservation
from respread.planning.scheduler.view import View

# After this many, the rest of a group's plan takes what is left at the rank of its last move.
_MAX_EVALUATIONS = 16

_Ranked = tuple[Rank, Reservation]


class Share(NamedTuple):
    """The node resources that a group gets. Not a domain's share, as in `solver/shares.py`."""

    evaluations: list[Evaluation]  # the last is its plan
    reservations: Mapping[Rank, Sequence[Reservation]]
    last_rank: Rank  # reservations from this rank on cannot change it


class RoomSharer:
    """Works out one group's share. The two functions see the reservations before a rank."""

    def __init__(
        self,
        exposure: ExposureCounter | None,
        reads: ReservationReads,
        view_at: Callable[[Rank], View],
        evaluate_at: Callable[[Rank], Evaluation],
        all_reserved: View,
    ) -> None:
        self._exposure, self._reads = exposure, reads
        self._view_at, self._evaluate_at, self._all_reserved = view_at, evaluate_at, all_reserved

    def share(self, first: Evaluation, rank: Rank) -> Share:
        """Continues from `first`, which was made at `rank`."""
        evaluations, last_rank = [first], rank
        # Pending pods are bound before any move is made.
        kept = [(rank, held) for held in first.desired.reservations]
        while True:
            wanted = _not_yet_kept(self._ranked(evaluations[-1], rank), kept)
            last_rank = max([last_rank, *(at for at, _ in wanted[-1:])])
            lost = self._first_lost(wanted, kept, evaluations[-1], rank)
            kept += (each for each in wanted if lost is None or each[0] < lost)
            if lost is None:
                break
            rank = lost if len(evaluations) < _MAX_EVALUATIONS else last_rank
            evaluations.append(self._evaluate_at(rank))
        reservations: dict[Rank, list[Reservation]] = {}
        for at, held in kept:
            reservations.setdefault(at, []).append(held)
        return Share(evaluations, reservations, last_rank)

    def _ranked(self, evaluation: Evaluation, rank: Rank) -> Iterator[_Ranked]:
        """Yields the room that the plan needs, at ranks from `rank` on."""
        yield from ((rank, held) for held in evaluation.desired.reservations)
        moves, (_, planned) = evaluation.solution.moves, _split_room(evaluation)
        if self._exposure is None or len(moves) < 2:
            yield from ((rank, held) for held in planned)
            return
        # A move onto a placeholder reserves nothing.
        pairs = zip(moves, self._exposure.before_each(evaluation.solution), strict=True)
        exposures = [exposure for move, exposure in pairs if not move.placeholder]
        for index, held in enumerate(planned):
            if index < len(exposures):
                exposure = exposures[index]
                if not rank.exposure.can_wait:
                    exposure = exposure._replace(can_wait=False)
                if exposure > rank.exposure:
                    rank = Rank(rank.tier, exposure, *rank[2:])
            yield rank, held

    def _first_lost(
        self, wanted: list[_Ranked], kept: list[_Ranked], evaluation: Evaluation, rank: Rank
    ) -> Rank | None:
        """Returns the first rank after `rank` at which others may have taken the wanted room."""
        if not wanted or wanted[-1][0] == rank:
            return None
        own = defaultdict[str, dict[str, int]](dict)
        for held in (*_split_room(evaluation)[0], *(held for _, held in kept)):
            add_requests(own[held.node], held)
        for at, held in wanted:
            if at != rank and not self._still_fits(held, rank, at, own[held.node]):
                return at
            add_requests(own[held.node], held)
        return None

    def _still_fits(
        self, held: Reservation, planned_at: Rank, at: Rank, own: Mapping[str, int]
    ) -> bool:
        """Whether the room is sure to be there at a later rank. A wrong no costs only a plan."""
        if any(planned_at <= other < at for other in self._reads.related):
            return False
        shape, node = held.pod.shape, self._all_reserved.snapshot.nodes[held.node]
        if not shape.host_ports and self._all_reserved.slots_beside_nominees(
            node, shape.requests, own
        ):
            return True
        # The plan may count on room that its own moves free, which `own` does not show.
        earlier, later = (self._view_at(rank) for rank in (planned_at, at))
        if len(earlier.promised(node.name)) == len(later.promised(node.name)):
            return True
        if shape.host_ports or node.name in self._all_reserved.snapshot.nominees:
            return False
        return later.slots(node, shape.requests, own) > 0


def _split_room(evaluation: Evaluation) -> tuple[list[Reservation], list[Reservation]]:
    """Splits a solution's reservations into those of moves in flight and of planned moves."""
    state, reservations = evaluation.state, evaluation.solution.reservations
    uids = {f"{move.pod_uid}+" for move in state.in_flight}
    uids.update(flight.new.uid for flight in state.flights if flight.new)
    in_flight = [held for held in reservations if held.pod.uid in uids]
    return in_flight, [held for held in reservations if held.pod.uid not in uids]


def _not_yet_kept(wanted: Iterator[_Ranked], kept: list[_Ranked]) -> list[_Ranked]:
    if not kept:
        return list(wanted)
    spare = Counter((held.node, held.pod.shape) for _, held in kept)
    missing = []
    for at, held in wanted:
        spare[held.node, held.pod.shape] -= 1
        if spare[held.node, held.pod.shape] < 0:
            missing.append((at, held))
    return missing
