"""Runs the manager and kopf side by side, from start to a clean stop."""

import asyncio
import contextlib
import logging
import signal
from collections.abc import Callable, Collection

import aiohttp
import kopf
import structlog

from respread.control.manager import Manager
from respread.control.observability.endpoints import endpoints, serving
from respread.control.uninstall import Uninstaller
from respread.handlers.admission import WebhookServer
from respread.handlers.events import KopfEventSink
from respread.handlers.policies import registry_for, settings_for
from respread.kube.client import Api, ApiError
from respread.model import marks

log = structlog.get_logger()

RESTART_PAUSE = 1.0


async def serve(manager: Manager, event_sink: KopfEventSink) -> None:
    signalled = asyncio.Event()

    def catch_signals() -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, signalled.set)

    catch_signals()
    for handler in logging.getLogger().handlers:
        handler.addFilter(_is_not_kopf_traceback)
    registration, uninstaller = manager.registration, Uninstaller(manager)
    webhook = WebhookServer(manager, registration, uninstaller) if registration else None
    app = endpoints(
        lambda: manager.not_ready() + (webhook.not_ready() if webhook else []), manager.metrics
    )
    async with contextlib.AsyncExitStack() as stack:  # It unwinds last to first.
        await stack.enter_async_context(serving(app, manager.options.listen))
        if webhook:
            await stack.enter_async_context(webhook.listening())
        stack.push_async_callback(manager.release_lease)
        run_kopf = _run_kopf(manager, event_sink, webhook, catch_signals)
        for work in (run_kopf, manager.run(), uninstaller.run()):
            task = asyncio.create_task(work)
            task.add_done_callback(lambda _: signalled.set())
            stack.push_async_callback(_cancel, task)
        await signalled.wait()
        log.info("stopping")
        await manager.resolve_moves()
        await event_sink.drain()
        await uninstaller.at_exit()


async def _cancel(task: asyncio.Task[None]) -> None:
    task.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await task


async def _run_kopf(
    manager: Manager,
    event_sink: KopfEventSink,
    webhook: WebhookServer | None,
    catch_signals: Callable[[], None],
) -> None:
    """Runs kopf, and restarts it when it ends, as it does on a 404 and most watch errors.

    kopf's kinds are fixed as it starts, so it is also restarted when cluster policies come or go.
    """
    readable = manager.policy_cache.reads_cluster_policies

    async def is_readable() -> bool:
        await manager.state.wait_for(lambda: readable() is not None)
        return bool(readable())

    async def readable_differs_from(cluster: bool) -> None:
        while await is_readable() == cluster:
            await manager.policy_cache.until_readable_changes()

    while True:
        cluster = await is_readable()
        plurals = [marks.PLURAL, marks.CLUSTER_PLURAL] if cluster else [marks.PLURAL]
        if await _are_served(manager.api, plurals):
            tasks = await kopf.spawn_tasks(
                registry=registry_for(manager, event_sink, plurals),
                settings=settings_for(manager, webhook),
                clusterwide=True,
            )
            catch_signals()  # in place of kopf's
            tasks = [*tasks, asyncio.create_task(readable_differs_from(cluster))]
            try:
                await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            finally:
                event_sink.detach()
                for task in tasks:
                    task.cancel()
                results = await asyncio.gather(*tasks, return_exceptions=True)
            error = next((each for each in results if isinstance(each, Exception)), None)
            from_kopf = type(error).__module__.startswith("kopf.")
            expected = from_kopf or isinstance(error, aiohttp.ClientError | OSError)
            log.warning(
                "kopf has ended; starting it again",
                cause=repr(error) if error else "the kinds of policy to watch have changed",
                exc_info=None if expected else error,
            )
        await asyncio.sleep(RESTART_PAUSE)


async def _are_served(api: Api, plurals: Collection[str]) -> bool:
    """Returns whether these CRDs are served. kopf ignores a kind that is missing as it starts."""
    with contextlib.suppress(ApiError):  # The watches report it.
        groups = (await api.find("/apis") or {}).get("groups", ())
        if any(group["name"] == marks.GROUP for group in groups):
            found = (await api.find(f"/apis/{marks.API_VERSION}") or {}).get("resources") or ()
            return {resource["name"] for resource in found}.issuperset(plurals)
    return False


def _is_not_kopf_traceback(record: logging.LogRecord) -> bool:
    """Drops the tracebacks of kopf's own tasks, as `_run_kopf` logs why it has ended.

    Those of our handlers come through kopf's two documented loggers, and stay.
    """
    ours = record.name.startswith(("kopf.objects", "kopf.activities"))
    return ours or not (record.exc_info and record.name.startswith("kopf."))
