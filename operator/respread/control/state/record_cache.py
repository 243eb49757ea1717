"""Caches the leader's move records. Planning sees an edit at once, and `flush` stores it."""

import asyncio
from collections.abc import Callable
from weakref import WeakValueDictionary

import structlog
from msgspec.structs import replace

from respread.control.state.cluster_state import ClusterState
from respread.kube.resources.records import RecordStore, Unreadable
from respread.model.keys import GroupKey
from respread.model.records import Hold, Move, Record

log = structlog.get_logger()

FOR_EVER = 4102444800.0  # the year 2100


class RecordCache:
    def __init__(self, store: RecordStore, state: ClusterState) -> None:
        self._store = store
        self._state = state
        self._records = state.snapshot.records
        self._stored: dict[GroupKey, Record] = {}
        self._locks = WeakValueDictionary[GroupKey, asyncio.Lock]()  # only those in use
        self.unreadable: set[GroupKey] = set()

    async def load(self) -> None:
        loaded = await self._store.load()
        self.unload()
        for found in loaded:
            record = self._blocking_record(found) if isinstance(found, Unreadable) else found
            self._stored[GroupKey(record.namespace, record.group)] = record
            self._state.put(record)

    def unload(self) -> None:
        for record in list(self._records.every()):
            self._state.remove(record)

    def record(self, key: GroupKey) -> Record:
        return self._records.find(*key) or Record(namespace=key[0], group=key[1])

    def moves_in(self, namespace: str) -> list[Move]:
        return [move for record in self._records.on(namespace).values() for move in record.moves]

    def edit(self, key: GroupKey, change: Callable[[Record], Record]) -> None:
        self._state.put(change(self.record(key)))

    def set_move(self, key: GroupKey, move: Move) -> None:
        moves = {known.id: known for known in self.record(key).moves} | {move.id: move}
        self.edit(key, lambda record: replace(record, moves=tuple(moves.values())))

    def forget(self, key: GroupKey) -> None:
        self._state.remove(self.record(key))

    async def flush(self, key: GroupKey) -> None:
        async with self._locks.setdefault(key, asyncio.Lock()):
            record = self._records.find(*key)
            if key in self.unreadable or (record and record == self._stored.get(key)):
                return
            self._stored.pop(key, None)  # unknown, until the write is answered
            if record is None:
                await self._store.delete(*key)
            else:
                await self._store.save(record)
                self._stored[key] = record

    def _blocking_record(self, found: Unreadable) -> Record:
        """Returns a record that blocks the group: the real one may be a later release's move."""
        log.error("cannot read a move record", configmap=found.name, cause=found.cause)
        self.unreadable.add(GroupKey(found.namespace, found.group))
        cause = (
            f"its move record cannot be read ({found.cause}); run the release that wrote it, "
            f"or delete ConfigMap {found.name} and restart the operator"
        )
        hold = Hold(count=1, until=FOR_EVER, cause=cause)
        return Record(namespace=found.namespace, group=found.group, backoff=hold)
