"""Resolves every move and removes every mark before an uninstall: `respread cleanup`."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import TypeVar

from respread.control.context import Context
from respread.control.moves.executor import MoveExecutor
from respread.control.observability.metrics import Metrics
from respread.control.reconcilers.gc import GarbageCollector, Marked
from respread.control.state.cluster_state import ClusterState
from respread.control.state.live_check import LAG
from respread.control.state.record_cache import RecordCache
from respread.control.workqueue import RetryLaterError, Tasks, retry_pause
from respread.kube.client import Api, ApiError
from respread.kube.decode import KINDS
from respread.kube.leader_election import LeaderElector
from respread.kube.reflector import LONGEST_PAUSE
from respread.kube.resources import placeholders, pods, webhook
from respread.kube.resources.records import RecordStore
from respread.model.keys import GroupKey
from respread.model.settings import Settings
from respread.planning.fleet import Fleet

MOVES_TIMEOUT = 60.0
MIN_READY_WAIT = 45.0
# A watch that has failed is tried again within this time.
WATCH_RETRY = LONGEST_PAUSE + 2.0
RETRIES = 3
# Every pod may have a deletion cost, and the webhook can delay an uninstall for only 30 s.
COST_WRITERS = 16

T = TypeVar("T")
Say = Callable[[str], None]


class CleanupError(Exception):
    pass


async def cleanup(
    api: Api,
    namespace: str,
    identity: str,
    say: Say,
    *,
    take_over: bool = False,
    watched: ClusterState | None = None,
) -> None:
    """Hold the Lease, and remove all that the operator has put on pods and nodes.

    With `take_over`, a running leader is deposed. The Lease is then left to run out, which keeps
    the replicas idle while the install is deleted. `watched` is a replica's own state, which saves
    a second copy of the cluster.
    """
    lease, tasks = LeaderElector(api, namespace, identity), Tasks()
    state = watched or ClusterState(api)
    async with contextlib.AsyncExitStack() as undo:  # It unwinds last to first.
        if not take_over:
            undo.push_async_callback(_release, lease)
        undo.callback(setattr, api, "may_write", api.may_write)
        undo.push_async_callback(tasks.cancel)
        if watched is None:
            await retrying(lambda: _check_namespace(api, namespace))
            tasks.spawn(state.run())
        with _unless_namespace_is_deleted():
            await retrying(
                lease.take_over if take_over else lambda: _acquire_lease(lease, namespace, say)
            )
            api.may_write = lambda: lease.held
            tasks.spawn(lease.keep())
        await _wait_synced(state)
        record_cache = RecordCache(RecordStore(api, namespace), state)
        undo.callback(record_cache.unload)
        await retrying(record_cache.load)
        fleet = Fleet(state.snapshot, Settings())
        state.listeners.append(fleet.note)
        undo.callback(state.listeners.remove, fleet.note)
        context = Context(
            api, state, record_cache, fleet, Settings(), Metrics(), lambda event: say(event.message)
        )
        context.stopping = "respread is being removed"
        await remove_all(context, say)


async def retrying(step: Callable[[], Awaitable[T]]) -> T:
    """Runs a step that is safe to repeat, and again after an error that may pass."""
    for failures in range(1, RETRIES + 1):
        try:
            return await step()
        except ApiError as error:
            if not error.retryable:
                raise
            await asyncio.sleep(retry_pause("carry on the cleanup", error, failures))
    return await step()


async def _check_namespace(api: Api, namespace: str) -> None:
    """In the wrong namespace there is no Lease and no record, so every move would look stray."""
    query = {
        "fieldSelector": "metadata.name=respread",
        "labelSelector": "app.kubernetes.io/name=respread",
    }
    found = await api.send("GET", KINDS["Deployment"].path(), query=query)
    installs = [item["metadata"]["namespace"] for item in found["items"]]
    if installs and namespace not in installs:
        raise CleanupError(
            f"respread is installed in {installs[0]}, not in {namespace}: "
            f"pass --operator-namespace {installs[0]}"
        )


@contextlib.contextmanager
def _unless_namespace_is_deleted() -> Iterator[None]:
    """No Lease can be made in such a namespace, so no replica can lead either."""
    try:
        yield
    except ApiError as error:
        if error.status != 404 and "NamespaceTerminating" not in error.causes:
            raise


async def _wait_synced(state: ClusterState) -> None:
    """Gives up on a watch that fails again. One keeps its last error while it lists anew."""
    while True:
        failed = {watch: watch.error for watch in state.watches if watch.error}
        if await state.wait_for(lambda: state.synced, WATCH_RETRY):
            return
        for watch, earlier in failed.items():
            if watch.error and watch.error is not earlier:
                raise watch.error


async def _list_again(state: ClusterState) -> None:
    """A watch may trail the API server by any time, or have died with no sign."""
    for watch in state.watches:
        if watch.kind in ("Pod", "Node"):
            watch.relist()
    await _wait_synced(state)


async def _release(lease: LeaderElector) -> None:
    if lease.held:
        await lease.release()


async def _acquire_lease(lease: LeaderElector, namespace: str, say: Say) -> None:
    if await lease.attempt():
        return
    say(f"{lease.holder} holds the Lease; waiting to see whether it still runs")
    renewed = lease.renewed
    while not await lease.attempt():
        if lease.renewed != renewed:
            raise CleanupError(
                f"the operator is running ({lease.holder}), and would put its marks back. Stop it "
                f"first: kubectl -n {namespace} scale deployment respread --replicas=0"
            )
        await asyncio.sleep(0.5)


async def remove_all(context: Context, say: Say) -> None:
    api, snapshot, record_cache = context.api, context.snapshot, context.record_cache
    if record_cache.unreadable:
        cause = record_cache.record(min(record_cache.unreadable)).backoff
        raise CleanupError(f"{'/'.join(min(record_cache.unreadable))}: {cause and cause.cause}")
    await retrying(lambda: webhook.unregister(api))
    keys = [GroupKey(record.namespace, record.group) for record in snapshot.records.every()]
    moves = sum(len(record_cache.record(key).moves) for key in keys)
    unresolved = await _resolve_moves(context, keys)
    # Marks are found in the cache, which may not show the last ones yet.
    await asyncio.sleep(LAG)
    remover = _MarkRemover(context, keys)
    # The cache goes first, because a large cluster may not be listed before the rights go.
    await remover.remove_cached()
    if await remover.attempt("the list of pods and nodes", _list_again(context.state)):
        await remover.remove_cached()
    spent = [key for key in keys if not record_cache.record(key).moves]
    for key in spent:
        record_cache.forget(key)
    for key in keys:
        flush = partial(record_cache.flush, key)
        # Once something is left, pauses for each record would only delay the report.
        write = flush() if remover.failed else retrying(flush)
        await remover.attempt(f"the record of {'/'.join(key)}", write)

    await context.state.wait_for(lambda: not remover.strays(), 5)
    strays = dict.fromkeys(sorted(remover.strays()), "nothing can take it back; delete it by hand")
    say(
        f"Resolved {moves - len(unresolved)} moves. Removed {len(remover.deleted)} placeholders, "
        f"{len(remover.cleared)} deletion costs, {len(remover.unmarked)} other marks and "
        f"{len(spent)} records. The webhook is off."
    )
    if left := unresolved | remover.failed | strays:
        for what, why in left.items():
            say(f"Left {what}: {why}")
        raise CleanupError(f"cannot resolve {', '.join(left)}; remove the cause and run it again")


class _MarkRemover:
    """Removes placeholders, deletion costs and other marks, and notes what went and what failed."""

    def __init__(self, context: Context, keys: list[GroupKey]) -> None:
        self._context = context
        # What a move that stays in flight has put on its pods is reported with that move.
        self._in_flight = {
            Marked(key.namespace, name)
            for key in keys
            for move in context.record_cache.record(key).moves
            for name in (move.pod, move.replacement or "")
        }
        self.unmarked: set[Marked] = set()
        self.deleted: set[Marked] = set()
        self.cleared: set[Marked] = set()
        self.failed: dict[str, str] = {}

    async def attempt(self, what: Marked | str, write: Awaitable[None]) -> bool:
        try:
            await write
        except (ApiError, RetryLaterError) as error:
            self.failed[str(what)] = str(error)
        return str(what) not in self.failed

    async def remove_cached(self) -> None:
        self.failed.clear()  # What is still there is tried again.
        api, gc = self._context.api, GarbageCollector(self._context)
        for key in sorted(gc.marked() - self._in_flight):
            if await self.attempt(key, gc.reconcile(key)):
                self.unmarked.add(key)
        present = {
            Marked(pod.namespace, pod.name): pod
            for pod in self._context.snapshot.pods.every()
            if not pod.terminating
        }
        for key, pod in present.items():
            if pod.placeholder and await self.attempt(key, placeholders.delete(api, pod)):
                self.deleted.add(key)
        costed = (key for key in present if present[key].cost_marked and key not in self._in_flight)

        async def clear_costs() -> None:
            for key in costed:
                if await self.attempt(key, pods.clear_cost(api, present[key])):
                    self.cleared.add(key)

        async with asyncio.TaskGroup() as writers:
            for _ in range(COST_WRITERS):
                writers.create_task(clear_costs())

    def strays(self) -> set[str]:
        marked = GarbageCollector(self._context).marked() - self._in_flight
        return {str(key) for key in marked} - self.failed.keys()


async def _resolve_moves(context: Context, keys: list[GroupKey]) -> dict[str, str]:
    """Finish or undo every move. Return those that stay in flight, each with the reason."""
    record_cache = context.record_cache
    executors = [
        MoveExecutor(context, key, move, resumed=True, min_ready_wait=MIN_READY_WAIT).run()
        for key in keys
        for move in record_cache.record(key).moves
    ]
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(asyncio.gather(*executors), MOVES_TIMEOUT)
    return {
        f"the move of {key.namespace}/{move.pod}": move.stuck or f"its step {move.step} did not end"
        for key in keys
        for move in record_cache.record(key).moves
    }
