"""Copies ended moves from the groups' records to the history, in batches.

A move enters `Record.ended` in the very write that ends it, and leaves only once the history has
it. So a crash loses none. It may leave one in both places, and readers drop that copy by its id.
"""

import asyncio
from collections.abc import Callable

from msgspec.structs import replace

from respread.control.context import Context
from respread.control.workqueue import Tasks, WorkQueue
from respread.kube.resources.history import HistoryStore
from respread.model.keys import GroupKey
from respread.model.records import Record
from respread.model.snapshot import Change

# Fewer moves than this stay in their records, where they cost no write of their own.
BATCH = 25
PERIOD = 3600.0
# A batch's records are stored over this many seconds. All at once, they would hold up moves.
REWRITE_TIME = 2.0


class HistoryArchiver:
    def __init__(
        self,
        context: Context,
        tasks: Tasks,
        history: HistoryStore,
        store: Callable[[GroupKey], None],
    ) -> None:
        self._context = context
        self._tasks = tasks
        self._history = history
        self._store = store
        self._queue = WorkQueue("write the history", self._archive, tasks, interval=1.0)
        self._waiting: dict[GroupKey, int] = {}

    def catch_up(self) -> None:
        for record in self._context.snapshot.records.every():
            self.note(Change(None, record))
        self._tasks.spawn(self._run_periodically())

    def note(self, change: Change) -> None:
        if isinstance(record := change.new or change.old, Record):
            key = GroupKey(record.namespace, record.group)
            before = self._waiting.pop(key, 0)
            if change.new and record.ended:
                self._waiting[key] = len(record.ended)
            if self._waiting.get(key, 0) > before and sum(self._waiting.values()) >= BATCH:
                self.request()

    def request(self) -> None:
        """Archives every ended move soon, however few there are."""
        self._queue.add(None)

    async def _run_periodically(self) -> None:
        while True:
            await asyncio.sleep(PERIOD)
            self.request()

    async def _archive(self, _: None) -> None:
        records = self._context.record_cache
        batch = {key: records.record(key).ended for key in self._waiting}
        for key in batch:
            # A move whose end is not stored would be taken up again after a crash.
            await records.flush(key)
        moves = sorted((move for ended in batch.values() for move in ended), key=lambda m: m.ended)
        await self._history.add(moves, self._context.clock())
        archived = {move.id for move in moves}

        def without_archived(record: Record) -> Record:
            return replace(record, ended=tuple(m for m in record.ended if m.id not in archived))

        for key in batch:
            records.edit(key, without_archived)
        for key in batch:
            self._store(key)
            await asyncio.sleep(REWRITE_TIME / len(batch))
