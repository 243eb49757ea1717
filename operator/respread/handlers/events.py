"""Hands our Events to kopf, which posts them only from the context of one of its handlers."""

import asyncio
import contextlib
import contextvars
from collections import deque
from typing import Any

import aiohttp
import kopf

from respread.control.context import Event
from respread.model import marks
from respread.model.keys import kind_and_name
from respread.model.text import plain

MAX_WAITING = 1000
MAX_MESSAGE = 1024
DRAIN_TIMEOUT = 5.0


class KopfEventSink:
    def __init__(self) -> None:
        self._context: contextvars.Context | None = None
        self._waiting: deque[Event] = deque(maxlen=MAX_WAITING)
        self._unposted = 0
        self._posted = asyncio.Event()

    def attach(self) -> None:
        """Starts posting, first the Events that have waited. Call it from a kopf handler."""
        if self._context is None:
            self._context = contextvars.copy_context()
            while self._waiting:
                self.post(self._waiting.popleft())

    def detach(self) -> None:
        self._context, self._unposted = None, 0
        self._posted.set()

    def post(self, event: Event) -> None:
        if self._context is None:
            self._waiting.append(event)
            return
        # A cluster policy's Event goes in the namespace that it is about, for that team to see.
        kind, name = kind_and_name(event.policy)
        metadata = {"namespace": event.namespace, "name": name, "uid": event.uid}
        objects: list[Any] = [{"apiVersion": marks.API_VERSION, "kind": kind, "metadata": metadata}]
        if ref := event.workload:
            metadata = {"namespace": event.namespace, "name": ref.name, "uid": ref.uid}
            objects.append({"apiVersion": ref.api_version, "kind": ref.kind, "metadata": metadata})
        # The API server's limit is in bytes, and kopf's in characters.
        text = plain(event.message[:MAX_MESSAGE]).encode()[:MAX_MESSAGE]
        self._context.run(
            kopf.event,
            objects,
            type="Warning" if event.warning else "Normal",
            reason=event.reason,
            message=text.decode(errors="ignore"),
        )
        self._unposted += len(objects)

    async def count_posts(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """A middleware for kopf's session, since kopf does not say when it has posted an Event."""
        try:
            return await send(request)
        finally:
            if request.method == "POST" and request.url.name == "events":
                self._unposted = max(self._unposted - 1, 0)
                self._posted.set()

    async def drain(self) -> None:
        """Waits for the last Events to go out while the Lease is still ours."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(DRAIN_TIMEOUT):
                while self._unposted:
                    self._posted.clear()
                    await self._posted.wait()
