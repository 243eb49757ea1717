"""Keeps a store in step with one kind: a paged list and then a watch, retried after any fault."""

import asyncio
import contextlib
import random
import time
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Protocol

import aiohttp
import msgspec
import structlog

from respread.kube.batching import Batcher
from respread.kube.client import PROMPT, Api, ApiError
from respread.model import marks

log = structlog.get_logger()

# Objects in a page. Pages set the peak of memory, but requests must hardly grow with nodes.
PAGE = 50
PAGE_OF_NODES = 125
# The server ends each watch after about this long. One that outlives it has stalled.
WATCH_SECONDS = 30
# Renewing watches is much of what an idle replica does, so those of other kinds last longer.
CLOSELY_WATCHED = ("Pod", "Node", *marks.POLICY_KINDS)
LONGER = 4
STALL_MARGIN = 5
CHUNK = 32 * 1024  # bytes of a watch that are copied and split at a time
LONGEST_WAIT_TO_LIST = 10.0
SLICE = 0.004  # seconds of decoding between turns of the event loop
# A server that is starting refuses what it otherwise allows. A refusal this old is meant.
REFUSAL_SETTLES = 60.0
LONGEST_PAUSE = 3.0
LONGEST_PAUSE_WHEN_REFUSED = 10.0
METADATA_ONLY = "application/json;as=PartialObjectMetadata{};g=meta.k8s.io;v=v1"


class _Meta(msgspec.Struct, rename="camel"):
    resource_version: str = ""
    next_page: str = msgspec.field(name="continue", default="")


class _Versioned(msgspec.Struct):
    metadata: _Meta


class _Page(msgspec.Struct):
    metadata: _Meta
    items: list[msgspec.Raw] | None = None


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


_read_page = msgspec.json.Decoder(_Page).decode
_read_event = msgspec.json.Decoder(_Event).decode
_read_version = msgspec.json.Decoder(_Versioned).decode


class Store(Protocol):
    """Takes the objects that a reflector lists and watches."""

    def begin_list(self) -> None: ...

    def put(self, raw: msgspec.Raw) -> None: ...

    def remove(self, raw: msgspec.Raw) -> None: ...

    def end_list(self) -> None:
        """Drops all that was not put since `begin_list`: it went while nobody watched."""


@contextlib.asynccontextmanager
async def in_turn(lock: asyncio.Lock) -> AsyncIterator[None]:
    """Waits for other kinds' lists, but not for long: one that hangs must not stop the rest."""
    async with contextlib.AsyncExitStack() as held:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(LONGEST_WAIT_TO_LIST):
                await held.enter_async_context(lock)
        yield


async def pages(
    api: Api,
    path: str,
    query: Mapping[str, str] | None = None,
    accept: str = "application/json",
    *,
    bulk: bool = False,
) -> AsyncIterator[tuple[list[msgspec.Raw], str]]:
    """Each page's items, with the list's resource version."""
    limit = str(PAGE_OF_NODES if path.endswith("/nodes") else PAGE)
    query = {**(query or {}), "limit": limit}
    while True:
        headers = {"Accept": accept}
        page = _read_page(await api.raw("GET", path, query=query, headers=headers, bulk=bulk))
        yield page.items or [], page.metadata.resource_version
        if not page.metadata.next_page:
            return
        query = {"limit": limit, "continue": page.metadata.next_page} | {
            key: value for key, value in query.items() if key.endswith("Selector")
        }


def _pause(failures: int, longest: float) -> float:
    return float(min(0.05 * 2 ** min(failures, 10), longest) * random.uniform(0.5, 1))


