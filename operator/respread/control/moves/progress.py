"""Reports a move's progress: in its record, which status shows, and as Events."""

import structlog
from msgspec.structs import replace

from respread.control.context import Context, Event
from respread.control.moves.observed import ObservedMove
from respread.kube.client import ApiError
from respread.model.keys import GroupKey
from respread.model.records import Move, Step

log = structlog.get_logger()


def log_fields(key: GroupKey, move: Move) -> dict[str, str]:
    """Return the fields that every log line about the move carries."""
    fields = {"namespace": key.namespace, "group": key.group, "move": move.id, "pod": move.pod}
    fields |= {"from": move.source, "to": move.target}
    return fields | {"replacement": move.replacement} if move.replacement else fields


class Progress:
    def __init__(self, context: Context, observed: ObservedMove) -> None:
        self._context = context
        self._observed = observed
        self._unstored = False

    @property
    def log_fields(self) -> dict[str, str]:
        return log_fields(self._observed.key, self._observed.move)

    def advance(self, step: Step, **changes: object) -> None:
        if step is not self._observed.move.step:
            changes |= {"step": step, "stuck": "", "parked": False}
            log.debug("move advanced", step=str(step), **self.log_fields)
        self.record(**changes)

    def stuck(self, cause: str) -> None:
        """Record why the move is stuck. Past its deadline it gives up its slot."""
        move = self._observed.move
        self.record(
            stuck=cause[:500], parked=self._context.clock() > move.deadline + move.min_ready
        )

    def record(self, **changes: object) -> None:
        self._observed.move = replace(self._observed.move, **changes)
        self._context.record_cache.set_move(self._observed.key, self._observed.move)

    async def store(self) -> None:
        """Store the record. For as long as that fails, the move is stuck."""
        if self._unstored:
            self._unstored = False
            self.record(stuck="", parked=False)
        try:
            await self._context.record_cache.flush(self._observed.key)
        except ApiError as error:
            self._unstored = True
            self.stuck(str(error))
            raise

    def announce(self, reason: str, message: str, *, warning: bool = False) -> None:
        (namespace, group), move = self._observed.key, self._observed.move
        text = f"{group}: {message}"
        event = Event(namespace, move.policy, move.policy_uid, reason, text, warning)
        self._context.post(event._replace(workload=move.workload, fields=self.log_fields))
