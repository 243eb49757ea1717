"""`respread run` as a process beside a sandbox, with only its service account's rights."""

import json
import sys
from collections.abc import Mapping
from typing import Self

import urllib3
from prometheus_client.parser import text_string_to_metric_families

from respread.sandbox.api import Object
from respread.sandbox.audit import SYSTEM_NAMESPACE, Request
from respread.sandbox.control_plane import Sandbox
from respread.sandbox.errors import SandboxError
from respread.sandbox.install import SERVICE_ACCOUNT
from respread.sandbox.ports import LOOPBACK
from respread.sandbox.waiting import wait_for

# This interpreter's respread, whatever is on the PATH.
RESPREAD = [sys.executable, "-c", "from respread.cli.main import main; main()"]


class Operator:
    """One replica. `install` must have run. `flags` and `env` override the sandbox's settings."""

    def __init__(
        self,
        sandbox: Sandbox,
        *flags: str,
        identity: str = "respread-0",
        full: bool = False,
        webhook: bool = True,
        env: Mapping[str, str] | None = None,
        server: str | None = None,
    ) -> None:
        self.identity = identity
        self.kubeconfig = sandbox.kubeconfig_for(SYSTEM_NAMESPACE, SERVICE_ACCOUNT, server)
        address = f"{LOOPBACK}:{sandbox.free_port()}"
        self.url = f"http://{address}"
        self.webhook_url = f"https://{LOOPBACK}:{sandbox.free_port()}" if webhook else None
        # The Kubernetes client leaves a temporary file behind when it is killed.
        env = {"KUBECONFIG": str(self.kubeconfig), "TMPDIR": str(sandbox.folder), **(env or {})}
        argv = [*RESPREAD, "run", "--listen", address, "--identity", identity]
        if "RESPREAD_MIN_NODE_AGE" not in env:
            argv += ["--min-node-age", "0s"]
        if self.webhook_url:
            argv += ["--webhook-url", self.webhook_url]
        if full:
            argv += ["--allow-cordon", "--allow-binding"]
        self.process = sandbox.process("respread", [*argv, *flags], env)
        self.process.log.touch()
        self._audit = sandbox.audit
        self.mark()

    def mark(self) -> None:
        """From now on, `logs`, `requests` and `writes` leave out all that came before."""
        self._log_mark = self.process.log.stat().st_size
        self._audit_mark = self._audit.mark()

    def start(self, *, wait: bool = True) -> Self:
        """Start it, or start it again with the same identity and ports."""
        self.process.start()
        if wait:
            self.wait_ready()
        return self

    def stop(self) -> int | None:
        """Send SIGTERM, and return the exit status."""
        return self.process.stop()

    def kill(self) -> None:
        self.process.kill()

    def freeze(self) -> None:
        self.process.freeze()

    def thaw(self) -> None:
        self.process.thaw()

    @property
    def running(self) -> bool:
        return self.process.running

    @property
    def ready(self) -> bool:
        return self.http("/readyz")[0] == 200

    @property
    def leading(self) -> bool:
        status, text = self.http("/metrics")
        return status == 200 and _total(text, "respread_leader", {}) == 1

    def wait_ready(self, timeout: float = 90) -> None:
        self._wait("ready", timeout)

    def wait_leading(self, timeout: float = 60) -> None:
        self._wait("leading", timeout)

    def http(self, path: str) -> tuple[int, str]:
        """Status and body; the status is 0 if there is no answer."""
        try:
            response = urllib3.request("GET", self.url + path, retries=False, timeout=5)
        except urllib3.exceptions.HTTPError as error:
            return 0, str(error)
        return response.status, response.data.decode()

    def metrics(self) -> str:
        status, text = self.http("/metrics")
        if status != 200:
            raise SandboxError(f"/metrics of {self.identity} answered {status}: {text}")
        return text

    def metric(self, name: str, /, **labels: str) -> float:
        """The sum of the samples with this name and at least these labels."""
        return _total(self.metrics(), name, labels)

    def log_text(self) -> str:
        with self.process.log.open("rb") as log:
            log.seek(self._log_mark)
            return log.read().decode(errors="replace")

    def logs(self) -> list[Object]:
        """Each line of the log. One that is no JSON object comes as {"raw": line}."""
        return [_entry(line) for line in self.log_text().split("\n")[:-1]]

    def requests(self) -> list[Request]:
        return self._own(self._audit.requests(self._audit_mark))

    def writes(self, *, leases: bool = False) -> list[Request]:
        return self._own(self._audit.writes(self._audit_mark, leases=leases))

    def _own(self, requests: list[Request]) -> list[Request]:
        return [each for each in requests if f"({self.identity})" in each.user_agent]

    def _wait(self, state: str, timeout: float) -> None:
        def reached() -> bool:
            self.process.check()
            return bool(getattr(self, state))

        wait_for(reached, f"{self.identity} to be {state}", timeout, describe=self.process.tail)


def _total(text: str, name: str, labels: Mapping[str, str]) -> float:
    return sum(
        sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name == name and labels.items() <= sample.labels.items()
    )


def _entry(line: str) -> Object:
    try:
        entry = json.loads(line)
    except ValueError:
        return {"raw": line}
    return entry if isinstance(entry, dict) else {"raw": line}
