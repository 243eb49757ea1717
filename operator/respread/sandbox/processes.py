"""Child processes that end when their parent does, however it ends."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from respread.sandbox.errors import SandboxError

# Standard input is a pipe from the parent, which the kernel closes even after SIGKILL.
_REAPER = 'read -r _; kill -KILL "-$1"; rm -rf -- "$2" || { sleep 1; rm -rf -- "$2"; }'


class Process:
    """One program, with its output appended to `log`. It can be started again once it has ended."""

    def __init__(self, argv: Sequence[str], env: Mapping[str, str], log: Path, group: int) -> None:
        self.argv = list(argv)
        self.env = dict(env)
        self.log = log
        self._group = group
        self._child: subprocess.Popen[bytes] | None = None

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    @property
    def pid(self) -> int:
        if self._child is None:
            raise SandboxError(f"{self.log.stem} was never started")
        return self._child.pid

    def start(self) -> None:
        if self.running:
            raise SandboxError(f"{self.log.stem} is already running")
        with self.log.open("ab") as output:
            try:
                self._child = subprocess.Popen(
                    self.argv,
                    env=self.env,
                    cwd=self.log.parent,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    process_group=self._group,
                )
            except OSError as error:
                raise SandboxError(f"cannot start {self.argv[0]}: {error}") from error

    def check(self) -> None:
        """Raise, with the end of the log, unless it is running."""
        if not self.running:
            code = self._child.returncode if self._child else None
            raise SandboxError(f"{self.log.stem} ended with status {code}:\n{self.tail()}")

    def tail(self, lines: int = 20) -> str:
        return "\n".join(self.log.read_text(errors="replace").splitlines()[-lines:])

    def stop(self, timeout: float = 30) -> int | None:
        """Send SIGTERM and return the exit status."""
        if self._child is None:
            return None
        self._signal(signal.SIGTERM)
        self.thaw()
        try:
            return self._child.wait(timeout)
        except subprocess.TimeoutExpired:
            self.kill()
            raise SandboxError(
                f"{self.log.stem} ignored SIGTERM for {timeout:g} s:\n{self.tail()}"
            ) from None

    def kill(self) -> None:
        if self._child is not None:
            self._child.kill()
            self._child.wait()

    def freeze(self) -> None:
        self._signal(signal.SIGSTOP)
        if self.running:
            # The signal is only queued: wait until every thread has stopped.
            os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def thaw(self) -> None:
        self._signal(signal.SIGCONT)

    def _signal(self, number: int) -> None:
        if self._child is not None:
            self._child.send_signal(number)


class ProcessGroup:
    """Processes and a folder that go together, on `close` or when this process dies.

    They are outside the terminal's foreground group, so Ctrl-C reaches only the parent, which can
    then stop them in order.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._members: list[Process] = []
        # The anchor keeps the group's id alive while its members come and go.
        self._anchor = subprocess.Popen(
            ["/bin/sh", "-c", "read -r _"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        self._reaper = subprocess.Popen(
            ["/bin/sh", "-c", _REAPER, "reaper", str(self._anchor.pid), str(folder)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def add(self, name: str, argv: Sequence[str], env: Mapping[str, str]) -> Process:
        """Make a member, not yet started."""
        process = Process(argv, env, self._folder / f"{name}.log", self._anchor.pid)
        self._members.append(process)
        return process

    def close(self) -> None:
        for process in reversed(self._members):
            process.kill()
        self._reaper.communicate()
        self._anchor.communicate()
