"""Caches policies with their stored statuses, and puts the policies in the snapshot.

kopf delivers their content, but says neither when it has delivered them all nor which were
deleted while its watch was down. So a metadata-only watch lists those that exist.
"""

import asyncio
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import msgspec
import structlog

from respread.control.state.cluster_policies import ClusterPolicies
from respread.control.state.cluster_state import ClusterState, Metadata, PartialObject
from respread.kube import decode
from respread.kube.client import Api, ApiError, Json
from respread.kube.reflector import Reflector
from respread.model import marks
from respread.model.cluster_policy import ClusterStatus
from respread.model.keys import PolicyKey, is_cluster_policy, kind_and_name, qualified_name
from respread.model.objects import UnreadableKind
from respread.model.policy import InvalidPolicy, Policy
from respread.model.status import Status

log = structlog.get_logger()

KOPF_TIMEOUT = 1.0  # how long to wait for kopf before fetching a policy directly
NO_CRD = f"the CRD {marks.PLURAL}.{marks.GROUP} is not installed; apply respread's manifests"
NO_CLUSTER_POLICIES = (
    f"serving no {marks.CLUSTER_KIND}: that needs the CRD {marks.CLUSTER_PLURAL}.{marks.GROUP}"
    " and the right to read it; apply respread's manifests"
)
_CLUSTER_PATH = f"/apis/{marks.API_VERSION}/{marks.CLUSTER_PLURAL}"


def key_of(body: Json) -> PolicyKey:
    metadata = body["metadata"]
    name = qualified_name(body.get("kind", marks.KIND), metadata["name"])
    return PolicyKey(metadata.get("namespace", ""), name)


def policy_path(key: PolicyKey) -> str:
    if is_cluster_policy(key.name):
        return f"{_CLUSTER_PATH}/{kind_and_name(key.name)[1]}"
    return f"/apis/{marks.API_VERSION}/namespaces/{key.namespace}/{marks.PLURAL}/{key.name}"


class _Body(NamedTuple):
    version: int
    policy: Policy | InvalidPolicy
    status: Status | None


def _read(body: Json) -> Policy | InvalidPolicy:
    try:
        return decode.policy(body)
    except Exception as error:  # Left unread, it would keep every replica from leading.
        log.exception("cannot read a policy")
        known = msgspec.convert(body, PartialObject).metadata
        identity = msgspec.structs.asdict(known) | key_of(body)._asdict()
        return InvalidPolicy(error=f"spec: {error!r}", **identity)


class _ListingStore:
    """Passes on the metadata of one kind's policies, and None for each that is gone."""

    def __init__(
        self,
        kind: str,
        known: Callable[[], Iterable[PolicyKey]],
        on_entry: Callable[[PolicyKey, Metadata | None], None],
    ) -> None:
        self._kind, self._known, self._on_entry = kind, known, on_entry
        self._unseen: set[PolicyKey] = set()

    def begin_list(self) -> None:
        self._unseen = {key for key in self._known() if kind_and_name(key.name)[0] == self._kind}

    def put(self, raw: msgspec.Raw) -> None:
        key, entry = self._decode(raw)
        self._unseen.discard(key)
        self._on_entry(key, entry)

    def remove(self, raw: msgspec.Raw) -> None:
        self._on_entry(self._decode(raw)[0], None)

    def end_list(self) -> None:
        while self._unseen:
            self._on_entry(self._unseen.pop(), None)

    def _decode(self, raw: msgspec.Raw) -> tuple[PolicyKey, Metadata]:
        entry = msgspec.json.decode(raw, type=PartialObject).metadata
        return PolicyKey(entry.namespace, qualified_name(self._kind, entry.name)), entry


