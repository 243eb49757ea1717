"""When the events of a busy watch wait in their socket, and what ends the wait."""

import asyncio
import select
import socket

import pytest

from respread.control.state.cluster_state import ClusterState
from respread.control.state.policy_cache import PolicyCache
from respread.kube import batching
from respread.kube.batching import BUSY, INTERVAL, Batcher
from tests.control.virtual_time import on_virtual_time


@pytest.fixture
def link():
    """The two ends of a TCP connection on loopback."""
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_connection(server.getsockname()) as ours,
        server.accept()[0] as theirs,
    ):
        yield ours, theirs


def holds(source):
    return source.getsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT) > 1


def wakes(source):
    return select.select([source], [], [], 30)[0] == [source]


async def after_a_second_of(events, source):
    batcher = Batcher()
    batcher.note(events, source)
    await asyncio.sleep(1)
    batcher.note(1, source)
    return batcher


@on_virtual_time
async def test_a_quiet_watch_is_never_held(link):
    await after_a_second_of(BUSY, link[0])
    assert not holds(link[0])


@on_virtual_time
async def test_a_busy_watch_is_held_for_one_interval_and_only_while_it_stays_busy(link):
    ours, theirs = link
    batcher = await after_a_second_of(2 * BUSY, ours)
    theirs.sendall(b"event\n")
    await asyncio.sleep(INTERVAL / 2)
    batcher.note(1, ours)
    assert holds(ours)
    await asyncio.sleep(INTERVAL / 2)
    assert wakes(ours)
    await asyncio.sleep(1)
    batcher.note(1, ours)
    assert not holds(ours)


@on_virtual_time
async def test_a_full_batch_does_not_wait(link, monkeypatch):
    monkeypatch.setattr(batching, "BATCH_BYTES", 1000)
    ours, theirs = link
    await after_a_second_of(2 * BUSY, ours)
    theirs.sendall(bytes(1000))
    assert holds(ours)
    assert wakes(ours)


@on_virtual_time
async def test_nothing_waits_until_the_last_suspension_has_ended(link):
    ours, _ = link
    batcher = await after_a_second_of(2 * BUSY, ours)
    with batcher.suspended():
        with batcher.suspended():
            assert not holds(ours)
        batcher.note(1, ours)
        assert not holds(ours)
    batcher.note(1, ours)
    assert holds(ours)


@on_virtual_time
async def test_a_new_spec_of_a_policy_ends_the_wait_and_a_new_status_does_not(link):
    ours, _ = link
    state = ClusterState(None)
    state.batcher = await after_a_second_of(2 * BUSY, ours)
    policies = PolicyCache(None, state)
    for version, generation, still_held in [(1, 1, False), (2, 1, True), (3, 2, False)]:
        state.batcher.note(1, ours)
        metadata = {"namespace": "shop", "name": "web", "uid": "u", "generation": generation}
        body = {"metadata": metadata | {"resourceVersion": version}, "spec": {"selector": {}}}
        policies.receive(body)
        assert holds(ours) == still_held


@on_virtual_time
async def test_a_connection_may_close_while_it_is_held(link):
    ours, theirs = link
    batcher = await after_a_second_of(2 * BUSY, ours)
    ours.close()
    batcher.release()
    batcher.note(1, theirs)
    assert holds(theirs)
