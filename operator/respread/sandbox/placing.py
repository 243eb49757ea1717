"""Creating a workload with its pods on exactly the nodes asked for."""

from collections.abc import Mapping

from respread.sandbox.api import Api, Object
from respread.sandbox.control_plane import Sandbox
from respread.sandbox.objects import is_terminating
from respread.sandbox.waiting import wait_for


def place(
    sandbox: Sandbox,
    workload: Object,
    layout: Mapping[str, int],
    namespace: str = "default",
    *,
    wait: bool = True,
) -> Object:
    """Create the workload with `layout` pods per node, and wait until they are available.

    The layout sets `replicas`, and may break any constraint. The real controller makes the pods
    from the unchanged template; they are bound while the scheduler is frozen. The pods' names
    follow the layout's order.
    """
    api = sandbox.api
    targets = [node for node, count in layout.items() for _ in range(count)]
    workload = {**workload, "spec": {**workload["spec"], "replicas": len(targets)}}
    labels = workload["spec"]["template"]["metadata"]["labels"]
    selector = ",".join(f"{key}={value}" for key, value in labels.items())
    name = workload["metadata"]["name"]
    namespace = workload["metadata"].get("namespace", namespace)

    def pods() -> list[Object]:
        return api.list("pods", namespace, labels=selector, fields="spec.nodeName=")

    def bind_new_pods() -> bool:
        new = [p for p in pods() if p["metadata"]["uid"] not in others and not is_terminating(p)]
        if len(new) < len(targets) and not _makes_one_at_a_time(created):
            return False
        new.sort(key=lambda pod: (len(pod["metadata"]["name"]), pod["metadata"]["name"]))
        for pod in new[: len(targets)]:
            bind(api, pod, targets.pop(0))
            placed.append(pod)
        return not targets

    placed: list[Object] = []
    others = {pod["metadata"]["uid"] for pod in pods()}
    sandbox.scheduler.freeze()
    try:
        created = api.apply(workload, namespace)
        wait_for(
            bind_new_pods,
            f"the pods of {name} to be created",
            60 + len(targets),
            describe=lambda: api.get(workload["kind"], name, namespace).get("status"),
        )
        if any(map(_has_host_port, placed)) or _outranks_another(api, placed):
            # Thawed, it would first see the pods unbound. It could preempt for them, or assume
            # one on another node and then forget a host port that is in use there.
            sandbox.scheduler.kill()
            sandbox.scheduler.start()
    finally:
        sandbox.scheduler.thaw()
    return wait_available(api, workload["kind"], name, namespace) if wait else created


def _makes_one_at_a_time(workload: Object) -> bool:
    return bool(workload["spec"].get("podManagementPolicy") == "OrderedReady")


def _has_host_port(pod: Object) -> bool:
    containers = (*pod["spec"]["containers"], *pod["spec"].get("initContainers", ()))
    return any(port.get("hostPort") for each in containers for port in each.get("ports", ()))


def _outranks_another(api: Api, placed: list[Object]) -> bool:
    if not placed:
        return False
    highest = max(pod["spec"]["priority"] for pod in placed)
    return any(pod["spec"]["priority"] < highest for pod in api.list("pods"))


def bind(api: Api, pod: Object, node: str) -> None:
    """Bind a pod without asking the scheduler."""
    name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
    binding = {"metadata": {"name": name}, "target": {"kind": "Node", "name": node}}
    api.request("POST", api.path("pods", name, namespace, "binding"), binding)


def wait_available(api: Api, kind: str, name: str, namespace: str, timeout: float = 90) -> Object:
    """Wait until the workload's status shows all its replicas, and no others, as available."""

    def settled() -> Object | None:
        workload = api.get(kind, name, namespace)
        status, wanted = workload.get("status", {}), workload["spec"]["replicas"]
        counts = ["replicas", "availableReplicas"]
        if "strategy" in workload["spec"]:
            counts.append("updatedReplicas")
        current = status.get("observedGeneration") == workload["metadata"]["generation"]
        return workload if current and all(status.get(c, 0) == wanted for c in counts) else None

    return wait_for(
        settled,
        f"{kind}/{name} to be available",
        timeout,
        describe=lambda: api.get(kind, name, namespace).get("status"),
    )
