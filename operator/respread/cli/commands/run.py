"""`respread run`: reads the flags, logs in and starts the operator."""

import asyncio
import os
import re
import secrets
import socket
import sys
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

import click

from respread.cli.commands.options import Duration, F, Names, connection_options, namespace_name
from respread.control.manager import Manager, Options
from respread.control.observability import logs
from respread.control.observability.endpoints import ListenError
from respread.handlers.events import KopfEventSink
from respread.handlers.lifecycle import serve
from respread.kube.client import Api
from respread.kube.config import Login, LoginError
from respread.model import marks
from respread.model.settings import Settings
from respread.model.text import plain

if sys.platform == "win32":
    from asyncio import run as _run_loop
else:
    from uvloop import run as _run_loop

PAUSE_IMAGE = "registry.k8s.io/pause:3.10"
EVERY_INTERFACE = ""


class Address(click.ParamType[tuple[str, int]]):
    name = "host:port"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        host, colon, port = str(value).rpartition(":")
        if not (colon and port.isdecimal() and int(port) < 2**16):
            self.fail(f"{value!r} is not an address such as 127.0.0.1:8080", param, ctx)
        return host.strip("[]"), int(port)


def _webhook_url(ctx: click.Context, param: click.Parameter, url: str | None) -> str | None:
    try:
        parts = urlsplit(url or "")
        valid = parts.scheme == "https" and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if url and not (valid and parts.path in ("", "/") and set(url).isdisjoint("?#@")):
        raise click.BadParameter(f"{url!r} is not a URL such as https://127.0.0.1:9443")
    return url or None


def _identity(ctx: click.Context, param: click.Parameter, name: str | None) -> str | None:
    # It goes into a header of every request.
    if name and not re.fullmatch(r"[!-~]{1,128}", name):
        raise click.BadParameter(f"{name!r} is not a name of up to 128 visible ASCII characters")
    return name


def flag(name: str, help: str, **options: Any) -> Callable[[F], F]:
    variable = "RESPREAD_" + name.removeprefix("--").replace("-", "_").upper()
    return click.option(
        name, help=help, envvar=variable, show_envvar=True, show_default=True, **options
    )


@click.command()
@connection_options
@flag(
    "--listen",
    "Serves /healthz, /readyz and /metrics. Port 8080 unless given: on every interface in a "
    "cluster, and on loopback outside one.",
    type=Address(),
)
@flag(
    "--webhook-url",
    "Outside a cluster: serve the webhook at this https address, and register it there.",
    metavar="URL",
    callback=_webhook_url,
)
@flag(
    "--webhook-listen",
    "Where the webhook listens, if not at --webhook-url, or in a cluster on port 9443.",
    type=Address(),
)
@flag("--no-webhook", "Serve no webhook: no Nominate steering, and no injection.", is_flag=True)
@flag(
    "--max-in-flight",
    "The most moves under way in the whole cluster. One workload gets at most half.",
    type=click.IntRange(min=1),
    default=Settings().max_in_flight,
)
@flag(
    "--min-node-age",
    "How long a node must have been Ready before a pod is moved to it.",
    type=Duration(),
    default="2m",
)
@flag(
    "--paused",
    "Measure and report; end the moves in flight, and change nothing else.",
    is_flag=True,
)
@flag("--allow-cordon", "Let policies steer by tainting nodes for a moment.", is_flag=True)
@flag("--allow-binding", "Let policies bind Pending pods.", is_flag=True)
@flag(
    "--scheduler-names",
    "The schedulers that filter nodes as the default one does, with commas between them. Pods of "
    "any other are never moved.",
    type=Names(),
    default=",".join(Settings().scheduler_names),
)
@flag(
    "--placeholder-image",
    "The image of placeholder pods. Its user must be numeric, and not root.",
    metavar="IMAGE",
    default=PAUSE_IMAGE,
)
@flag(
    "--placeholder-timeout",
    "How long a placeholder may wait for a node before it is removed, and tried again later.",
    type=Duration(),
    default="10m",
)
@flag(
    "--namespace",
    "The operator's own namespace, for its Lease, records and certificate.",
    metavar="NAME",
    default=marks.SYSTEM_NAMESPACE,
    callback=namespace_name,
)
@flag(
    "--identity",
    "This replica's name on the Lease; random unless given. No two running replicas may share one.",
    metavar="NAME",
    callback=_identity,
)
@flag(
    "--log-level",
    "The least that is logged.",
    type=click.Choice(["debug", "info", "warning", "error"]),
    default="info",
)
@flag(
    "--log-format",
    "With auto, text on a terminal and JSON elsewhere.",
    type=click.Choice(["auto", "json", "text"]),
    default="auto",
)
def run(**flags: Any) -> None:
    """Run the operator, in a cluster or from a kubeconfig."""
    terminal = sys.stderr.isatty()
    as_json = flags["log_format"] == "json" or (flags["log_format"] == "auto" and not terminal)
    colors = terminal and not os.environ.get("NO_COLOR")
    logs.configure(flags["log_level"], as_json=as_json, colors=colors)
    kubeconfig, context = flags["kubeconfig"], flags["context"]

    async def operate() -> None:
        asyncio.get_running_loop().set_exception_handler(logs.log_loop_error)
        options = _options(flags, inside=Login(kubeconfig, context).in_pod)
        events = KopfEventSink()
        manager: Manager
        async with Api.connect(
            kubeconfig,
            context,
            options.identity,
            may_write=lambda: manager.lease.held,
            on_silence=lambda: manager.state.reconnect(),
        ) as api:
            await serve(manager := Manager(api, options, events.post), events)

    try:
        _run_loop(operate())
    except (LoginError, ListenError) as error:
        raise click.ClickException(plain(str(error))) from error


def _options(flags: dict[str, Any], *, inside: bool) -> Options:
    url = urlsplit(flags["webhook_url"] or "")
    served = (url.hostname, url.port or 443) if url.hostname else (EVERY_INTERFACE, 9443)
    settings = Settings(
        max_in_flight=flags["max_in_flight"],
        min_node_age=flags["min_node_age"],
        paused=flags["paused"],
        allow_cordon=flags["allow_cordon"],
        allow_binding=flags["allow_binding"],
        scheduler_names=flags["scheduler_names"],
        placeholder_timeout=flags["placeholder_timeout"],
        webhook=not flags["no_webhook"] and (inside or bool(url.hostname)),
    )
    return Options(
        settings=settings,
        namespace=flags["namespace"],
        identity=flags["identity"] or f"{socket.gethostname()}-{secrets.token_hex(3)}",
        listen=flags["listen"] or (EVERY_INTERFACE if inside else "127.0.0.1", 8080),
        webhook_listen=flags["webhook_listen"] or served,
        webhook_url=flags["webhook_url"],
        placeholder_image=flags["placeholder_image"],
    )
