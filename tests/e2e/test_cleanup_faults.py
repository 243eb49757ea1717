"""A cleanup outlasts a passing fault of the API server, and ends on a lasting one."""

import asyncio
import contextlib
import threading
import time

import pytest

from respread.control.cleanup import cleanup
from respread.control.state.cluster_state import ClusterState
from respread.control.workqueue import Tasks
from respread.kube import leader_election
from respread.kube.client import Api, ApiError
from respread.kube.resources.records import RecordStore, name_of
from respread.model import marks
from respread.model.history import HISTORY_LABEL
from respread.model.pause import PAUSE_NAME
from respread.model.records import Record
from respread.sandbox.audit import SYSTEM_NAMESPACE as SYSTEM
from respread.sandbox.runner import RESPREAD
from tests.e2e.faults import throttled
from tests.e2e.kit import pod
from tests.e2e.kit.moves import names
from tests.e2e.kit.tripwire import Tripwire
from tests.packaging.rendering import run as run_program


@pytest.fixture(autouse=True)
def _no_leader(cluster, installed):
    cluster.api.delete("leases", "respread", SYSTEM)
    cluster.cleanup.callback(cluster.api.delete, "leases", "respread", SYSTEM)


def connected(cluster, proxy=None):
    kubeconfig = cluster.sandbox.kubeconfig_for(SYSTEM, "respread", proxy and proxy.url)
    return Api.connect(str(kubeconfig), None, "test")


def lose_one_answer(api, method, words):
    """The first such request reaches the server, and its answer is lost. Returns a log of that."""
    raw, lost = api.raw, []

    async def lossy(verb, path, *args, **options):
        answer = await raw(verb, path, *args, **options)
        if not lost and verb == method and words in path:
            lost.append(path)
            raise ApiError(0, "the connection was reset")
        return answer

    api.raw = lossy
    return lost


@contextlib.asynccontextmanager
async def failed_watches(api, proxy):
    proxy.cut()
    state, tasks = ClusterState(api), Tasks()
    tasks.spawn(state.run())
    try:
        assert await state.wait_for(lambda: all(watch.error for watch in state.watches), 30)
        yield state
    finally:
        await tasks.cancel()


@pytest.mark.parametrize("words", ["deployments", "leases", "configmaps", "mutatingwebhook"])
def test_an_early_request_is_tried_again(cluster, words):
    async def run():
        async with connected(cluster) as api:
            lost, said = lose_one_answer(api, "GET", words), []
            await cleanup(api, SYSTEM, "test", said.append)
            assert lost
            assert said[-1].startswith("Resolved 0 moves")

    lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease"}
    cluster.api.apply(lease | {"metadata": {"name": "respread"}}, SYSTEM)
    asyncio.run(run())


def test_a_throttled_request_waits_for_as_long_as_the_server_asks(cluster):
    sent, asked = [], []

    async def run(throttle):
        async with connected(cluster) as api:
            raw = api.raw

            async def timed(*args, **options):
                sent.append(time.monotonic())
                if asked:
                    throttle.close()
                try:
                    return await raw(*args, **options)
                except ApiError as error:
                    asked.append(error.retry_after)
                    raise

            api.raw = timed
            await cleanup(api, SYSTEM, "test", print)

    with contextlib.ExitStack() as throttle:
        throttle.enter_context(throttled(cluster, ["deployments", "pods/eviction"]))
        asyncio.run(run(throttle))
    assert sent[1] - sent[0] >= asked[0] >= 1


@pytest.mark.parametrize("cut", [True, False], ids=["connection lost", "refused"])
def test_the_history_and_the_pause_go_though_their_deletions_fail_at_first(cluster, proxy, cut):
    def fail(request):
        if request["operation"] != "DELETE" or request["name"] not in faults:
            return None
        faults.remove(request["name"])
        if cut:
            proxy.cut()
            proxy.restore()
        return 503

    stored = {"history-000001": {HISTORY_LABEL: "true"}, PAUSE_NAME: {}}
    for name, labels in stored.items():
        metadata = {"name": name, "labels": labels}
        cluster.api.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}, SYSTEM)
        cluster.cleanup.callback(cluster.api.delete, "configmaps", name, SYSTEM)
    faults = 2 * list(stored)  # aiohttp itself repeats a deletion once if its connection is lost.
    Tripwire(cluster).intercept = fail
    kubeconfig = cluster.sandbox.kubeconfig_for(SYSTEM, "respread", proxy.url)
    run_program(*RESPREAD, "cleanup", "--kubeconfig", kubeconfig)
    assert not faults
    assert not names(cluster.api.list("configmaps", SYSTEM)) & set(stored)


