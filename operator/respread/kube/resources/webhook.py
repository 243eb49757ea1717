"""Registers the webhook in the MutatingWebhookConfiguration, and probes that it is reached."""

import base64
from collections.abc import Callable, Collection
from datetime import UTC, datetime

from respread.kube.client import Api, ApiError, Json, tolerating
from respread.kube.decode import KINDS

CONFIGURATION = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/respread"
SERVICE = "respread-webhook"
NAME = "pods.respread.io"
PATH = "/pods"
# The second entry, which delays the deletion of the operator's namespace or account.
UNINSTALL_NAME = "uninstall.respread.io"
UNINSTALL_PATH = "/uninstall"
UNINSTALL_TIMEOUT = 30  # the most that Kubernetes allows
ACCOUNT = "respread"
NAMESPACE_NAME = "kubernetes.io/metadata.name"

# The probe is a dry run that our webhook refuses. A refusal gets through to us whatever the
# namespace's quotas and admission rules would have said later.
PROBE_POD = "respread-webhook-probe"
PROBE_ANSWER = "the respread webhook was reached"


def client_config(namespace: str, url: str | None, bundle: bytes, path: str = PATH) -> Json:
    service = {"namespace": namespace, "name": SERVICE, "path": path, "port": 443}
    address = {"url": url.rstrip("/") + path} if url else {"service": service}
    return {**address, "caBundle": base64.b64encode(bundle).decode()}


async def register(api: Api, client: Json, namespaces: Collection[str]) -> None:
    """Write our entry if it differs. With no namespace, there is no entry."""
    await _update(
        api, NAME, lambda current: _entry(client, namespaces, current) if namespaces else {}
    )


async def register_uninstall(api: Api, client: Json, namespace: str) -> None:
    await _update(api, UNINSTALL_NAME, lambda current: _uninstall_entry(client, namespace, current))


async def trusted(api: Api) -> bytes:
    """Return the certificates that API servers now accept from the webhook."""
    hooks: list[Json] = []
    with tolerating(403, 404):  # `register` reports it, and the replica still gets ready.
        hooks = (await api.send("GET", CONFIGURATION)).get("webhooks") or []
    # The entry for pods counts first: the other can be refused for good, and so be out of date.
    ours = (hook for name in (NAME, UNINSTALL_NAME) for hook in hooks if hook["name"] == name)
    return base64.b64decode(next((hook["clientConfig"].get("caBundle", "") for hook in ours), ""))


async def unchanged_for(api: Api) -> float:
    """Return the seconds since the configuration was last written, or 0 if that is not known."""
    writes: list[Json] = []
    with tolerating(403, 404):
        writes = (await api.send("GET", CONFIGURATION))["metadata"].get("managedFields") or []
    now = datetime.now(UTC)
    times = (datetime.fromisoformat(write["time"]) for write in writes if "time" in write)
    return (now - max(times, default=now)).total_seconds()


async def unregister(api: Api) -> None:
    with tolerating(404):
        for name in (NAME, UNINSTALL_NAME):
            await _update(api, name, lambda current: {})


async def _update(api: Api, name: str, entry_for: Callable[[Json], Json]) -> None:
    """Set the fields of one entry, or remove it if there are none. Other entries stay."""
    live = await api.send("GET", CONFIGURATION)
    hooks = live.get("webhooks") or []
    current: Json = next((hook for hook in hooks if hook["name"] == name), {})
    entry = entry_for(current)
    updated = current | entry if entry else {}
    if updated == current:
        return
    wanted = [hook for hook in hooks if hook["name"] != name] + ([updated] if updated else [])
    version = {"resourceVersion": live["metadata"]["resourceVersion"]}
    await api.patch(CONFIGURATION, {"metadata": version, "webhooks": wanted or None})


def _uninstall_entry(client: Json, namespace: str, current: Json) -> Json:
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["DELETE"], "scope": "*"}
    ours = f"request.name in ['{namespace}', '{ACCOUNT}']"
    selector = {"matchLabels": {NAMESPACE_NAME: namespace}}
    return {
        "name": UNINSTALL_NAME,
        "admissionReviewVersions": ["v1"],
        "clientConfig": client,
        "rules": [rule | {"resources": ["namespaces", "serviceaccounts"]}],
        "namespaceSelector": current.get("namespaceSelector", {}) | selector,
        "matchConditions": [{"name": "the-operators-own", "expression": ours}],
        "failurePolicy": "Ignore",
        "timeoutSeconds": UNINSTALL_TIMEOUT,
        "sideEffects": "NoneOnDryRun",
    }


def _entry(client: Json, namespaces: Collection[str], current: Json) -> Json:
    ours = {"key": NAMESPACE_NAME, "operator": "In", "values": sorted(namespaces)}
    selector = current.get("namespaceSelector", {})
    # Some providers add expressions of their own, and would add them again if we removed them.
    expressions = [
        ours if (found["key"], found["operator"]) == (NAMESPACE_NAME, "In") else found
        for found in selector.get("matchExpressions", ())
    ]
    if ours not in expressions:
        expressions.insert(0, ours)
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
    return {
        "name": NAME,
        "admissionReviewVersions": ["v1"],
        "clientConfig": client,
        "rules": [rule | {"operations": ["CREATE"], "scope": "Namespaced"}],
        "namespaceSelector": selector | {"matchExpressions": expressions},
        "failurePolicy": "Ignore",
        "timeoutSeconds": 2,
        "sideEffects": "None",
    }


async def reached(api: Api, namespace: str) -> bool:
    container = {"name": "probe", "image": "probe"}
    body = {"metadata": {"name": PROBE_POD}, "spec": {"containers": [container]}}
    try:
        await api.send("POST", KINDS["Pod"].path(namespace), body, query={"dryRun": "All"})
    except ApiError as error:
        if error.retryable and error.status != 500:
            raise
        return PROBE_ANSWER in str(error)
    return False
