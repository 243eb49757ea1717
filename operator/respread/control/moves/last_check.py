"""The last check before a move touches its pod. Storing the record and closing nodes take time."""

from respread.control.context import Context
from respread.control.moves.observed import ObservedMove
from respread.control.state.live_check import LiveCheck
from respread.planning.scheduler import fit
from respread.planning.scheduler.topology import being_removed
from respread.planning.scheduler.view import View
from respread.planning.workloads.protections import by_shared_claim
from respread.planning.workloads.replacement import successor


class LastCheck:
    """Made from the snapshot that the move was planned on."""

    def __init__(self, context: Context, observed: ObservedMove) -> None:
        self._context = context
        self._observed = observed
        self._serving = observed.serving()
        self._cache_is_current = True
        # Only a loss counts. The plan may rest on more, such as room that is about to be freed.
        self._had_room = not (observed.surging or observed.begun) and self._has_room()

    async def catch_up(self) -> None:
        """Let the cache show a pod that has just failed or taken the room, before an eviction."""
        context, observed = self._context, self._observed
        if observed.surging or (old := observed.old) is None:
            return
        live_check = LiveCheck(context.api, context.state)
        live_check.siblings(old, observed.move.owner)
        live_check.pods_on(observed.move.target)
        self._cache_is_current = await live_check.holds()

    def interruption(self) -> str | None:
        """Say what has changed since the plan, if that should keep the move from beginning."""
        context, observed, move = self._context, self._observed, self._observed.move
        source = context.snapshot.nodes.get(move.source)
        if source and being_removed(source):
            return f"node {move.source} is being drained"
        if move.evacuation and not (source and source.unschedulable):
            return f"node {move.source} is no longer cordoned"
        current = self._cache_is_current and context.state.synced
        if observed.old_is_leaving or not (current and self._serving <= observed.serving()):
            return "the cluster changed before it began"
        if observed.old and (shared := by_shared_claim(context.snapshot, observed.old)):
            return f"{move.pod} {shared.why}"
        if self._had_room and not self._has_room():
            return f"node {move.target} can no longer take the replacement"
        return None

    def _has_room(self) -> bool:
        snapshot, observed, move = self._context.snapshot, self._observed, self._observed.move
        assert observed.old is not None
        view = View(snapshot, schedulers=self._context.settings.scheduler_names)
        view.remove(observed.old)
        if placeholder := snapshot.pods.find(observed.namespace, move.placeholder or ""):
            view.remove(placeholder)
        return fit.fits(view, successor(snapshot, observed.old), move.target)