class PolicyCache:
    def __init__(
        self, api: Api, state: ClusterState, operator_namespace: str = marks.SYSTEM_NAMESPACE
    ) -> None:
        self._api = api
        self._state = state
        self._existing: dict[PolicyKey, Metadata] = {}
        self._bodies: dict[PolicyKey, _Body] = {}
        self.cluster_policies = ClusterPolicies(state, operator_namespace)
        self._lagging: set[PolicyKey] = set()
        self._behind = asyncio.Event()
        self._readable_changed = asyncio.Event()
        # Called for a policy whose stored status may have changed.
        self.status_listeners: list[Callable[[PolicyKey], None]] = []
        path = f"/apis/{marks.API_VERSION}/{marks.PLURAL}"
        self.stores = {
            kind: _ListingStore(kind, lambda: {*self._existing, *self._bodies}, self._note_entry)
            for kind in marks.POLICY_KINDS
        }

        def watch(kind: str, path: str, **options: Any) -> Reflector:
            store = self.stores[kind]
            return Reflector(api, kind, path, store, state.notify, metadata_only=True, **options)

        self._cluster_watch = watch(
            marks.CLUSTER_KIND, _CLUSTER_PATH, on_readable=self._note_readable
        )
        state.watches += [watch(marks.KIND, path, if_missing=NO_CRD), self._cluster_watch]

    def reads_cluster_policies(self) -> bool | None:
        """Returns whether that CRD is installed and may be read, or None while it is unknown."""
        if not self._cluster_watch.synced:
            return None
        return marks.CLUSTER_KIND not in self._state.snapshot.unreadable

    async def until_readable_changes(self) -> None:
        """Returns when `reads_cluster_policies` has turned from true to false, or back."""
        self._readable_changed.clear()
        await self._readable_changed.wait()

    def _note_readable(self, readable: bool) -> None:
        self._readable_changed.set()
        if readable:
            self._state.remove(UnreadableKind(name=marks.CLUSTER_KIND))
        else:
            log.warning(NO_CLUSTER_POLICIES)
            self._state.put(UnreadableKind(name=marks.CLUSTER_KIND))

    def synced(self, namespace: str | None = None) -> bool:
        """Returns whether every policy is in the snapshot, so that overlaps can be judged."""
        return not any(
            namespace is None or key.namespace in ("", namespace) for key in self._lagging
        )

    def status(self, key: PolicyKey) -> Status | None:
        return self._bodies[key].status if key in self._bodies else None

    def receive(self, body: Json) -> None:
        """Takes in a policy from kopf, or from the answer to a request."""
        metadata, key = body["metadata"], key_of(body)
        version, known = int(metadata["resourceVersion"]), self._bodies.get(key)
        if known and known.version >= version and key not in self._lagging:
            if known.version > version:  # This may be a write of ours, overwritten already.
                self._status_changed(key)
            return
        try:
            kind = Status if key.namespace else ClusterStatus
            status = msgspec.convert(body.get("status"), kind | None)
        except msgspec.ValidationError:
            status = None
        # Most updates are of the status, and checking a spec is the costly part.
        spec_of = metadata["uid"], metadata.get("generation")
        same = known and spec_of == (known.policy.uid, known.policy.generation)
        self._bodies[key] = _Body(version, known.policy if known and same else _read(body), status)
        if known and status != known.status:
            self._status_changed(key)
        if not same or key in self._lagging:
            self._update_snapshot(key)

    def _status_changed(self, key: PolicyKey) -> None:
        for listener in self.status_listeners:
            listener(key)

    def discard(self, key: PolicyKey) -> None:
        if key not in self._existing:
            self._bodies.pop(key, None)

    async def run(self) -> None:
        while True:
            await self._behind.wait()
            self._behind.clear()
            overdue = set(self._lagging)
            await asyncio.sleep(KOPF_TIMEOUT)
            for key in overdue:
                try:
                    if key in self._lagging and (body := await self._api.find(policy_path(key))):
                        self.receive(body)
                except ApiError as error:
                    log.warning("cannot fetch a policy", policy="/".join(key), cause=str(error))
                    break
                except Exception:  # One tenant's policy must not end the process.
                    log.exception("cannot take in a policy", policy="/".join(key))
            if self._lagging:
                self._behind.set()

    def _note_entry(self, key: PolicyKey, entry: Metadata | None) -> None:
        if entry is None:
            self._forget(key)
        elif self._existing.get(key) != entry:
            self._existing[key] = entry
            self._update_snapshot(key)

    def _forget(self, key: PolicyKey) -> None:
        entry = self._existing.pop(key, None)
        # kopf may be ahead of our watch, with a new policy of the same name.
        if key in self._bodies and (entry is None or entry.uid == self._bodies[key].policy.uid):
            del self._bodies[key]
        self._update_snapshot(key)

    def _update_snapshot(self, key: PolicyKey) -> None:
        # Pods that were applied with a policy must not miss its first status.
        self._state.batcher.release()
        entry, body = self._existing.get(key), self._bodies.get(key)
        target = self._state if key.namespace else self.cluster_policies
        cached = self._state.snapshot.policies.find(*key) or self.cluster_policies.find(key.name)
        self._lagging.discard(key)
        if cached and (entry is None or entry.uid != cached.uid):
            target.remove(cached)
        policy = body.policy if entry and body and body.policy.uid == entry.uid else None
        if policy:
            target.put(policy)
        if policy and not key.namespace:  # If it covers no namespace, no plan will prompt a status.
            self._status_changed(key)
        if entry and (policy is None or policy.generation < entry.generation):
            self._lagging.add(key)
            self._behind.set()
        self._state.notify()
