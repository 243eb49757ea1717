"""The cluster cache on its own, for faults that take the whole operator too long to meet."""

import asyncio
import socket
from functools import partial

from respread.control.state.cluster_state import ClusterState
from respread.control.state.live_check import LiveCheck
from respread.control.state.policy_cache import PolicyCache
from respread.kube import batching, decode, reflector, transport
from respread.kube.decode import KINDS, DecodeError
from respread.model.objects import Owner
from respread.model.policy import InvalidPolicy, Policy
from tests.e2e.kit import deployment, pod, policy


def with_state(cluster, story, server=None):
    async def run():
        async with cluster.as_operator("cache", server) as api, asyncio.timeout(30):
            state = ClusterState(api)
            policy_cache = PolicyCache(api, state)
            tasks = [asyncio.create_task(each.run()) for each in (state, policy_cache)]
            try:
                await state.wait_for(lambda: state.synced and policy_cache.synced())
                await story(state, state.snapshot)
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks)

    asyncio.run(run())


def test_a_live_check_brings_in_a_workload_that_the_cache_lacks(cluster, installed, proxy):
    async def story(state, snapshot):
        proxy.mute_watches()
        web = Owner("Deployment", "web", cluster.apply(deployment(replicas=0))["metadata"]["uid"])
        async with cluster.as_operator("check") as api:
            live_check = LiveCheck(api, state)
            live_check.workload(cluster.namespace, web)
            assert not await live_check.holds()
        await state.wait_for(lambda: snapshot.workload(cluster.namespace, web))

    with_state(cluster, story, proxy.url)


def test_a_dead_watch_is_noticed_with_nothing_else_to_show_it(
    cluster, installed, proxy, monkeypatch
):
    monkeypatch.setattr(reflector, "WATCH_SECONDS", 3)
    monkeypatch.setattr(reflector, "STALL_MARGIN", 0.5)
    cluster.add_zones("a")

    async def story(state, snapshot):
        proxy.mute_watches()
        cluster.api.delete("nodes", "a1")
        await state.wait_for(lambda: not state.synced)
        assert "a1" in snapshot.nodes
        await state.wait_for(lambda: state.synced and not snapshot.nodes)

    with_state(cluster, story, proxy.url)


def test_an_object_that_turns_unreadable_leaves_no_ghost(cluster, installed, monkeypatch):
    cluster.add_zones("a")

    def unreadable(_):
        raise DecodeError("a field of some later version")

    async def story(state, snapshot):
        assert "a1" in snapshot.nodes
        monkeypatch.setattr(KINDS["Node"], "decode", unreadable)
        cluster.api.delete("nodes", "a1")
        await state.wait_for(lambda: not snapshot.nodes)

    with_state(cluster, story)


def test_a_policy_that_breaks_the_decoder_holds_up_no_other(cluster, installed, monkeypatch):
    cluster.apply(policy("odd"), policy("plain"))
    real = decode.policy
    monkeypatch.setattr(
        decode, "policy", lambda body: 1 / 0 if body["metadata"]["name"] == "odd" else real(body)
    )

    async def story(_, snapshot):
        held = {name: type(item) for name, item in snapshot.policies.on(cluster.namespace).items()}
        assert held == {"odd": InvalidPolicy, "plain": Policy}

    with_state(cluster, story)


def test_the_kernel_probes_a_silent_connection(cluster, installed):
    async def story(state, _):
        nodes = next(each for each in state.watches if each.kind == "Node")
        query = {"watch": "true", "resourceVersion": nodes._version}
        async with nodes._api.open("GET", "/api/v1/nodes", query=query) as response:
            used = response.connection.transport.get_extra_info("socket")
            assert used.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
            assert (
                used.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE) < reflector.WATCH_SECONDS
            )

    with_state(cluster, story)


def test_a_retired_pool_outlasts_the_longest_watch():
    longest = reflector.WATCH_SECONDS * (reflector.LONGER + 1 / 3) + reflector.STALL_MARGIN
    assert longest < transport.DRAINING


def test_a_batched_watch_delivers_its_last_event(cluster, installed, monkeypatch):
    monkeypatch.setattr(batching, "BUSY", -1)

    async def story(state, snapshot):
        for count in range(1, 4):
            cluster.apply(pod(f"web-{count}"))
            here = partial(snapshot.pods.find, cluster.namespace, f"web-{count}")
            assert await state.wait_for(here, reflector.WATCH_SECONDS / 2)

    with_state(cluster, story)
