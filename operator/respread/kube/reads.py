"""The command line's one-off reads. Nothing here writes to the cluster."""

import contextlib
import ssl
import time
from collections.abc import Callable, Iterator
from email.utils import parsedate_to_datetime
from typing import Any, Generic, NamedTuple, TypeVar
from urllib.parse import quote

import msgspec
import pykube
import requests
import urllib3

from respread.kube import kubeconfig, login
from respread.model import marks

T = TypeVar("T")

PAGE_SIZE = 500
CONNECT_TIMEOUT = 5.0
READ_TIMEOUT = 30.0
_RELISTS = 2


class ReadError(Exception):
    """One line that says what failed. `status` is the HTTP status, where there was an answer."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Listing(NamedTuple, Generic[T]):
    items: list[T]
    version: str


class _Position(msgspec.Struct, rename={"version": "resourceVersion", "next": "continue"}):
    version: str = ""
    next: str = ""


class _Page(msgspec.Struct):
    items: list[msgspec.Raw] | None
    metadata: _Position


class _Refusal(msgspec.Struct):
    message: str


def policies_path(namespace: str | None = None) -> str:
    scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
    return f"/apis/{marks.API_VERSION}{scope}/{marks.PLURAL}"


class Reader:
    def __init__(self, path: str | None = None, context: str | None = None) -> None:
        try:
            self._target = kubeconfig.load(path, context)
        except kubeconfig.KubeconfigError as error:
            raise ReadError(str(error)) from None
        self.server = login.server_of(self._target)
        self.namespace = self._target.namespace
        self._client: Any = None
        self._clock_ahead = 0.0

    def now(self) -> float:
        """The time by the API server's clock, to a second or two."""
        return time.time() + self._clock_ahead

    def get(self, path: str) -> dict[str, Any]:
        return self._parsed(self._get(path, {}), dict[str, Any])

    def list(self, path: str, read: Callable[[msgspec.Raw], T], **query: str) -> Listing[T]:
        """`read` sees each item as its page arrives, so that no more than a page is held raw."""
        for _ in range(_RELISTS):
            try:
                return self._list(path, read, query)
            except ReadError as error:
                if error.status != 410:  # the first pages have been compacted away
                    raise
        return self._list(path, read, query)

    def changes(self, path: str, since: str, within: int, **query: str) -> bool:
        """Waits up to `within` seconds for a change to what was listed at version `since`."""
        query |= {"watch": "true", "resourceVersion": since, "timeoutSeconds": str(within)}
        with self._get(path, query, stream=True) as response, self._explained():
            return any(response.iter_content(None))

    def _list(
        self, path: str, read: Callable[[msgspec.Raw], T], query: dict[str, str]
    ) -> Listing[T]:
        items: list[T] = []
        query = query | {"limit": str(PAGE_SIZE)}
        while True:
            page = self._parsed(self._get(path, query), _Page)
            items.extend(map(read, page.items or ()))
            if not page.metadata.next:
                return Listing(items, page.metadata.version)
            query["continue"] = page.metadata.next

    def _get(self, path: str, query: dict[str, str], *, stream: bool = False) -> Any:
        logged_in = self._client is not None
        folder, _, last = path.rpartition("/")
        with self._explained():
            self._client = self._client or login.connect(self._target)
            response = self._client.get(
                base="",
                version=folder,
                url=last,
                params=query,
                stream=stream,
                allow_redirects=False,
                timeout=(CONNECT_TIMEOUT, READ_TIMEOUT),
            )
            if response.status_code == 401:
                self._client = None
                if logged_in:  # with credentials that have since run out
                    return self._get(path, query, stream=stream)
            if response.status_code != 200:
                raise self._refused(response)
        with contextlib.suppress(KeyError, ValueError):
            sent = parsedate_to_datetime(response.headers["Date"]).timestamp()
            ahead = sent - time.time()
            self._clock_ahead = ahead if abs(ahead) > 2 else 0.0
        return response

    def _parsed(self, response: Any, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(response.content, type=kind)
        except (ValueError, RecursionError, msgspec.DecodeError):
            raise ReadError(f"{self.server} does not answer as a Kubernetes API server") from None

    def _refused(self, response: Any) -> ReadError:
        status = response.status_code
        if status == 401:
            return ReadError(f"{self.server} refused your credentials: log in again", status)
        try:
            message = msgspec.json.decode(response.content, type=_Refusal).message[:500]
        except (ValueError, msgspec.DecodeError):
            message = f"{self.server} answered {status} {response.reason}"
        return ReadError(message, status)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (kubeconfig.KubeconfigError, pykube.PyKubeError) as error:
            raise ReadError(str(error)) from None
        except (requests.RequestException, urllib3.exceptions.HTTPError, ValueError) as error:
            raise ReadError(f"cannot reach the cluster at {self.server}: {_why(error)}") from None


def _why(error: BaseException) -> str:
    """The innermost cause: requests wraps it three deep."""
    by_proxy = " (at the proxy)" if isinstance(error, requests.exceptions.ProxyError) else ""
    if "SOCKS support" in str(error):
        return "a SOCKS proxy needs the Python package PySocks"
    while inner := error.__cause__ or error.__context__:
        error = inner
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted: {error.verify_message}"
    if isinstance(error, TimeoutError):
        return f"no answer in time{by_proxy}"
    return f"{getattr(error, 'strerror', None) or error}{by_proxy}"
