"""The HTTPS server in front of kopf's admission handling.

kopf's own cannot take a renewed certificate, and does not bound what it is sent.
"""

import asyncio
import ssl
import tempfile
from collections.abc import AsyncIterator
from typing import Any

import kopf
import msgspec
from aiohttp import web

from respread.control.endpoints import serving
from respread.control.registrar import Registrar
from respread.control.replica import Replica
from respread.kube import webhook
from respread.kube.certificate import Certificate

# A larger request is refused, and the API server then lets the pod through unchanged.
MAX_BYTES = 512 * 1024
PODS = {"group": "", "version": "v1", "resource": "pods"}


class _Request(msgspec.Struct, rename="camel"):
    uid: str
    operation: str = ""
    resource: dict[str, str] = {}
    sub_resource: str = ""
    namespace: str = ""
    name: str = ""
    dry_run: bool = False
    object: dict[str, Any] | None = None


class _Review(msgspec.Struct):
    request: _Request


class WebhookServer:
    def __init__(self, replica: Replica, registrar: Registrar) -> None:
        self._replica = replica
        self._registrar = registrar
        self._loaded: tuple[Certificate, ssl.SSLContext] | None = None

    async def __call__(self, fn: kopf.WebhookFn) -> AsyncIterator[kopf.WebhookClientConfig]:
        async def review(request: web.Request) -> web.Response:
            with self._replica.metrics.webhook_seconds.time():
                try:
                    asked = msgspec.json.decode(await request.read(), type=_Review).request
                    return web.json_response(await _answer(asked, fn))
                except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
                    raise web.HTTPBadRequest(text=f"not an AdmissionReview: {error}") from error

        app = web.Application(client_max_size=MAX_BYTES)
        app.add_routes([web.post(webhook.PATH, review)])
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.sni_callback = self._present_certificate
        async with serving(app, self._replica.options.webhook_listen, ssl_context=tls):
            self._replica.webhook_serving = True
            yield {}
            await asyncio.Event().wait()

    def _present_certificate(self, connection: Any, _name: str | None, _context: Any) -> None:
        """Runs at each handshake, so a renewal needs no restart."""
        current = self._registrar.certificate
        if current and (self._loaded is None or self._loaded[0] != current):
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            with tempfile.NamedTemporaryFile() as file:  # `ssl` reads keys only from files
                file.write(current.cert + current.key)
                file.flush()
                context.load_cert_chain(file.name)
            self._loaded = current, context
        if self._loaded:
            connection.context = self._loaded[1]


async def _answer(asked: _Request, fn: kopf.WebhookFn) -> object:
    response: dict[str, object] = {"uid": asked.uid, "allowed": True}
    envelope = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
    pod = asked.object or {}
    creates_a_pod = (asked.operation, asked.resource, asked.sub_resource) == ("CREATE", PODS, "")
    if asked.dry_run:
        if asked.name == webhook.PROBE_POD:
            response |= {"allowed": False, "status": {"message": webhook.PROBE_ANSWER}}
    elif creates_a_pod and isinstance(pod.get("metadata"), dict):
        pod["metadata"]["namespace"] = asked.namespace
        request = {"uid": asked.uid, "operation": "CREATE", "resource": PODS, "userInfo": {}}
        review: Any = envelope | {"request": request | {"object": pod}}
        return await fn(review)
    return envelope | {"response": response}
