"""Reads a process's CPU time and memory."""

import ctypes
import os
import time
from pathlib import Path

from respread.sandbox.waiting import wait_for


def cpu_seconds(pid: int) -> float:
    """User and system time, of all threads. /proc's steps of 0.01 s are too coarse at rest."""
    clock = ctypes.c_int()
    if error := ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise OSError(error, os.strerror(error))
    return time.clock_gettime(clock.value)


def peak_mib(pid: int) -> float:
    """The highest resident size since the process started."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM:")) / 1024


def wait_started(pid: int) -> None:
    """Returns after the first two seconds in which the process has hardly worked."""

    def rested() -> bool:
        before = cpu_seconds(pid)
        time.sleep(2)
        return cpu_seconds(pid) - before < 0.05

    wait_for(rested, f"process {pid} to come to rest", 300)
