"""The picture on its own, for faults that take the whole operator too long to meet."""

import asyncio
import socket

from respread.control.inbox import Inbox
from respread.control.picture import Picture
from respread.kube import decode, transport, watch
from respread.kube.decode import KINDS, DecodeError
from respread.model.policy import InvalidPolicy, Policy
from tests.e2e.kit import policy


def with_picture(cluster, story, server=None):
    async def run():
        async with cluster.as_operator("picture", server) as api, asyncio.timeout(30):
            picture = Picture(api)
            inbox = Inbox(api, picture)
            tasks = [asyncio.create_task(each.run()) for each in (picture, inbox)]
            try:
                await picture.until(lambda: picture.fresh and inbox.settled())
                await story(picture, picture.snapshot)
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks)

    asyncio.run(run())


def test_a_dead_watch_is_noticed_with_nothing_else_to_show_it(
    cluster, installed, proxy, monkeypatch
):
    monkeypatch.setattr(watch, "WATCH_SECONDS", 3)
    monkeypatch.setattr(watch, "STALL_MARGIN", 0.5)
    cluster.add_zones("a")

    async def story(picture, snapshot):
        proxy.mute_watches()
        cluster.api.delete("nodes", "a1")
        await picture.until(lambda: not picture.fresh)
        assert "a1" in snapshot.nodes
        await picture.until(lambda: picture.fresh and not snapshot.nodes)

    with_picture(cluster, story, proxy.url)


def test_an_object_that_turns_unreadable_leaves_no_ghost(cluster, installed, monkeypatch):
    cluster.add_zones("a")

    def unreadable(_):
        raise DecodeError("a field of some later version")

    async def story(picture, snapshot):
        assert "a1" in snapshot.nodes
        monkeypatch.setattr(KINDS["Node"], "decode", unreadable)
        cluster.api.delete("nodes", "a1")
        await picture.until(lambda: not snapshot.nodes)

    with_picture(cluster, story)


def test_a_policy_that_breaks_the_decoder_holds_up_no_other(cluster, installed, monkeypatch):
    cluster.apply(policy("odd"), policy("plain"))
    real = decode.policy
    monkeypatch.setattr(
        decode, "policy", lambda body: 1 / 0 if body["metadata"]["name"] == "odd" else real(body)
    )

    async def story(_, snapshot):
        held = {name: type(item) for name, item in snapshot.policies.on(cluster.namespace).items()}
        assert held == {"odd": InvalidPolicy, "plain": Policy}

    with_picture(cluster, story)


def test_the_kernel_probes_a_silent_connection(cluster, installed):
    async def story(picture, _):
        nodes = next(each for each in picture.watches if each.kind == "Node")
        query = {"watch": "true", "resourceVersion": nodes._version}
        async with nodes._api.open("GET", "/api/v1/nodes", query=query) as response:
            used = response.connection.transport.get_extra_info("socket")
            assert used.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
            assert used.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE) < watch.WATCH_SECONDS

    with_picture(cluster, story)


def test_a_retired_pool_outlasts_the_longest_watch():
    longest = watch.WATCH_SECONDS * (watch.LONGER + 1 / 3) + watch.STALL_MARGIN
    assert longest < transport.DRAINING