def test_a_record_goes_though_its_deletion_fails_at_first(cluster):
    def fail(request):
        return faults.pop() if request["operation"] == "DELETE" and faults else None

    async def run():
        async with connected(cluster) as api:
            await RecordStore(api, SYSTEM).save(record)
            await cleanup(api, SYSTEM, "test", print)

    record, faults = Record(namespace=cluster.namespace, group="Deployment/web"), [503]
    name = name_of(record.namespace, record.group)
    cluster.cleanup.callback(cluster.api.delete, "configmaps", name, SYSTEM)
    Tripwire(cluster).intercept = fail
    asyncio.run(run())
    assert not faults
    assert name not in names(cluster.api.list("configmaps", SYSTEM))


def test_a_slow_write_of_a_cost_holds_up_no_other(cluster):
    def hold_the_first(request):
        if request["name"] == "web-0":
            overtaken.append(last_written.wait(3))
        elif request["name"] == "web-19":
            last_written.set()

    async def run():
        async with connected(cluster) as api:
            await cleanup(api, SYSTEM, "test", said.append)

    last_written, overtaken, said = threading.Event(), [], []
    for number in range(20):
        made = pod(f"web-{number}", pod_spec={"schedulingGates": [{"name": "example.com/gate"}]})
        made["metadata"]["annotations"] = {marks.DELETION_COST: "1", marks.OUR_COST: "1"}
        cluster.apply(made)
    Tripwire(cluster).intercept = hold_the_first
    asyncio.run(run())
    assert overtaken == [True]
    assert "20 deletion costs" in said[-1]
    assert not any(each["metadata"].get("annotations") for each in cluster.list("pods"))


def test_a_take_over_that_lands_unanswered_still_waits_for_the_deposed_leader(cluster, monkeypatch):
    async def run():
        async with connected(cluster) as api:
            assert await leader_election.LeaderElector(api, SYSTEM, "leader").attempt()
            lost, began = lose_one_answer(api, "PUT", "leases"), time.monotonic()
            await cleanup(api, SYSTEM, "test", print, take_over=True)
            assert lost
            assert time.monotonic() - began > leader_election.DURATION

    monkeypatch.setattr(leader_election, "DURATION", 8)
    asyncio.run(run())


def test_a_take_over_that_conflicts_with_its_own_first_try_still_waits(cluster, monkeypatch):
    async def run():
        async with connected(cluster) as api:
            leader = leader_election.LeaderElector(api, SYSTEM, "leader")
            assert await leader.attempt()
            raw = api.raw

            async def repeated(verb, *args, **options):  # as aiohttp does on a lost connection
                if verb == "PUT":
                    api.raw = raw
                    await raw(verb, *args, **options)
                return await raw(verb, *args, **options)

            api.raw = repeated
            await leader_election.LeaderElector(api, SYSTEM, "test").take_over()
            assert not leader.held

    monkeypatch.setattr(leader_election, "TRUSTED", 4.0)
    monkeypatch.setattr(leader_election, "DURATION", 5)
    asyncio.run(run())


def test_a_watch_that_failed_and_now_awaits_a_long_list_does_not_end_it(cluster, proxy):
    async def run():
        async with connected(cluster, proxy) as api, failed_watches(api, proxy) as state:
            await api.bulk_turn.acquire()  # as a large cluster's list of pods does
            proxy.restore()
            asyncio.get_running_loop().call_later(8, api.bulk_turn.release)
            await cleanup(api, SYSTEM, "test", print, watched=state)

    asyncio.run(run())


def test_a_watch_that_keeps_failing_ends_it(cluster, proxy):
    async def run():
        async with (
            connected(cluster) as api,
            connected(cluster, proxy) as cut_off,
            failed_watches(cut_off, proxy) as state,
            asyncio.timeout(30),
        ):
            await cleanup(api, SYSTEM, "test", print, watched=state)

    with pytest.raises(ApiError, match="cannot reach"):
        asyncio.run(run())
