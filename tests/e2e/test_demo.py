"""`respread demo`, run as a user runs it. Each scenario starts a control plane of its own."""

import os
import pty
import re
import signal
import subprocess
from pathlib import Path

import pytest

from respread.sandbox.runner import RESPREAD

ROW = re.compile(r"a (\d) .*b (\d) .*c (\d) .*Ready +(\d+)")
ESCAPE = re.compile(r"\x1b\[[0-9;?]*[a-zA-Z]")


@pytest.fixture
def start(tmp_path_factory):
    """start(*arguments, stdout=, **variables) -> Popen. No file may be left behind."""
    scratch = tmp_path_factory.mktemp("demo")
    started = []
    unset = ("NO_COLOR", "FORCE_COLOR", "COLUMNS", "TTY_COMPATIBLE", "TTY_INTERACTIVE")
    env = {name: value for name, value in os.environ.items() if name not in unset}

    def start(*arguments, stdout=subprocess.PIPE, **variables):
        process = subprocess.Popen(
            [*RESPREAD, "demo", *arguments],
            env=env | {"TMPDIR": str(scratch), "PYTHONIOENCODING": "utf-8"} | variables,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            encoding="utf-8",
        )
        started.append(process)
        return process

    yield start
    for process in started:
        with process:
            process.terminate()
    assert list(scratch.iterdir()) == []


def rows(text):
    """Pods in a, b and c, and Ready pods."""
    return [tuple(map(int, found)) for found in ROW.findall(text)]


def test_a_zone_that_is_back_on_a_terminal(start):
    ours, theirs = pty.openpty()
    demo = start(stdout=theirs, TERM="xterm-256color")
    os.close(theirs)
    shown = b""
    with open(ours, "rb", buffering=0) as terminal, pytest.raises(OSError, match="Input/output"):
        while True:
            shown += terminal.read(4096)
    assert demo.wait() == 0
    assert b"\x1b[32m Ready 12" in shown
    assert shown.rindex(b"\x1b[?25h") > shown.rindex(b"\x1b[?25l")  # the cursor is back
    text = ESCAPE.sub("", shown.decode())
    before, after = text.split("Apply a SpreadPolicy")
    assert (rows(before)[-1], rows(after)[-1]) == ((6, 6, 0, 12), (4, 4, 4, 12))
    assert min(ready for *_, ready in rows(after)) == 12
    assert "6/6/0 -> 4/4/4 in 4 moves. Ready pods never fell below 12 meanwhile." in after
    risk = re.findall(r"Lose zone (.): +(\d+) of 12 before, (\d+) of 12 after", after)
    assert risk == [("a", "6", "8"), ("b", "6", "8"), ("c", "12", "8")]


def test_an_outage_into_a_pipe_that_takes_only_ascii(start):
    demo = start("outage", PYTHONIOENCODING="ascii")
    text, _ = demo.communicate()
    assert demo.returncode == 0
    assert text.isascii()
    assert "\x1b" not in text
    assert max(map(len, text.splitlines())) <= 80
    assert rows(text)[:2] == [(3, 3, 3, 9), (3, 3, 0, 6)]
    assert "3 replacements stay Pending" in text
    assert re.search(r"(5/4|4/5)/0 -> 3/3/3 in 3 moves. Ready pods never fell below 9", text)


def test_a_drain_that_a_budget_blocks(start):
    demo = start("drain")
    text, _ = demo.communicate()
    assert demo.returncode == 0
    assert max(map(len, text.splitlines())) <= 80
    before, after = text.split("Apply a SpreadPolicy")
    assert "The budget refuses each eviction" in before
    assert "The policy reports Evacuating." in after
    assert "node/a1 drained" in after
    assert "2/2/2 -> 2/2/2 in 2 moves. Ready pods never fell below 6 meanwhile." in after


def test_an_empty_zone_is_kept_for_a_look_until_ctrl_c(start):
    demo = start("empty-zone", "--keep")
    text = ""
    while not text.endswith("  respread status\n"):
        text += (line := demo.stdout.readline())
        assert line, text
    assert "c 0 no node" in text
    assert "3/3/0 -> 2/2/2 in 2 moves. Ready pods never fell below 6 meanwhile." in text
    assert "No placeholder remains." in text

    commands = text.partition("In another terminal:\n")[2]
    looked = subprocess.run(["sh", "-ec", commands], capture_output=True, text=True, check=True)
    assert looked.stdout.count("c-auto1") >= 2
    assert looked.stdout.count("WithinMaxSkew") >= 2

    demo.send_signal(signal.SIGINT)
    assert demo.wait(60) == 0
    assert not Path(re.search(r"KUBECONFIG=(\S+)", commands)[1]).exists()
