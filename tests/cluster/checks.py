"""The checks, in the order in which they run. The first that fails ends the run."""

import asyncio

import click

from respread.kube.client import ApiError
from respread.kube.resources import webhook
from respread.model import marks
from respread.sandbox.objects import condition, is_ready, node_of
from tests.cluster import manifests
from tests.cluster.manifests import CLIENT, REPLICAS, SERVER
from tests.cluster.namespace import CheckFailed
from tests.cluster.observations import PodHistory, Requests

_SERVERS = f"app={SERVER}"
_MOVES = REPLICAS // 2
_PROBES = 10
# A route that is still closed after so many seconds will stay closed.
_ROUTE_TIMEOUT = 60
# So many requests show that traffic flows: before the moves, and after them.
_STEADY = 20
_ANY_SKEW = 100


async def run(namespace, workload, traffic):
    # It allows any skew for now, and keeps a cluster policy from acting on these pods.
    await namespace.add(manifests.policy(workload, _ANY_SKEW))
    await _check_webhook(namespace)
    service = await namespace.add(manifests.service(workload))
    await _crowd_one_zone(namespace, workload)
    await _check_placeholders(namespace, workload)
    if traffic:
        await namespace.add(manifests.client(workload, service["spec"]["clusterIP"]))
        start = len((await _wait_steady_traffic(namespace)).lines)
    history = await _rebalance(namespace, workload)
    _passed("nomination", judge_nominations(history))
    _passed("surge", judge_surges(history))
    if traffic:
        _passed("traffic", judge_traffic(await _wait_more_traffic(namespace), start))
    else:
        click.echo("skip  traffic: --no-traffic")


def judge_nominations(history):
    for pod, node in history.bound.items():
        if pod not in history.nominated:
            raise CheckFailed(f"replacement {pod} was not gated and nominated")
        if history.nominated[pod] != node:
            raise CheckFailed(f"{pod} was nominated to {history.nominated[pod]}, but ran on {node}")
    return f"{len(history.bound)} replacements were gated, and bound to their nominated nodes"


def judge_surges(history):
    if history.lowest_ready < REPLICAS:
        raise CheckFailed(f"Ready pods fell from {REPLICAS} to {history.lowest_ready}")
    if not len(history.released) == len(history.bound) == _MOVES:
        raise CheckFailed(
            f"{len(history.released)} pods were released and {len(history.bound)} were started,"
            f" where {_MOVES} surges would do"
        )
    return f"{REPLICAS}/0 became {_MOVES}/{_MOVES}, with never fewer than {REPLICAS} pods Ready"


def judge_traffic(requests, start):
    sent = len(requests.lines) - start
    if failed := requests.failures(start):
        raise CheckFailed(f"{len(failed)} of {sent} requests failed; the first: {failed[0]}")
    return f"none of {sent} requests failed"


def _passed(check, finding):
    click.echo(f"ok    {check}: {finding}")


async def _check_webhook(namespace):
    async def always_reached():
        for _ in range(_PROBES):
            if not await webhook.reached(namespace.api, namespace.name):
                return False
        return True

    what = "the API server to reach the webhook, on port 9443 of the operator's pods"
    await namespace.wait(always_reached, what, _ROUTE_TIMEOUT)
    _passed("webhook", f"the API server reached it {_PROBES} times in a row")


async def _crowd_one_zone(namespace, workload):
    """Starts twice the pods, so that one zone has enough, and scales the others away."""
    await namespace.add(manifests.deployment(workload, 2 * REPLICAS))
    pods = await _wait_ready(namespace, _SERVERS, 2 * REPLICAS, "server pods")
    by_zone = await _by_zone(namespace, pods)
    for pod in max(by_zone.values(), key=len)[:REPLICAS]:
        kept = {"metadata": {"annotations": {marks.DELETION_COST: "1"}}}
        await namespace.patch("Pod", pod["metadata"]["name"], kept)
    await namespace.patch("Deployment", SERVER, {"spec": {"replicas": REPLICAS}})
    pods = await _wait_ready(namespace, _SERVERS, REPLICAS, "server pods, after a scale-in,")
    if len(await _by_zone(namespace, pods)) > 1:
        raise CheckFailed("cannot gather the pods in one zone: a scale-in ignored deletion costs")


