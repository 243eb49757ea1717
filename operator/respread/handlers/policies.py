"""kopf's settings and handlers. Policies use only `on.event`: other handlers annotate them."""

import asyncio
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import kopf
import structlog

from respread.control.manager import Manager
from respread.control.state.policy_cache import key_of
from respread.handlers.admission import WebhookServer
from respread.handlers.events import KopfEventSink
from respread.model import marks

log = structlog.get_logger()

LOGIN_PAUSE = 1.0


class _EndlessBackoff:
    """Pauses between kopf's retries. Were they to run out, kopf would end."""

    def __iter__(self) -> Iterator[float]:
        return itertools.chain((0.5, 1.0, 2.0), itertools.repeat(4.0))


class _NoDiffBase(kopf.DiffBaseStorage):
    """Turns off kopf's diffs, which copy each object and which no handler of ours uses."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}

    def fetch(self, **_: Any) -> None:
        return None

    def store(self, **_: Any) -> None:
        return None


def settings_for(manager: Manager, webhook: WebhookServer | None) -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.scanning.disabled = True  # it would need rights on CRDs
    settings.peering.standalone = True  # the Lease decides
    settings.persistence.diffbase_storage = _NoDiffBase()
    settings.posting.reporting_component = "respread"
    settings.posting.reporting_instance = manager.options.identity
    settings.posting.event_name_prefix = "respread-"
    settings.posting.default_backoffs = ()
    settings.posting.worker_limit = 8
    settings.posting.idle_timeout = 0.01  # An idle worker keeps other policies' Events waiting.
    settings.process.ultimate_exiting_timeout = None  # or kopf's end would kill the process
    settings.watching.server_timeout = 60
    settings.watching.client_timeout = 70
    settings.watching.chunk_size = 25  # Its pages set the peak of memory at start.
    settings.queueing.idle_timeout = 0.1
    settings.networking.request_timeout = 4
    settings.networking.error_backoffs = _EndlessBackoff()
    settings.admission.server = webhook
    return settings


def registry_for(
    manager: Manager, event_sink: KopfEventSink, plurals: Iterable[str]
) -> kopf.OperatorRegistry:
    """Registers the handlers. `plurals` names the kinds of policy to watch."""
    registry = kopf.OperatorRegistry()
    # kopf logs in again after each 401, with no pause of its own.
    pauses = itertools.chain([0.0], itertools.repeat(LOGIN_PAUSE))

    @kopf.on.login(registry=registry)
    async def login(**_: Any) -> kopf.AiohttpSession:
        await asyncio.sleep(next(pauses))
        # Sharing our transport gives kopf current tokens, and puts its writes behind the fence.
        session = manager.api.session(event_sink.count_posts)
        return kopf.AiohttpSession(server=manager.api.server, aiohttp_session=session)

    async def policy_changed(event: kopf.RawEvent, **_: Any) -> None:
        event_sink.attach()
        body: dict[str, Any] = dict(event["object"])
        if event["type"] == "DELETED":
            manager.policy_cache.discard(key_of(body))
        else:
            manager.policy_cache.receive(body)

    async def pod_created(body: kopf.Body, patch: kopf.Patch, **_: Any) -> None:
        try:
            if additions := await manager.mutator.additions(dict(body)):
                patch.spec.update(additions)
        except Exception as error:  # kopf would turn it into a refusal of the user's pod
            log.warning("passed a pod unchanged", cause=repr(error))

    for plural in plurals:
        watch = kopf.on.event(marks.GROUP, marks.VERSION, plural, id=plural, registry=registry)
        watch(policy_changed)
    if manager.registration:
        kopf.on.mutate("", "v1", "pods", operations=["CREATE"], registry=registry)(pod_created)
    return registry
