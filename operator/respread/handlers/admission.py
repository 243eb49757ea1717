"""Serves the admission webhook over HTTPS, and passes its requests to kopf.

kopf's server cannot take a renewed certificate, does not bound what it is sent, and ends with kopf.
"""

import asyncio
import ssl
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from typing import Any
from weakref import WeakKeyDictionary

import kopf
import msgspec
import structlog
from aiohttp import web

from respread.control.manager import Manager
from respread.control.observability.endpoints import serving
from respread.control.uninstall import Uninstaller
from respread.control.webhook.registration import WebhookRegistration
from respread.kube.resources import webhook
from respread.kube.resources.certificate import Certificate
from respread.model.text import plain

log = structlog.get_logger()

# A larger request is refused, and the API server then lets the pod through unchanged.
MAX_BYTES = 512 * 1024
# An API server keeps using a connection to a pod that has left its Service, and a call that meets
# the pod's exit fails open. So an answer ends the connection well within the `preStop` sleep.
MAX_CONNECTION_AGE = 2.0
BODY_TIMEOUT = 5.0
ENVELOPE = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
PODS = {"group": "", "version": "v1", "resource": "pods"}


class _Unread(msgspec.Struct):
    """Any JSON object. Most pods need no change, and decoding them would be wasted."""


class _Request(msgspec.Struct, rename="camel"):
    uid: str
    operation: str = ""
    resource: dict[str, str] = {}
    sub_resource: str = ""
    namespace: str = ""
    name: str = ""
    dry_run: bool = False
    object: _Unread | None = None


class _Review(msgspec.Struct):
    request: _Request


class WebhookServer:
    def __init__(
        self, manager: Manager, registration: WebhookRegistration, uninstaller: Uninstaller
    ) -> None:
        self._uninstaller = uninstaller
        self._manager = manager
        self._registration = registration
        self._loaded: tuple[Certificate, ssl.SSLContext] | None = None
        self._handle: kopf.WebhookFn | None = None
        self._first_call: WeakKeyDictionary[asyncio.Task[None], float] = WeakKeyDictionary()

    def not_ready(self) -> list[str]:
        # A leader with no webhook issues no certificate, and a rollout keeps it until we are ready.
        certified = self._registration.certificate or self._manager.leader_has_no_webhook()
        ready = self._handle and certified
        return [] if ready else ["the webhook is not being served yet"]

    def listening(self) -> AbstractAsyncContextManager[None]:
        app = web.Application(client_max_size=MAX_BYTES)
        app.router.add_post(webhook.PATH, self._review)
        app.router.add_post(webhook.UNINSTALL_PATH + "/{token}", self._review_deletion)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.sni_callback = self._present_certificate
        return serving(app, self._manager.options.webhook_listen, ssl_context=tls)

    async def __call__(self, fn: kopf.WebhookFn) -> AsyncIterator[kopf.WebhookClientConfig]:
        """Takes kopf's handler, which goes on working after kopf has ended. kopf calls this."""
        self._handle = fn
        yield {}
        await asyncio.Event().wait()

    async def _review(self, request: web.Request) -> web.Response:
        if self._handle is None:
            raise web.HTTPServiceUnavailable(text="still starting")
        with self._manager.metrics.webhook_seconds.time():
            asked = await _read(request)
            relevant = self._manager.mutator.may_change_pods_in(asked.namespace)
            handle = self._handle if relevant else None
            response = web.json_response(await _answer(asked, await request.read(), handle))
        now = time.monotonic()
        # aiohttp serves each connection from one task.
        if now - self._first_call.setdefault(request.task, now) > MAX_CONNECTION_AGE:
            response.force_close()
        return response

    async def _review_deletion(self, request: web.Request) -> web.Response:
        """Always allows the deletion, but only once the cleanup has ended."""
        if not await self._registration.accepts(request.match_info["token"]):
            raise web.HTTPNotFound
        asked = await _read(request)
        warning = None if asked.dry_run else await self._uninstaller.before_deletion()
        warnings = [plain(warning)] if warning else []
        response = {"uid": asked.uid, "allowed": True, "warnings": warnings}
        return web.json_response(ENVELOPE | {"response": response})

    def _present_certificate(self, connection: Any, _name: str | None, _context: Any) -> None:
        """Picks the current certificate at each handshake, so a renewal needs no restart."""
        current = self._registration.certificate
        if current and (self._loaded is None or self._loaded[0] != current):
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            with tempfile.NamedTemporaryFile() as file:  # `ssl` reads keys only from files
                file.write(current.cert + current.key)
                file.flush()
                context.load_cert_chain(file.name)
            self._loaded = current, context
        if self._loaded:
            connection.context = self._loaded[1]


async def _read(request: web.Request) -> _Request:
    try:
        async with asyncio.timeout(BODY_TIMEOUT):
            return msgspec.json.decode(await request.read(), type=_Review).request
    except TimeoutError as error:
        raise web.HTTPRequestTimeout from error
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise web.HTTPBadRequest(text=f"not an AdmissionReview: {error}") from error


def _pod_in(body: bytes) -> dict[str, Any] | None:
    try:
        pod: dict[str, Any] = msgspec.json.decode(body)["request"].get("object") or {}
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise web.HTTPBadRequest(text=f"not an AdmissionReview: {error}") from error
    return pod if isinstance(pod.get("metadata"), dict) else None


async def _answer(asked: _Request, body: bytes, fn: kopf.WebhookFn | None) -> object:
    response: dict[str, object] = {"uid": asked.uid, "allowed": True}
    creates_a_pod = (asked.operation, asked.resource, asked.sub_resource) == ("CREATE", PODS, "")
    if asked.dry_run:
        if asked.name == webhook.PROBE_POD:
            response |= {"allowed": False, "status": {"message": webhook.PROBE_ANSWER}}
    elif fn and creates_a_pod and (pod := _pod_in(body)):
        pod["metadata"]["namespace"] = asked.namespace
        request = {"uid": asked.uid, "operation": "CREATE", "resource": PODS, "userInfo": {}}
        review: Any = ENVELOPE | {"request": request | {"object": pod}}
        try:
            answer = await fn(review)
            if answer["response"]["allowed"]:
                return answer
            cause = str(answer["response"].get("status"))
        except Exception as error:  # No fault of ours or of kopf's may refuse a user's pod.
            cause = repr(error)
        log.warning("passed a pod unchanged", namespace=asked.namespace, cause=cause)
    return ENVELOPE | {"response": response}
