"""Keeps a move going while its workload is scaled, unless the scale has made it pointless."""

from respread.control.context import Context
from respread.control.moves.observed import ObservedMove
from respread.control.moves.progress import Progress
from respread.kube.client import ApiError
from respread.kube.refusals import lasting
from respread.kube.resources import pods
from respread.model.objects import Pod

HIGHEST_COST = 2**31 - 1
# A cost that cannot be written must not hold its move up for long.
COST_TRIES = 3


class ConcurrentScaling:
    def __init__(self, context: Context, observed: ObservedMove, progress: Progress) -> None:
        self._context = context
        self._observed = observed
        self._progress = progress
        self._replicas = observed.move.replicas
        self._scaled = self._scaled_in = False
        self._cost_tries = 0
        self._judged: set[tuple[str, str | None]] = set()

    def interruption(self) -> str | None:
        """Say why a scale has made the move pointless, if it has."""
        observed, move, replicas = self._observed, self._observed.move, self._observed.replicas
        if replicas is None or self._replicas is None:
            return None
        self._scaled |= replicas != self._replicas
        self._scaled_in |= replicas < self._replicas
        self._replicas = replicas
        if not (self._scaled and observed.begun):
            return None
        live = [pod for pod in observed.owned if pod.live]
        # A StatefulSet goes by ordinal and not by count, which `ObservedMove.interruption` checks.
        by_count = move.owner.kind != "StatefulSet"
        needless = by_count and len(live) >= replicas and not observed.new_pod()
        if self._scaled_in and (observed.replacement is None if move.replacement else needless):
            return f"{move.workload} was scaled in, and kept no replacement"
        if len(live) == replicas and not self._gains(live):
            return f"{move.workload} was scaled, and the move would gain nothing"
        return None

    def _gains(self, live: list[Pod]) -> bool:
        observed, new = self._observed, self._observed.replacement
        if not observed.surging or observed.old_is_leaving or new is None or new.ready:
            return True  # It cannot be undone.
        source = self._context.snapshot.nodes.get(observed.move.source)
        if observed.move.evacuation and source and source.unschedulable:
            return True  # The pod must leave, whatever the skew.
        layout = {(pod.uid, pod.node) for pod in live}
        if layout == self._judged or not all(p.node or p.unschedulable_since for p in live):
            return True
        self._judged = layout
        self._context.fleet.replan(*observed.key, now := self._context.clock())
        return self._context.fleet.still_gains(observed.move, *observed.key, now)

    def needs_cost(self) -> bool:
        """Whether a deletion cost could keep a replacement that is warming up in a scale-in."""
        observed, move = self._observed, self._observed.move
        available_at, now = observed.available_at, self._context.clock()
        if not self._may_get_cost() or (available_at is not None and available_at <= now):
            return False
        # Cost decides only between pods that are both Ready or both not. A scale-out brings some.
        if move.min_ready or observed.replicas != move.replicas:
            return True
        ours = {each.replacement_uid for each in (move, *observed.siblings)}
        unready = [pod for pod in observed.owned if pod.ready_since is None]
        return any(pod.live and pod.node and pod.uid not in ours for pod in unready)

    async def keep_ready_replacement(self) -> None:
        """Raise the cost while the old pod has to stay. A scale-in prefers the newest Ready pod."""
        if self._observed.available_at is not None:
            await self.raise_cost()

    async def raise_cost(self) -> None:
        """Have a scale-in keep the replacement, unless it has a user's cost."""
        observed, pod = self._observed, self._observed.replacement
        if pod is None or not self._may_get_cost():
            return
        self._cost_tries += 1
        cost = _cost_to_outlast([other for other in observed.owned if other.uid != pod.uid])
        try:
            await pods.set_cost(self._context.api, pod, cost)
        except ApiError as error:
            self._warn(f"set the deletion cost of {pod.name}", error)
        self._cost_tries = COST_TRIES

    def _may_get_cost(self) -> bool:
        pod, owner = self._observed.replacement, self._observed.move.owner
        if pod is None or owner.kind != "ReplicaSet" or self._cost_tries >= COST_TRIES:
            return False
        return pod.foreign_cost is None

    async def restore_cost(self) -> None:
        """Take our cost off the replacement, and put back one that its user had set."""
        api, move = self._context.api, self._observed.move
        # Even if it is terminating: on a lost node, that can last.
        known = self._observed.pod(move.replacement, move.replacement_uid)
        if known is None or not (self._cost_tries or known.cost_marked):
            return
        try:
            await pods.clear_cost(api, known, move.replacement_cost)
        except ApiError as error:
            # The reconciler of deletion costs goes on trying.
            self._warn(f"clear the deletion cost of {known.name}", error)

    def _warn(self, doing: str, error: ApiError) -> None:
        if not lasting(error):
            raise error
        self._progress.announce("WriteRefused", f"cannot {doing}: {error}", warning=True)


def _cost_to_outlast(others: list[Pod]) -> int:
    """Returns a cost above the others', but below that of any Ready pod that a user wants kept."""
    kept = {p.uid: cost for p in others if p.live and p.ready and (cost := p.foreign_cost or 0) > 0}
    # No higher than it must be, since Karpenter weighs these costs too.
    highest = max((pod.deletion_cost or 0 for pod in others if pod.uid not in kept), default=0)
    return min(highest + 1, HIGHEST_COST, *(cost - 1 for cost in kept.values()))
