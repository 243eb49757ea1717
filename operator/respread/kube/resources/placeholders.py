"""Creates and deletes placeholders: pause pods that hold room in a domain."""

import structlog

from respread.kube.client import Api, ApiError, Json
from respread.kube.decode import KINDS
from respread.kube.refusals import write_unless
from respread.kube.resources import pods
from respread.model import marks, units
from respread.model.objects import Owner, Pod
from respread.model.plan import Placeholder
from respread.model.selector import NodeTerm, Requirement, Selector
from respread.model.shape import PodTerm, Shape

log = structlog.get_logger()

# What cluster-autoscaler posts on a pod. Karpenter's reasons are the scheduler's too.
_SCALE_UP_REASONS = ("NotTriggerScaleUp", "FailedScaleUp", "TriggeredScaleUp")
_MAX_EVENTS_READ = 100
_MAX_QUOTED_LENGTH = 350


async def create(
    api: Api, namespace: str, policy: Owner, placeholder: Placeholder, image: str
) -> bool:
    """Create the placeholder. Return False if it is there already."""
    kind = KINDS["Pod"]
    request = api.send("POST", kind.path(namespace), manifest(policy, placeholder, image))
    path = kind.path(namespace, placeholder.name)
    return await write_unless(api, path, request, lambda live: live is not None)


async def delete(api: Api, pod: Pod) -> None:
    body = {"preconditions": {"uid": pod.uid}}
    await pods.write(api, pod, api.send("DELETE", pods.path(pod), body))


async def annotate(api: Api, pod: Pod, placeholder: Placeholder) -> None:
    """Tell cluster-autoscaler whether it may evict a placeholder that exists."""
    annotations: dict[str, str | None] = {
        marks.SAFE_TO_EVICT: "true" if placeholder.safe_to_evict else None
    }
    await pods.annotate(api, pod, annotations)


async def autoscaler_event(api: Api, pod: Pod) -> str | None:
    """Return a node autoscaler's latest Event about the pod, if one can be read."""
    query = {"fieldSelector": f"involvedObject.uid={pod.uid}", "limit": str(_MAX_EVENTS_READ)}
    try:
        found = await api.send("GET", f"/api/v1/namespaces/{pod.namespace}/events", query=query)
    except ApiError as error:
        log.warning("cannot read Events", namespace=pod.namespace, pod=pod.name, cause=str(error))
        return None
    events = filter(_from_an_autoscaler, found.get("items") or ())
    latest = max(events, key=_last_seen, default=None)
    return latest and f"{latest.get('reason')}: {latest.get('message')}"[:_MAX_QUOTED_LENGTH]


def _from_an_autoscaler(event: Json) -> bool:
    component = event.get("source", {}).get("component") or event.get("reportingComponent", "")
    return event.get("reason") in _SCALE_UP_REASONS or "karpenter" in component


def _last_seen(event: Json) -> str:
    return str(event.get("lastTimestamp") or event.get("eventTime") or "")


def manifest(policy: Owner, placeholder: Placeholder, image: str) -> Json:
    shape = placeholder.shape
    domain = Requirement(placeholder.topology_key, "In", (placeholder.domain,))
    affinity: Json = {"nodeAffinity": _required({"nodeSelectorTerms": _node_terms(shape, domain)})}
    if shape.anti_affinity:
        affinity["podAntiAffinity"] = _required([_pod_term(term) for term in shape.anti_affinity])
    annotations = {"sidecar.istio.io/inject": "false", "linkerd.io/inject": "disabled"}
    if placeholder.safe_to_evict:
        annotations[marks.SAFE_TO_EVICT] = "true"
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": placeholder.name,
            "labels": dict(placeholder.labels),
            "annotations": annotations,
            "ownerReferences": [pods.controller_reference(policy)],
        },
        "spec": {
            "priorityClassName": marks.PLACEHOLDER_PRIORITY_CLASS,
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "nodeSelector": {placeholder.topology_key: placeholder.domain},
            "affinity": affinity,
            "tolerations": [
                {"key": t.key, "operator": t.operator, "value": t.value, "effect": t.effect}
                for t in shape.tolerations
            ],
            # No runAsUser: OpenShift refuses one outside the namespace's range.
            "securityContext": {
                "runAsNonRoot": True,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "containers": [
                {
                    "name": "pause",
                    "image": image,
                    "resources": _resources(shape),
                    "securityContext": {
                        "allowPrivilegeEscalation": False,
                        "readOnlyRootFilesystem": True,
                        "capabilities": {"drop": ["ALL"]},
                    },
                }
            ],
        },
    }


def _required(value: object) -> Json:
    return {"requiredDuringSchedulingIgnoredDuringExecution": value}


def _resources(shape: Shape) -> Json:
    requests, limits = dict(shape.requests), dict(shape.limits)
    for name, value in requests.items():
        if "/" in name or name.startswith("hugepages-"):
            limits[name] = value  # these cannot be overcommitted
        elif name in limits:
            limits[name] = max(limits[name], value)
    # A limit with no request would become the request.
    limits = {name: value for name, value in limits.items() if name in requests}
    return {
        side: {name: units.spelled(name, value) for name, value in amounts.items()}
        for side, amounts in (("requests", requests), ("limits", limits))
    }


def _expressions(*requirements: Requirement) -> list[Json]:
    return [
        {"key": r.key, "operator": r.operator, "values": list(r.values)}
        for r in dict.fromkeys(requirements)
    ]


def _node_terms(shape: Shape, domain: Requirement) -> list[Json]:
    always = (*shape.node_selector.requirements, domain)
    return [
        {
            "matchExpressions": _expressions(*term.labels.requirements, *always),
            "matchFields": _expressions(*term.fields.requirements),
        }
        for term in shape.node_affinity or (NodeTerm(),)
    ]


def _label_selector(selector: Selector | None) -> Json | None:
    return None if selector is None else {"matchExpressions": _expressions(*selector.requirements)}


def _pod_term(term: PodTerm) -> Json:
    return {
        "topologyKey": term.topology_key,
        "labelSelector": _label_selector(term.selector),
        "namespaces": list(term.namespaces),
        "namespaceSelector": _label_selector(term.namespace_selector),
    }
