"""What a soak leaves to be judged: every state, the operator's writes, and the faults."""

import bisect
import itertools
from typing import NamedTuple

from tests.e2e.soak.state import State

# Status, and the removal of a mark, may lag by this many seconds in which the operator can work.
LAG = 20.0
# How long an HPA or a ReplicaSet may take to act on what it has seen.
CONTROLLER_LAG = 8.0
# A fault can strike between the operator's last look and its write. So a write is sound if it was
# sound in some state within this many seconds before it.
RACE = 3.0
# A process that has just taken the Lease must plan and check every group before it can act.
WARM_UP = 4.0
RESTARTS = ("operator_killed", "operator_terminated", "uninstalled")


class Injection(NamedTuple):
    """One fault, from its start until it was healed."""

    kind: str
    start: float
    end: float
    app: str = ""  # Empty for a fault of a node or of the operator.
    took_effect: bool = True
    hit_a_move: bool = False
    disables: bool = False  # The operator could not act meanwhile, on the app or on any.
    delays: bool = False  # What it had decided before may have landed as late as the end.


class Evidence:
    """`writes` are from the audit log. `removed` has the UIDs of pods that a fault removed."""

    def __init__(self, changes, writes=(), injections=(), removed=()):
        self.changes = list(changes)
        self.writes = [write for write in writes if not write.dry_run]
        self.injections = list(injections)
        self.removed = set(removed)
        states = itertools.accumulate(self.changes, lambda s, c: s.after(*c), initial=State())
        self._states = list(states)

    def __reduce__(self):
        return Evidence, (self.changes, self.writes, self.injections, self.removed)

    def steps(self, app):
        """(before, change, after) for each change to the app or to a node, while the app exists."""
        for before, change, after in zip(
            self._states, self.changes, self._states[1:], strict=False
        ):
            owner = change.key
            if change.kind == "pods":
                owner = (change.value or before.pods[change.key]).app
            if app in before.workloads and (owner == app or change.kind == "nodes"):
                yield before, change, after

    @property
    def last(self):
        return self._states[-1]

    def horizon(self, time):
        """The earliest moment at which something that happened at `time` may have been decided."""
        start = time - RACE
        for fault in sorted(self.injections, key=lambda each: -each.start):
            if fault.delays and fault.start < time and fault.end > start:
                start = min(start, fault.start - RACE)
        return start

    def lately(self, app, state, since=0, sent=None):
        """The app's states from the horizon, or from `since` if that is later, up to `state`.

        The horizon is that of `sent`, if the write that led to the state is known to be older.
        """
        start = max(self.horizon(sent or state.time), since)
        first = bisect.bisect_left(self._states, start, key=lambda each: each.time)
        found = []
        for each in itertools.islice(self._states, max(first - 1, 0), None):
            if app in each.workloads:
                found.append(each)
            if each is state:
                break
        return found

    def working_time(self, app, start, end):
        """The seconds from `start` to `end` in which no fault kept the operator from the app."""
        seconds, reached = 0, start
        for fault in sorted(self.injections, key=lambda each: each.start):
            if fault.disables and fault.app in ("", app) and fault.start < end:
                seconds += max(fault.start - reached, 0)
                reached = max(reached, fault.end + WARM_UP * (fault.kind in RESTARTS))
        return seconds + max(end - reached, 0)

    def faults(self, kind, app, start, end):
        """Those of this kind and app that overlap the time."""
        return [
            fault
            for fault in self.injections
            if (fault.kind, fault.app) == (kind, app) and fault.start <= end and fault.end >= start
        ]

    def wrote(self, verb, resource, name, time):
        """When the operator sent the last such write that may have landed at `time`, or None."""
        sent = (
            write.time.timestamp()
            for write in self.writes
            if (write.verb, write.resource, write.name) == (verb, resource, name)
            and not self._was_refused(write)
            and self.horizon(time) <= write.time.timestamp() <= time
        )
        return max(sent, default=None)

    def _was_refused(self, write):
        """A 504 may have landed, unless it was the fault's answer."""
        sent = write.time.timestamp()
        if write.code == 504:
            return bool(self.faults("writes_refused", "", sent, sent))
        return write.code in (403, 404, 409, 422, 429, 503)

    def lasting(self, app, find, bound):
        """Each thing that `find(state)` goes on listing for over `bound` s of working time."""
        since = {}
        states = [after for _, _, after in self.steps(app)]
        for state in [*states, self.last]:
            for thing, start in list(since.items()):
                if start is not None and self.working_time(app, start, state.time) > bound:
                    since[thing] = None
                    yield start, f"{thing}, for over {bound:g} s"
            since = {thing: since.get(thing, state.time) for thing in find(state)}
