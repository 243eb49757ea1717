"""Runs a replica under kopf, from start to a clean stop."""

import asyncio
import contextlib
import signal
from typing import Any

import kopf
import structlog

from respread.control.endpoints import endpoints, serving
from respread.control.replica import Replica
from respread.handlers.registry import registry_for, settings_for

log = structlog.get_logger()


async def serve(replica: Replica) -> None:
    registry = registry_for(replica)
    signalled, stopped = asyncio.Event(), asyncio.Event()
    running: list[asyncio.Task[None]] = []

    async def run() -> None:
        """Winds down before kopf stops, since moves need its webhook and its Events."""
        work = asyncio.create_task(replica.run())
        work.add_done_callback(lambda _: signalled.set())
        try:
            await signalled.wait()
            if not work.done():
                log.info("stopping")
                await replica.wind_down()
                work.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await work
        finally:
            await replica.resign()
            stopped.set()

    @kopf.on.startup(registry=registry)
    async def start(**_: Any) -> None:
        running.append(asyncio.create_task(run()))

    @kopf.on.cleanup(registry=registry)
    async def stop(**_: Any) -> None:
        signalled.set()  # where kopf has ended by itself
        await stopped.wait()

    async with serving(endpoints(replica), replica.options.listen):
        tasks = await kopf.spawn_tasks(
            registry=registry, settings=settings_for(replica), clusterwide=True, stop_flag=stopped
        )
        for number in (signal.SIGTERM, signal.SIGINT):  # in place of kopf's
            asyncio.get_running_loop().add_signal_handler(number, signalled.set)
        await kopf.run_tasks(tasks, ignored=asyncio.all_tasks())
        await asyncio.gather(*running)
