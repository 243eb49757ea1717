"""Manifests from a few keyword arguments. Pods are labelled `app: <name>`; none has a namespace."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict, Unpack

from respread.sandbox.api import Object
from respread.sandbox.kubelets import READY_AFTER, TERMINATION


class PodOptions(TypedDict, total=False):
    hard: str | Sequence[str]  # Topology keys, spread with DoNotSchedule.
    soft: str | Sequence[str]  # The same, with ScheduleAnyway.
    spread: Object  # Further fields of those constraints: {"minDomains": 3}.
    requests: Mapping[str, str]
    affinity: Object
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    ready_after: float | str  # Seconds, or "never".
    termination: float | str
    container: Object  # Further fields of the container.
    pod_spec: Object  # Further fields of the pod's spec.


def pod_template(app: str, **options: Unpack[PodOptions]) -> Object:
    """A template that passes the `restricted` Pod Security level."""
    annotations = dict(options.get("annotations", {}))
    if "ready_after" in options:
        annotations[READY_AFTER] = str(options["ready_after"])
    if "termination" in options:
        annotations[TERMINATION] = str(options["termination"])
    container = {
        "name": "app",
        "image": "app:1",
        "resources": {"requests": dict(options.get("requests", {}))},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        **options.get("container", {}),
    }
    constraints = [
        {
            "topologyKey": key,
            "maxSkew": 1,
            "whenUnsatisfiable": when,
            "labelSelector": {"matchLabels": {"app": app}},
            # The API server takes minDomains on hard constraints only.
            **{
                field: value
                for field, value in options.get("spread", {}).items()
                if field != "minDomains" or when == "DoNotSchedule"
            },
        }
        for when, keys in [
            ("DoNotSchedule", options.get("hard", ())),
            ("ScheduleAnyway", options.get("soft", ())),
        ]
        for key in ([keys] if isinstance(keys, str) else keys)
    ]
    labels = {"app": app, **options.get("labels", {})}
    return {
        "metadata": _given(labels=labels, annotations=annotations or None),
        "spec": {
            "containers": [container],
            "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
            **_given(
                topologySpreadConstraints=constraints or None, affinity=options.get("affinity")
            ),
            **options.get("pod_spec", {}),
        },
    }


def pod(name: str, node: str | None = None, **options: Unpack[PodOptions]) -> Object:
    """A pod with no controller, bound to `node` if one is given."""
    template = pod_template(name, **options)
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, **template["metadata"]},
        "spec": template["spec"] | _given(nodeName=node),
    }


def deployment(
    name: str = "web",
    replicas: int = 1,
    *,
    strategy: Object | None = None,
    spec: Object | None = None,
    **options: Unpack[PodOptions],
) -> Object:
    """`strategy` is the API's own field; see `rolling`. `spec` adds fields to the spec."""
    extra = _given(strategy=strategy) | (spec or {})
    return _workload("Deployment", name, replicas, pod_template(name, **options), extra)


def rolling(max_surge: int | str, max_unavailable: int | str) -> Object:
    limits = {"maxSurge": max_surge, "maxUnavailable": max_unavailable}
    return {"type": "RollingUpdate", "rollingUpdate": limits}


def stateful_set(
    name: str = "db",
    replicas: int = 1,
    *,
    spec: Object | None = None,
    **options: Unpack[PodOptions],
) -> Object:
    extra = {"serviceName": name, **(spec or {})}
    return _workload("StatefulSet", name, replicas, pod_template(name, **options), extra)


def budget(
    app: str = "web",
    *,
    name: str | None = None,
    max_unavailable: int | str | None = None,
    min_available: int | str | None = None,
) -> Object:
    limits = _given(maxUnavailable=max_unavailable, minAvailable=min_available)
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": name or app},
        "spec": {"selector": {"matchLabels": {"app": app}}, **limits},
    }


def policy(
    name: str = "web",
    *,
    app: str | None = None,
    constraints: Sequence[str | Object] = (),
    rebalance: Object | None = None,
    **spec: Any,
) -> Object:
    """A SpreadPolicy for `app`, by default its own name, that acts with no stabilization.

    A constraint may be just a topology key. Other keywords are fields of the spec.
    """
    listed = [{"topologyKey": each} if isinstance(each, str) else each for each in constraints]
    return {
        "apiVersion": "respread.io/v1alpha1",
        "kind": "SpreadPolicy",
        "metadata": {"name": name},
        "spec": {
            "selector": {"matchLabels": {"app": app or name}},
            **_given(constraints=listed or None),
            "rebalance": {"stabilization": "0s", **(rebalance or {})},
            **spec,
        },
    }


def _workload(kind: str, name: str, replicas: int, template: Object, spec: Object) -> Object:
    return {
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"name": name, "labels": {"app": name}},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": {"app": name}},
            "template": template,
            **spec,
        },
    }


def _given(**fields: object) -> Object:
    return {key: value for key, value in fields.items() if value is not None}
