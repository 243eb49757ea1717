"""Our kopf handlers. Only `on.event` is used for policies: the other kinds leave marks on them."""

import contextvars
import itertools
from collections.abc import Iterator
from typing import Any

import kopf
import structlog

from respread.control.context import Event
from respread.control.replica import Replica
from respread.handlers.webhook_server import WebhookServer
from respread.model import marks

log = structlog.get_logger()


class _Patient:
    """Pauses between kopf's retries. Were they to run out, kopf would end the process."""

    def __iter__(self) -> Iterator[float]:
        return itertools.chain((0.5, 1.0, 2.0), itertools.repeat(4.0))


def settings_for(replica: Replica) -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.scanning.disabled = True  # it would need rights on CRDs
    settings.peering.standalone = True  # the Lease decides
    settings.posting.reporting_component = "respread"
    settings.posting.reporting_instance = replica.options.identity
    settings.posting.event_name_prefix = "respread-"
    settings.posting.default_backoffs = ()
    settings.posting.worker_limit = 4
    settings.watching.server_timeout = 60
    settings.watching.client_timeout = 70
    settings.watching.chunk_size = 100
    settings.queueing.idle_timeout = 0.1
    settings.networking.request_timeout = 4
    settings.networking.error_backoffs = _Patient()
    if replica.registrar:
        settings.admission.server = WebhookServer(replica, replica.registrar)
    return settings


def registry_for(replica: Replica) -> kopf.OperatorRegistry:
    registry = kopf.OperatorRegistry()
    # kopf posts Events only from the context of one of its handlers.
    posting: contextvars.Context | None = None

    @kopf.on.login(registry=registry)
    async def login(**_: Any) -> kopf.AiohttpSession:
        # Sharing our transport gives kopf fresh tokens, and puts its writes behind the fence.
        return kopf.AiohttpSession(server=replica.api.server, aiohttp_session=replica.api.session())

    @kopf.on.event(marks.GROUP, marks.VERSION, marks.PLURAL, registry=registry)
    async def policy_changed(event: kopf.RawEvent, **_: Any) -> None:
        nonlocal posting
        posting = posting or contextvars.copy_context()
        body: dict[str, Any] = dict(event["object"])
        if event["type"] == "DELETED":
            replica.inbox.discard((body["metadata"]["namespace"], body["metadata"]["name"]))
        else:
            replica.inbox.receive(body)

    def publish(event: Event) -> None:
        metadata = {"namespace": event.namespace, "name": event.policy, "uid": event.uid}
        policy: Any = {"apiVersion": marks.API_VERSION, "kind": marks.KIND, "metadata": metadata}
        kind = "Warning" if event.warning else "Normal"
        if posting:
            posting.run(kopf.event, policy, type=kind, reason=event.reason, message=event.message)

    replica.publish = publish

    async def pod_created(body: kopf.Body, patch: kopf.Patch, **_: Any) -> None:
        try:
            if additions := await replica.admission.additions(dict(body)):
                patch.spec.update(additions)
        except Exception as error:  # kopf would turn it into a refusal of the user's pod
            log.warning("passed a pod unchanged", cause=repr(error)[:500])

    if replica.registrar:
        kopf.on.mutate("", "v1", "pods", operations=["CREATE"], registry=registry)(pod_created)
    return registry