class Reflector:
    """Lists and watches one kind, or its object called `name`, and passes each to a store.

    `on_readable` makes the kind optional, and is told whether it can be read. While an optional
    kind is forbidden or not served, its watch counts as up and keeps trying.
    """

    def __init__(
        self,
        api: Api,
        kind: str,
        path: str,
        store: Store,
        on_sync: Callable[[], None],
        *,
        metadata_only: bool = False,
        name: str = "",
        if_missing: str = "",
        on_readable: Callable[[bool], None] | None = None,
        batcher: Batcher | None = None,
    ) -> None:
        self.kind = kind
        self.synced = False
        self.error: ApiError | None = None
        self.heard = time.monotonic()
        self._api = api
        self._path = path
        self._only = {"fieldSelector": f"metadata.name={name}"} if name else {}
        self._store = store
        self._on_sync = on_sync
        self._accept = METADATA_ONLY if metadata_only else "application/json"
        self._bulk = not (metadata_only or name)
        self._if_missing = if_missing
        self._on_readable = on_readable
        self._batcher = batcher
        self._refused_since: float | None = None
        self._version = ""
        self._relist = False
        self._attempt: asyncio.Task[None] | None = None
        self._turn = 0.0

    async def run(self) -> None:
        failures = 0
        while True:
            self._attempt = attempt = asyncio.create_task(self._follow())
            try:
                await asyncio.wait([attempt])
            finally:
                attempt.cancel()
            if attempt.cancelled():
                continue
            failures = 1 if self.synced and self._refused_since is None else failures + 1
            error = attempt.exception()
            if self._on_readable and isinstance(error, ApiError) and error.status in (403, 404):
                await self._do_without(error, self._on_readable, failures)
                continue
            if not isinstance(error, ApiError):
                log.error("a watch failed", kind=self.kind, exc_info=error)
                error, self._version = ApiError(0, repr(error)), ""
            elif error.status == 410 or "ResourceVersionTooLarge" in error.causes:
                self._version = ""
            else:
                if error.status == 404:
                    error, self._version = ApiError(404, self._if_missing or str(error)), ""
                if self.error is None or str(self.error) != str(error):
                    log.warning("cannot watch", kind=self.kind, cause=str(error))
            self.error = error
            self._mark(synced=False)
            await asyncio.sleep(max(_pause(failures, LONGEST_PAUSE), error.retry_after))

    async def _do_without(
        self, error: ApiError, on_readable: Callable[[bool], None], failures: int
    ) -> None:
        if self._refused_since is None:
            self._refused_since = time.monotonic()
            log.warning("carrying on without an optional kind", kind=self.kind, cause=str(error))
            on_readable(False)
        settled = time.monotonic() - self._refused_since > REFUSAL_SETTLES
        if settled:  # What was read before the refusal is too old to go by.
            self._store.begin_list()
            self._store.end_list()
        self._version = ""
        self._mark(synced=True)
        await asyncio.sleep(
            _pause(failures, LONGEST_PAUSE_WHEN_REFUSED if settled else LONGEST_PAUSE)
        )

    def _confirm(self) -> None:
        if self._on_readable and self._refused_since is not None:
            self._refused_since = None
            log.info("reading an optional kind", kind=self.kind)
            self._on_readable(True)
        self._mark(synced=True)

    @property
    def age(self) -> float:
        """Seconds since the server was last heard from."""
        return time.monotonic() - self.heard

    def reconnect(self) -> None:
        """For when there is cause to think that the connection has died unnoticed."""
        if self._attempt and self.synced and self._refused_since is None:
            self.error = ApiError(0, "its connection is in doubt, and is being made again")
            self._mark(synced=False)
            self._attempt.cancel()

    def relist(self) -> None:
        """Once it is synced again, the store has every write that was made before this call."""
        if self._attempt:
            self._relist = True
            self._mark(synced=False)
            self._attempt.cancel()

    def _mark(self, *, synced: bool) -> None:
        if synced:
            self.heard, self.error = time.monotonic(), None
        self.synced = synced
        self._on_sync()

    async def _follow(self) -> None:
        if self._relist:  # Not in `relist`: a watch notes its version as it ends.
            self._relist, self._version = False, ""
        if not self._version:
            async with in_turn(self._api.bulk_turn) if self._bulk else contextlib.nullcontext():
                await self._list()
        while True:
            began = time.monotonic()
            await self._watch()
            if time.monotonic() - began < 1:
                raise ApiError(0, "the server closed the watch at once")

    async def _list(self) -> None:
        self._store.begin_list()
        version = ""
        async for items, version in pages(  # noqa: B007 - the last page's is kept
            self._api, self._path, self._only, accept=self._accept.format("List"), bulk=self._bulk
        ):
            for raw in items:
                self._store.put(raw)
                await self._share_the_loop()
        self._store.end_list()
        self._version = version

    async def _watch(self) -> None:
        seconds = WATCH_SECONDS * (1 if self.kind in CLOSELY_WATCHED else LONGER)
        seconds += random.randrange(WATCH_SECONDS // 3)
        query = self._only | {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": str(seconds),
        }
        headers = {"Accept": self._accept.format("")}
        # A server that no longer has our version says so as its first event, after a 200.
        confirm = asyncio.get_running_loop().call_later
        async with self._api.open(
            "GET",
            self._path,
            query=query,
            headers=headers,
            timeout=seconds + STALL_MARGIN,
            head_timeout=PROMPT,
            bulk=self._batcher is not None,
        ) as response:
            self.heard = time.monotonic()
            proven = self.synced and self._refused_since is None
            confirmation = None if proven else confirm(0.1, self._confirm)
            last = None
            try:
                rest = b""
                async for chunk in response.content.iter_chunked(CHUNK):
                    self.heard = time.monotonic()
                    *lines, rest = (rest + chunk).split(b"\n")
                    for line in lines:
                        last = self._apply(line)
                        await self._share_the_loop()
                    self._batch(response, len(lines))
            finally:
                if self._batcher:  # The connection may serve a request next.
                    self._batcher.release()
                if confirmation:
                    confirmation.cancel()
                if last is not None:
                    self._version = _read_version(last).metadata.resource_version

    def _batch(self, response: aiohttp.ClientResponse, events: int) -> None:
        transport = response.connection.transport if response.connection else None
        if self._batcher and transport and (source := transport.get_extra_info("socket")):
            self._batcher.note(events, source)

    def _apply(self, line: bytes) -> msgspec.Raw:
        event = _read_event(line)
        if event.type == "ERROR":
            body = bytes(event.object)
            raise ApiError.of(msgspec.json.decode(body).get("code", 500), body)
        if event.type == "DELETED":
            self._store.remove(event.object)
        elif event.type != "BOOKMARK":
            self._store.put(event.object)
        return event.object

    async def _share_the_loop(self) -> None:
        if time.monotonic() > self._turn:
            await asyncio.sleep(0)
            self._turn = time.monotonic() + SLICE
