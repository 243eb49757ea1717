"""`respread pause`: stops the operator from starting moves, with no restart."""

import asyncio
import contextlib
import math
import time
from email.utils import parsedate_to_datetime

import click

from respread.cli.commands import options
from respread.cli.commands.session import run_with_api
from respread.cli.input.lease import lease_path, operator_of
from respread.cli.output import terminal
from respread.control.state.live_check import live_pod
from respread.kube.client import Api, tolerating
from respread.kube.resources import pause as stored
from respread.kube.resources.records import RecordStore
from respread.model.pause import MAX_REASON, Pause
from respread.model.policy import Strategy
from respread.model.records import Move, Step

LONGEST = 8760 * 3600
STARTING_TIMEOUT = 10.0


@click.command()
@click.option(
    "--for", "seconds", type=options.Duration(), help="End the pause after this long, such as 2h."
)
@click.option(
    "--reason", default="", help="Why. It shows in every policy's status, where tenants read it."
)
@options.operator_option
@options.connection_options
def pause(
    seconds: float | None,
    reason: str,
    operator_namespace: str,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """Stop all moves in all namespaces, until `respread resume`.

    Moves in flight are undone, or finished where that is the safe way. It replaces any earlier
    pause, and outlasts restarts of the operator.
    """
    if seconds is not None and not 1 <= seconds <= LONGEST:
        raise click.BadParameter("it must be from 1s to 8760h", param_hint="'--for'")
    if len(reason) > MAX_REASON:
        problem = f"it has {len(reason):,} characters, and at most {MAX_REASON} are allowed"
        raise click.BadParameter(problem, param_hint="'--reason'")
    run_with_api(kubeconfig, context, lambda api: _pause(api, operator_namespace, seconds, reason))


async def _pause(api: Api, namespace: str, seconds: float | None, reason: str) -> None:
    now = await _server_time(api)
    earlier = await stored.read(api, namespace)
    wanted = Pause(reason=reason, until=None if seconds is None else math.ceil(now + seconds))
    await stored.write(api, namespace, wanted)
    if earlier and earlier.active(now) and earlier != wanted:
        terminal.warn(f"this replaces an earlier pause: it was {earlier}")
    with tolerating(403):  # The right to pause is enough.
        lease = await api.find(lease_path(namespace))
        if lease is None:
            terminal.warn(f"no operator has run in {namespace}; see --operator-namespace")
        elif operator_of(lease, now).state == "Leading":
            await _wait_for_starting_moves(api, RecordStore(api, namespace))
    terminal.show([f"respread is {wanted}. `respread resume` ends that."])


async def _server_time(api: Api) -> float:
    """Returns the time by the API server's clock, which the operator's is closer to than ours."""
    async with api.open("GET", "/version") as response:
        with contextlib.suppress(KeyError, ValueError):
            sent = parsedate_to_datetime(response.headers["Date"]).timestamp()
            if abs(sent - time.time()) > 2:  # The header is cut to a second.
                return sent
    return time.time()


async def _wait_for_starting_moves(api: Api, store: RecordStore) -> None:
    """Waits for moves that read the pause just before it was set to pass their first step."""
    deadline = time.monotonic() + STARTING_TIMEOUT
    while starting := [
        f"{record.namespace}/{move.pod}"
        for record in await store.moving_in(None)
        for move in record.moves
        if move.step is Step.STARTING and not await _only_waits(api, record.namespace, move)
    ]:
        if time.monotonic() > deadline:
            terminal.warn(f"the move of {starting[0]} was already starting, and has yet to stop")
            return
        await asyncio.sleep(0.2)


async def _only_waits(api: Api, namespace: str, move: Move) -> bool:
    """Whether the move has evicted its pod, and stays only to steer the replacement."""
    if move.strategy is Strategy.EVICT and not move.closed:
        with tolerating(403):
            old = await live_pod(api, namespace, move.pod, move.pod_uid)
            return not (old and old.live)
    return False
