"""What happened to a set of pods, taken from a watch so that no instant is missed."""

from dataclasses import dataclass, replace
from typing import Self

from respread.sandbox.api import Api, Object
from respread.sandbox.follower import Follower
from respread.sandbox.objects import is_counted, is_finished, is_ready, is_terminating, node_of


@dataclass(frozen=True)
class Record:
    """Ready means Ready and not terminating. Pods are given by name, in order of events."""

    ready_at_start: int = 0
    ready: int = 0
    lowest_ready: int = 0
    most_not_ready: int = 0  # Among the pods that are neither terminating nor finished.
    most_pods: int = 0  # Likewise.
    created: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()  # From the moment that they start terminating.
    nodes: tuple[str, ...] = ()  # The node of each pod that counts towards a spread now.


class Recorder:
    """Records from `start`, or from entering it, until `stop`."""

    def __init__(self, api: Api, namespace: str, labels: str) -> None:
        self._follower = Follower(api, "pods", self._see, namespace, labels=labels)
        self._live: dict[str, Object] = {}
        self._seen: set[str] = set()
        self._record = Record()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, failure: object, *_: object) -> None:
        self.stop(catch_up=failure is None)

    def start(self) -> Self:
        self._follower.relist()
        now = self._record
        self._record = Record(
            ready_at_start=now.ready,
            ready=now.ready,
            lowest_ready=now.ready,
            most_not_ready=len(self._live) - now.ready,
            most_pods=len(self._live),
            nodes=now.nodes,
        )
        self._follower.follow()
        return self

    def stop(self, *, catch_up: bool = True) -> None:
        if catch_up:
            self._follower.catch_up()
        self._follower.stop()

    def peek(self) -> Record:
        """The record so far, with no request to the API server."""
        return self._record

    def read(self) -> Record:
        """The record, with everything that has happened up to now."""
        self._follower.catch_up()
        return self._record

    @property
    def dip(self) -> int:
        """How far the Ready count fell below its value at the start."""
        record = self.read()
        return record.ready_at_start - record.lowest_ready

    @property
    def moves(self) -> int:
        """How many pods were removed."""
        return len(self.read().removed)

    @property
    def lowest_ready(self) -> int:
        return self.read().lowest_ready

    @property
    def most_not_ready(self) -> int:
        return self.read().most_not_ready

    @property
    def created(self) -> list[str]:
        return list(self.read().created)

    @property
    def removed(self) -> list[str]:
        return list(self.read().removed)

    def _see(self, uid: str, pod: Object | None) -> None:
        record = self._record
        created, removed = record.created, record.removed
        if pod is not None and uid not in self._seen:
            self._seen.add(uid)
            created += (pod["metadata"]["name"],)
        if pod is not None and not is_terminating(pod) and not is_finished(pod):
            self._live[uid] = pod
        elif gone := self._live.pop(uid, None):
            removed += (gone["metadata"]["name"],)
        ready = sum(map(is_ready, self._live.values()))
        self._record = replace(
            record,
            ready=ready,
            lowest_ready=min(record.lowest_ready, ready),
            most_not_ready=max(record.most_not_ready, len(self._live) - ready),
            most_pods=max(record.most_pods, len(self._live)),
            created=created,
            removed=removed,
            nodes=tuple(node_of(each) for each in self._live.values() if is_counted(each)),
        )
