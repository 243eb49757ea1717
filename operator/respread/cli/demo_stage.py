"""What the demo's stories play on: a sandbox, the operator, and a running view of the pods."""

import shlex
import signal
import textwrap
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Self

import yaml
from rich.console import Console
from rich.text import Text

from respread.sandbox import Sandbox, SandboxError
from respread.sandbox.api import Object
from respread.sandbox.follower import Follower
from respread.sandbox.install import install
from respread.sandbox.nodes import node
from respread.sandbox.objects import ZONE, condition
from respread.sandbox.recorder import Record, Recorder
from respread.sandbox.runner import Operator

ZONES = ("a", "b", "c")
APP = "web"
NAMESPACE = "default"

_COLOURS = ("cyan", "magenta", "yellow")
_BAR_WIDTH = 7
_TIMEOUT = 180


class Stage:
    """Every figure that it shows comes from a watch on the API server."""

    def __init__(self) -> None:
        self.console = Console(highlight=False, markup=False, emoji=False)
        self.balanced: Object = {}
        self._zone_of: dict[str, str] = {}
        self._last_row = ""

    def __enter__(self) -> Self:
        self.say("Starting etcd, kube-apiserver, kube-scheduler and kube-controller-manager.")
        self.note("They are the real ones, on loopback. The kubelets are simulated.")
        with ExitStack() as exits:
            self.exits = exits
            self.sandbox = self.exits.enter_context(Sandbox())
            self.api = self.sandbox.api
            self._follow("nodes", self._see_node)
            self.record()
            self.exits = exits.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self.exits.close()

    def start(self, zones: Sequence[str], *, full: bool = False) -> None:
        """Add a node to each zone, and start the operator."""
        self.note(f"Installing respread: kubectl apply -k manifests/{'full' if full else 'base'}")
        install(self.sandbox, full=full)
        self._operator = Operator(self.sandbox, full=full).start(wait=False)
        self.exits.callback(self._operator.kill)
        self._follow("spreadpolicies", self._see_policy)
        self.sandbox.nodes.add(node(f"{zone}1", zone) for zone in zones)

    def record(self) -> None:
        """Count moves and the lowest Ready count afresh."""
        self._recorder = Recorder(self.api, NAMESPACE, f"app={APP}").start()
        self.exits.callback(self._recorder.stop, catch_up=False)

    def apply_policy(self, policy: Object) -> None:
        self._operator.wait_leading()
        text = yaml.safe_dump(policy, sort_keys=False, default_flow_style=None)
        self.console.print(textwrap.indent(text, "    "), style="dim")
        self.api.apply(policy, NAMESPACE)

    @property
    def seen(self) -> Record:
        return self._recorder.peek()

    @property
    def layout(self) -> tuple[int, ...]:
        return self._layout(self.seen)

    def say(self, text: str) -> None:
        self.console.print()
        self.console.print(text, style="bold")
        self._last_row = ""

    def note(self, text: str) -> None:
        self.console.print(text)

    def show_until(self, reached: Callable[[], object], what: str) -> None:
        """Print a row for each change until `reached`."""
        deadline = time.monotonic() + _TIMEOUT
        while not reached():
            self._show()
            self._operator.process.check()
            if time.monotonic() > deadline:
                raise SandboxError(
                    f"waited {_TIMEOUT} s for {what}, but the pods are at {spelled(self.layout)}. "
                    f"{self.balanced.get('message', '')}\n"
                    f"The operator's last lines:\n{self._operator.process.tail(10)}"
                )
            time.sleep(0.05)
        self._recorder.read()
        self._show()

    def show_until_settled(self, *counts: int) -> None:
        """Until the zones hold these counts, in any order, and all those pods are Ready."""
        self.show_until(
            lambda: sorted(self.layout) == sorted(counts) and self.seen.ready == sum(counts),
            f"{spelled(counts)} Ready pods",
        )

    def stay(self) -> None:
        self.say("The cluster stays up until Ctrl-C. In another terminal:")
        for line in (
            f"export KUBECONFIG={shlex.quote(str(self.sandbox.kubeconfig))}",
            f"export KUBECACHEDIR={shlex.quote(self.sandbox.env['KUBECACHEDIR'])}",
            f'export PATH={shlex.quote(str(self.sandbox.bin))}:"$PATH"',
            "kubectl get spread,pods -o wide",
        ):
            self.console.print(f"  {line}", soft_wrap=True)
        while True:
            signal.pause()

    def _follow(self, resource: str, on_change: Callable[[str, Object | None], None]) -> None:
        follower = Follower(self.api, resource, on_change)
        follower.start()
        self.exits.callback(follower.stop)

    def _see_node(self, _: str, seen: Object | None) -> None:
        if seen:
            self._zone_of[seen["metadata"]["name"]] = seen["metadata"]["labels"].get(ZONE, "")

    def _see_policy(self, _: str, seen: Object | None) -> None:
        self.balanced = condition(seen or {}, "Balanced")

    def _layout(self, seen: Record) -> tuple[int, ...]:
        counts = Counter(self._zone_of.get(name) for name in seen.nodes)
        return tuple(counts[zone] for zone in ZONES)

    def _show(self) -> None:
        seen = self.seen
        block = "#" if self.console.options.ascii_only else "█"
        row = Text("  ")
        for zone, colour, count in zip(ZONES, _COLOURS, self._layout(seen), strict=True):
            row.append(f"{zone} {count} ").append((block * count).ljust(_BAR_WIDTH), colour)
            row.append(" ")
        row.append(
            f" Ready {seen.ready:2}", "green" if seen.ready >= seen.ready_at_start else "red"
        )
        if reason := self.balanced.get("reason"):
            row.append(f"  {reason}", "dim")
        if row.plain != self._last_row:
            self._last_row = row.plain
            self.console.print(row, soft_wrap=True)


def spelled(layout: Sequence[int]) -> str:
    return "/".join(map(str, layout))
