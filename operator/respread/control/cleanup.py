"""`respread cleanup`: resolves every move and removes every mark, for an uninstall."""

import asyncio
from collections.abc import Callable

from respread.control.context import Context
from respread.control.journal import Journal
from respread.control.metrics import Metrics
from respread.control.moves.mover import Mover
from respread.control.picture import Picture
from respread.control.sweep import Sweep
from respread.control.workers import Tasks
from respread.kube import placeholders, pods, webhook
from respread.kube.api import Api, tolerating
from respread.kube.lease import Lease
from respread.kube.records import RecordStore
from respread.model.settings import Settings
from respread.planning.fleet import Fleet

PATIENCE = 60.0

Say = Callable[[str], None]


class CleanupError(Exception):
    pass


async def cleanup(api: Api, namespace: str, identity: str, say: Say) -> None:
    lease, picture, tasks = Lease(api, namespace, identity), Picture(api), Tasks()
    try:
        with tolerating(404):  # the namespace has gone already, and the operator with it
            await _take(lease, namespace, say)
            api.may_write = lambda: lease.held
            tasks.spawn(lease.keep())
        tasks.spawn(picture.run())
        await picture.until(lambda: picture.fresh or any(w.error for w in picture.watches))
        for watch in picture.watches:
            if watch.error:
                raise watch.error
        journal = Journal(RecordStore(api, namespace), picture)
        await journal.load()
        fleet = Fleet(picture.snapshot, Settings())
        picture.listeners.append(fleet.note)
        context = Context(
            api, picture, journal, fleet, Settings(), Metrics(), lambda event: say(event.message)
        )
        context.stopping = "respread is being removed"
        await _remove_all(context, say)
    finally:
        await tasks.cancel()
        if lease.held:
            await lease.release()


async def _take(lease: Lease, namespace: str, say: Say) -> None:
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


async def _remove_all(context: Context, say: Say) -> None:
    api, snapshot, journal = context.api, context.snapshot, context.journal
    if journal.unreadable:
        cause = journal.record(min(journal.unreadable)).backoff
        raise CleanupError(f"{'/'.join(min(journal.unreadable))}: {cause and cause.cause}")
    await webhook.unregister(api)
    keys = [(record.namespace, record.group) for record in snapshot.records.every()]
    movers = [
        Mover(context, key, move, resumed=True).run()
        for key in keys
        for move in journal.record(key).moves
    ]
    try:
        await asyncio.wait_for(asyncio.gather(*movers), PATIENCE)
    except TimeoutError:
        left = [f"{key[0]}/{move.pod}" for key in keys for move in journal.record(key).moves]
        raise CleanupError(f"cannot resolve the moves of {', '.join(left)}; run it again") from None
    sweep = Sweep(context)
    marked = len(sweep.suspects)
    for suspect in sorted(sweep.suspects):
        await sweep.examine(suspect)
    paused = [pod for pod in snapshot.pods.every() if pod.placeholder and not pod.terminating]
    for pod in paused:
        await placeholders.delete(api, pod)
    costed = [pod for pod in snapshot.pods.every() if pod.cost_marked and not pod.terminating]
    for pod in costed:
        await pods.clear_cost(api, pod)
    for key in keys:
        journal.forget(key)
        await journal.flush(key)
    if not await context.picture.until(lambda: not Sweep(context).suspects, 5):
        left = sorted("/".join(filter(None, key)) for key in Sweep(context).suspects)
        raise CleanupError(f"no ReplicaSet can take back {', '.join(left)}; delete by hand")
    say(
        f"Resolved {len(movers)} moves. Removed {len(paused)} placeholders, {len(costed)} "
        f"deletion costs, {marked} other marks and {len(keys)} records. The webhook is off."
    )
