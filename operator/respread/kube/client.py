"""Sends requests to the API server. Nothing here retries, so callers see every answer."""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from functools import partial
from typing import Any
from urllib.parse import urlencode

import aiohttp
import msgspec

from respread import __version__
from respread.kube.config import Credentials, Login
from respread.kube.credentials import FreshCredentials, log_in
from respread.kube.transport import Transport

Json = dict[str, Any]

MERGE = "application/merge-patch+json"
STRATEGIC = "application/strategic-merge-patch+json"
JSON_PATCH = "application/json-patch+json"

READ_TIMEOUT = 30.0
# For the head of an answer that takes the server no work: one object, or the start of a watch.
PROMPT = 8.0
# A write that passes the fence at its last moment must end before the Lease can change hands.
WRITE_TIMEOUT = 4.5

_LEASES = "/apis/coordination.k8s.io/"


class ApiError(Exception):
    """A refusal by the API server, or with status 0, no answer from it."""

    def __init__(
        self, status: int, message: str, causes: tuple[str, ...] = (), retry_after: float = 0.0
    ) -> None:
        super().__init__(message)
        self.status = status
        self.causes = causes
        self.retry_after = retry_after

    @classmethod
    def of(cls, status: int, body: bytes, retry_after: str = "") -> "ApiError":
        wait = float(retry_after) if retry_after.isdigit() else 0.0
        try:
            answer = msgspec.json.decode(body)
            causes = (answer.get("details") or {}).get("causes") or ()
            reasons = tuple(cause.get("reason", "") for cause in causes)
            return cls(status, answer["message"], reasons, wait)
        except (msgspec.DecodeError, AttributeError, KeyError):
            text = body[:200].decode(errors="replace").strip()
            return cls(status, text or f"HTTP {status}", (), wait)

    @property
    def retryable(self) -> bool:
        """The same request may well succeed in a moment."""
        return self.status in (0, 401, 408, 429) or self.status >= 500


class FencedError(aiohttp.ClientOSError):
    """A write that was not sent, because this replica does not hold the Lease."""

    def __str__(self) -> str:
        return "this replica does not hold the Lease"


@contextlib.contextmanager
def tolerating(*statuses: int) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status not in statuses:
            raise


class Api:
    """Sends requests with current credentials. The operator's writes stop if it loses the Lease."""

    def __init__(
        self,
        login: Login,
        credentials: Credentials,
        user_agent: str,
        may_write: Callable[[], bool] = lambda: True,
        on_silence: Callable[[], None] = lambda: None,
    ) -> None:
        self._credentials = FreshCredentials(login, credentials, self._reconnect)
        self._server_name = login.server_name
        transport = partial(
            Transport,
            self._credentials.tls,
            self._sign,
            give_up_after=WRITE_TIMEOUT,
            headers={"User-Agent": user_agent, "Accept-Encoding": "identity"},
            proxy=login.proxy,
            read_bufsize=2**16,
        )
        # A connection keeps buffers as large as its largest answer, up to about 600 KiB. So full
        # lists take turns, and they and a batched watch have a pool of their own.
        self._transport, self._bulk_transport = transport(), transport()
        self.bulk_turn = asyncio.Lock()
        self.server = login.server
        # Asked before every write but those to a Lease, kopf's included.
        self.may_write = may_write
        # Called when a request goes unanswered: other connections may be dead too.
        self._on_silence = on_silence

    @classmethod
    @contextlib.asynccontextmanager
    async def connect(
        cls, kubeconfig: str | None, context: str | None, identity: str, **hooks: Callable[[], Any]
    ) -> AsyncIterator["Api"]:
        login = Login(kubeconfig, context)
        api = cls(login, await log_in(login), f"respread/{__version__} ({identity})", **hooks)
        try:
            yield api
        finally:
            await api._transport.close()
            await api._bulk_transport.close()
            await api._credentials.close()

    def session(self, *middlewares: aiohttp.ClientMiddlewareType) -> aiohttp.ClientSession:
        """Makes a session with the same credentials, whose writes also need the Lease."""
        return self._transport.session(*middlewares)

    def _reconnect(self) -> None:
        """Uses new connections from now on.

        An open one keeps its client certificate. And if one is dead, all may be, and trying each
        in turn would outlast the Lease.
        """
        self._transport.retire()
        self._bulk_transport.retire()

    async def _sign(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        self._credentials.refresh()
        writes = request.method != "GET" and _LEASES not in request.url.raw_path
        if writes and not self.may_write():
            raise FencedError
        if authorization := self._credentials.current.authorization:
            request.headers["Authorization"] = authorization
        request.headers.extend(self._credentials.current.impersonation)
        request.server_hostname = self._server_name
        try:
            response = await send(request)
        except aiohttp.ClientResponseError as error:  # It quotes a proxy's URL, with any password.
            said = " ".join(error.message.split())
            where = " (at the proxy)" if isinstance(error, aiohttp.ClientHttpProxyError) else ""
            raise aiohttp.ClientConnectionError(f"{error.status} {said}{where}") from None
        if response.status == 401:
            self._credentials.refresh(rejected=True)
        return response

    @contextlib.asynccontextmanager
    async def open(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float | None = None,
        head_timeout: float | None = None,
        bulk: bool = False,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        # An owner reference can name anything, and these would be read as steps along the path.
        if "%2F" in path or {".", ".."} & set(path.split("/")):
            raise ApiError(404, f"no object can be at {path}")
        url = self.server + path + (f"?{urlencode(query)}" if query else "")
        total = timeout or (READ_TIMEOUT if method == "GET" else WRITE_TIMEOUT)
        limits = aiohttp.ClientTimeout(total=total, connect=5, ceil_threshold=total + 1)
        transport = self._bulk_transport if bulk else self._transport
        pool = transport.pool()
        try:
            async with asyncio.timeout(head_timeout):
                response = await pool.request(
                    method,
                    url,
                    data=body if body is None or isinstance(body, bytes) else json.dumps(body),
                    headers={"Content-Type": "application/json", **(headers or {})},
                    timeout=limits,
                )
            async with response:
                if response.status >= 300:
                    wait = response.headers.get("Retry-After", "")
                    raise ApiError.of(response.status, await response.read(), wait)
                yield response
        except TimeoutError as error:
            if transport.uses(pool):
                self._reconnect()
                self._on_silence()
            raise ApiError(0, f"{self.server} did not answer in time") from error
        except FencedError as error:
            raise ApiError(0, str(error)) from error
        except (aiohttp.ClientError, OSError) as error:
            raise ApiError(0, f"cannot reach {self.server}: {error}") from error

    async def raw(self, method: str, path: str, body: object = None, **options: Any) -> bytes:
        async with self.open(method, path, body, **options) as response:
            return await response.read()

    async def send(self, method: str, path: str, body: object = None, **options: Any) -> Json:
        raw = await self.raw(method, path, body, **options)
        try:
            answer: Json = msgspec.json.decode(raw)
        except (msgspec.DecodeError, UnicodeError) as error:  # from a proxy, say
            raise ApiError(0, f"{self.server} did not answer in JSON: {raw[:80]!r}") from error
        return answer

    async def find(self, path: str, timeout: float = PROMPT) -> Json | None:
        with tolerating(404):
            return await self.send("GET", path, timeout=timeout)
        return None

    async def patch(self, path: str, body: object, kind: str = MERGE) -> Json:
        return await self.send("PATCH", path, body, headers={"Content-Type": kind})
