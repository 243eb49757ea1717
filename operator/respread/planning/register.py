"""The groups' current plans, and which of them are due to be made again."""

import heapq
from collections.abc import Collection, Iterable

from respread.model.group import Group
from respread.model.objects import Node
from respread.model.policy import Policy
from respread.model.settings import Settings
from respread.planning.agenda import Agenda, Key
from respread.planning.assembly import Draft, Moment, assemble, gaining_since
from respread.planning.coverage import Coverage
from respread.planning.entries import Drafter, Entry, with_earlier_wakes
from respread.planning.groups import group_around, workloads_in
from respread.planning.interests import (
    WIDE,
    Interests,
    Topic,
    brakes_of,
    is_active,
    node_mask,
    repelled_by,
    selectors_of,
    topics_of,
)
from respread.planning.ledger import Reservation
from respread.planning.promises import Rank, Tier
from respread.planning.roster import Roster
from respread.planning.summary import failed_group
from respread.planning.view import View

PolicyKey = tuple[str, str]
# Each group under `colocate` depends on all the others, so their number must have a bound.
MAX_COLOCATED = 64
_RETRY_AFTER_FAILURE = 60.0


class Register:
    def __init__(
        self, roster: Roster, coverage: Coverage, settings: Settings, stable: bool
    ) -> None:
        self._roster, self._snapshot, self._stable = roster, roster.snapshot, stable
        self.drafter = Drafter(roster, coverage, settings)
        self.interests = Interests()
        self.agenda = Agenda()
        self.changed: set[PolicyKey] = set()
        self.unplanned: dict[PolicyKey, set[str]] = {}  # workloads, since the policy changed
        self.full = settings.max_in_flight < 1
        self.cordoning = False
        self._entries: dict[PolicyKey, dict[str, Entry]] = {}  # by each of the group's workloads
        self._wakes: list[tuple[float, Key]] = []

    def entry(self, key: Key) -> Entry | None:
        return self._entries.get((key.namespace, key.policy), {}).get(key.workload)

    def entries(self, namespace: str, policy: str) -> list[Entry]:
        held = self._entries.get((namespace, policy), {})
        return [entry for workload, entry in held.items() if workload == entry.key.workload]

    def colocated(self, key: Key) -> list[Entry]:
        """The policy's other groups, if this one is among the first by name."""
        others = [e for e in self.entries(key.namespace, key.policy) if e.key != key]
        firsts = heapq.nsmallest(MAX_COLOCATED, others, key=lambda entry: entry.key)
        if len(firsts) == MAX_COLOCATED and firsts.pop().key < key:
            return []
        return [entry for entry in firsts if not entry.plan.shadowed_by]

    def wake(self, keys: Iterable[Key], *, urgent: bool = False) -> None:
        for key in keys:
            entry = self.entry(key)
            rank = entry.rank if entry else Rank(Tier.MOVING, *key)
            self.agenda.add(key, rank, urgent=urgent or bool(entry and entry.plan.in_flight))

    def wake_all(self) -> None:
        self.wake(entry.key for policy in self._entries for entry in self.entries(*policy))

    def next_wake(self) -> float | None:
        while self._wakes:
            moment, key = self._wakes[0]
            if (entry := self.entry(key)) and entry.plan.wake_at == moment:
                return moment
            heapq.heappop(self._wakes)
        return None

    def wake_by_time(self, now: float) -> None:
        while (moment := self.next_wake()) is not None and moment <= now:
            self.wake([heapq.heappop(self._wakes)[1]])

    def misjudged(self) -> Key | None:
        """A plan made under another state of the fleet's brakes.

        These are taken one at a time: the next move to start often puts the old state back.
        """
        for topic in (("full", not self.full), ("cordoning", not self.cordoning)):
            for key in self.interests.in_topic(topic):
                return key
        return None

    def promise(self, rank: Rank, reservations: Iterable[Reservation]) -> None:
        promises = self.drafter.promises
        before = promises.ledger.of(rank)
        touched = promises.set(rank, reservations)
        if not touched:
            return
        topics: set[Topic] = {held.node for held in touched}
        keys: set[Key] = set()
        for pod in {held.pod.owner: held.pod for held in touched}.values():
            topics.update(repelled_by(pod))
            keys.update(self.interests.selecting(pod))
        keys.update(*map(self.interests.in_topic, topics))
        self.wake(key for key in keys if self._comes_after(key, rank))
        self.room_freed({held.node for held in before}, rank)

    def room_freed(self, nodes: Collection[str], by: Rank | None = None) -> None:
        """Wakes the plans that looked far and wide, if they could use one of these nodes now."""
        wide = self.interests.in_topic(WIDE)
        if not (wide and nodes):
            return
        promises = self.drafter.promises
        bare = View(self._snapshot, self.drafter.topology)
        left = View(self._snapshot, self.drafter.topology, promises.ledger)
        found = [node for name in nodes if (node := self._snapshot.nodes.get(name))]
        masks = [(node, node_mask([node.name])) for node in found]
        any_of_them = node_mask(nodes)

        def could_use(entry: Entry, node: Node) -> bool:
            promised = node.name in promises.ledger.used
            view = left if promised and promises.last_on(node.name) < entry.rank else bare
            return any(view.slots(node, size) for size in entry.sizes)

        for key in wide:
            if key in self.agenda or (by and not self._comes_after(key, by)):
                continue
            entry = self._entries[key.namespace, key.policy][key.workload]
            if entry.node_mask & any_of_them and any(
                entry.node_mask & mask and could_use(entry, node) for node, mask in masks
            ):
                self.wake([key])

    def plan(self, key: Key, now: float) -> Draft | None:
        """Plans the group that the workload is in, or drops the plan if there is no such group."""
        policy = self._snapshot.policies.find(key.namespace, key.policy)
        self.agenda.discard(key)
        group = None
        try:
            if isinstance(policy, Policy):
                group = group_around(self._roster, policy, key.workload)
            if group is not None:
                return self._plan(group, now)
        except Exception as error:
            self._failed(key, group, error, now)
        else:
            self._replace(key, None)
        return None

    def _plan(self, group: Group, now: float) -> Draft:
        workloads = tuple(workloads_in(group))
        key = Key(group.namespace, workloads[0], group.policy.name)
        old = self.entry(key)
        siblings = self.colocated(key) if group.policy.spec.colocate else []
        drafted = self.drafter.draft(group, siblings, now)
        final = drafted.drafts[-1]
        moment = Moment(
            gaining_since=old.gaining_since if old else None,
            stable=self._stable,
            full=self.full,
            cordoning=self.cordoning,
            behind=drafted.behind,
        )
        plan = with_earlier_wakes(assemble(final, moment), drafted, now)
        topics = set(brakes_of(final, full=self.full, cordoning=self.cordoning))
        for each in drafted.drafts:
            topics |= topics_of(each, plan, drafted.asked)
        selectors = selectors_of(final, plan)
        wide = WIDE in topics
        entry = Entry(
            key=key,
            workloads=workloads,
            rank=drafted.rank,
            plan=plan,
            gaining_since=gaining_since(final, moment),
            active=is_active(final, plan),
            layout_after=final.solution.layout_after if group.policy.spec.colocate else None,
            node_mask=node_mask(drafted.asked.nodes) if wide else 0,
            sizes=tuple({pod.shape.requests for pod in group.pods} or {()}) if wide else (),
        )
        self._replace(key, entry)
        self.interests.file(key, topics, selectors)
        # Those of moves in flight are promised ahead of all plans.
        flying = {f"{move.pod_uid}+" for move in plan.in_flight}
        flying.update(flight.new.uid for flight in final.situation.flights if flight.new)
        planned = (held for held in final.solution.reservations if held.pod.uid not in flying)
        self.promise(entry.rank, (*planned, *final.upkeep.reservations))
        return final

    def _failed(self, key: Key, group: Group | None, error: Exception, now: float) -> None:
        workloads = tuple(workloads_in(group)) if group else (key.workload,)
        key = key._replace(workload=workloads[0])
        plan = failed_group(
            group.name if group else key.workload, error, now + _RETRY_AFTER_FAILURE
        )
        self._replace(
            key, Entry(key=key, workloads=workloads, rank=Rank(Tier.HELD, *key), plan=plan)
        )
        self.promise(Rank(Tier.HELD, *key), ())

    def _replace(self, key: Key, new: Entry | None) -> None:
        policy = (key.namespace, key.policy)
        held = self._entries.setdefault(policy, {})
        workloads = new.workloads if new else (key.workload,)
        olds = list({held[each].key: held[each] for each in workloads if each in held}.values())
        for old in olds:
            for workload in old.workloads:
                del held[workload]
            self.interests.file(old.key, (), ())
        for workload in workloads:
            self.agenda.discard(key._replace(workload=workload))
            if new:
                held[workload] = new
        if not held:
            del self._entries[policy]
        for old in olds:
            self.wake(key._replace(workload=w) for w in old.workloads if w not in workloads)
            if new is None or new.rank != old.rank:
                self.promise(old.rank, ())
        if policy in self.unplanned:
            self.unplanned[policy].difference_update(workloads)
            if not self.unplanned[policy]:
                del self.unplanned[policy]
                self.changed.add(policy)
        if [old.plan for old in olds] != ([new.plan] if new else []):
            self.changed.add(policy)
        if new and new.plan.wake_at is not None:
            self._wake_at(new.plan.wake_at, key)
        if _as_siblings(olds) != _as_siblings([new] if new else []):
            firsts = sorted(entry.key for entry in self.entries(*policy))[: MAX_COLOCATED + 1]
            self.wake(other for other in firsts if other != key)

    def _wake_at(self, moment: float, key: Key) -> None:
        heapq.heappush(self._wakes, (moment, key))
        size = len(self._wakes)
        # A group that is planned often leaves many calls behind that are void or the same.
        if size >= 1024 and not size & (size - 1):
            valid = {c for c in self._wakes if (e := self.entry(c[1])) and e.plan.wake_at == c[0]}
            if len(valid) <= size // 2:
                self._wakes = sorted(valid)

    def _comes_after(self, key: Key, rank: Rank) -> bool:
        entry = self.entry(key)
        return (
            entry is not None
            and entry.active
            and entry.rank > rank
            and (entry.rank.namespace, entry.rank.group) != (rank.namespace, rank.group)
        )


def _as_siblings(entries: Iterable[Entry]) -> list[tuple[object, ...]]:
    """All that the other groups under `colocate` see of these."""
    return [
        (e.rank, e.plan.layout, e.layout_after, bool(e.plan.moves), e.plan.shadowed_by)
        for e in entries
        if e.layout_after is not None
    ]