async def _check_placeholders(namespace, workload):
    zones = workload.nodes.zones
    await _set_policy(namespace, manifests.policy(workload, _ANY_SKEW, prewarm="Always"))
    pods = await _wait_ready(namespace, marks.PLACEHOLDER_FOR, len(zones), "placeholders")
    if set(found := await _by_zone(namespace, pods)) != set(zones):
        raise CheckFailed(f"the placeholders ran in {', '.join(found)}, not one in each zone")
    await _set_policy(namespace, manifests.policy(workload, _ANY_SKEW))

    async def gone():
        return not await namespace.list("Pod", labelSelector=marks.PLACEHOLDER_FOR)

    await namespace.wait(gone, "the placeholders to go")
    _passed("placeholder", "one ran in each zone, and went when the policy no longer asked for it")


async def _rebalance(namespace, workload):
    """Has the operator balance the pods, and waits until the old ones have stopped."""
    path = namespace.path("Pod")
    history = PodHistory(await namespace.api.send("GET", path, query={"labelSelector": _SERVERS}))
    watch = asyncio.create_task(history.follow(namespace.api, path, _SERVERS))

    async def balanced():
        if watch.done():
            watch.result()
        names = {pod["metadata"]["name"] for pod in await namespace.pods(_SERVERS)}
        policy = await namespace.get(marks.KIND, SERVER)
        found = condition(policy, "Balanced")
        if found.get("observedGeneration") != policy["metadata"]["generation"]:
            return False
        if found["reason"] == "BackingOff":
            raise CheckFailed(f"a move failed: {found['message']}")
        return found["status"] == "True" and len(names) == REPLICAS and names == set(history.pods)

    try:
        await _set_policy(namespace, manifests.policy(workload, max_skew=1))
        await namespace.wait(balanced, "the pods to be balanced")
    finally:
        watch.cancel()
        await asyncio.wait([watch])
    counts = [len(pods) for pods in (await _by_zone(namespace, history.pods.values())).values()]
    if counts != [_MOVES, _MOVES]:
        raise CheckFailed(f"the policy says Balanced, but the zones have {counts} pods")
    return history


async def _wait_steady_traffic(namespace):
    await _wait_ready(namespace, f"app={CLIENT}", 1, "client pod")

    async def steady():
        requests = await _requests(namespace)
        return len(requests.lines) >= _STEADY and not requests.failures(-_STEADY) and requests

    try:
        what = f"the client to print ok {_STEADY} times in a row"
        return await namespace.wait(steady, what, _ROUTE_TIMEOUT)
    except CheckFailed as error:
        last = (await _client_log(namespace)).splitlines()[-3:]
        raise CheckFailed(f"{error}\n      the client's log ends with {last}") from None


async def _wait_more_traffic(namespace):
    """A request that a stopped pod left hanging shows only once the client gives it up."""
    wanted = len((await _requests(namespace)).lines) + _STEADY

    async def more():
        requests = await _requests(namespace)
        return len(requests.lines) >= wanted and requests

    return await namespace.wait(more, "the client to go on")


async def _requests(namespace):
    await namespace.pods(f"app={CLIENT}")  # Fails if the client has ended.
    return Requests.of(await _client_log(namespace))


async def _client_log(namespace):
    path = f"{namespace.path('Pod', CLIENT)}/log"
    try:
        log = await namespace.api.raw("GET", path, query={"container": CLIENT})
    except ApiError as error:
        message = f"cannot read the client's log ({error}); see --no-traffic"
        raise ApiError(error.status, message) from None
    return log.decode(errors="replace")


async def _set_policy(namespace, policy):
    await namespace.patch(marks.KIND, SERVER, {"spec": policy["spec"]})


async def _wait_ready(namespace, labels, count, what):
    async def ready():
        pods = await namespace.pods(labels)
        return len(pods) == count and all(map(is_ready, pods)) and pods

    return await namespace.wait(ready, f"{count} {what} to be Ready")


async def _by_zone(namespace, pods):
    found = {}
    for pod in pods:
        node = await namespace.api.send("GET", f"/api/v1/nodes/{node_of(pod)}")
        found.setdefault(node["metadata"]["labels"][marks.ZONE], []).append(pod)
    return found
