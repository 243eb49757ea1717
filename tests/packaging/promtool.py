"""Finds promtool. conda-forge's build of Prometheus leaves it out, but Debian's has it."""

import shutil
import tempfile
from pathlib import Path

from respread.sandbox.binaries import cache_dir
from tests.packaging.rendering import run


def promtool():
    if installed := shutil.which("promtool"):
        return installed
    cached = cache_dir() / "promtool"
    if not cached.exists():
        if not shutil.which("apt-get"):
            raise RuntimeError("the alert tests need promtool, a part of Prometheus, on the PATH")
        cached.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cached.parent) as folder:
            _unpacked(Path(folder)).replace(cached)
    return cached


def _unpacked(folder):
    """Installs nothing and needs no root: apt keeps even its package lists in the folder."""
    (folder / "partial").mkdir()
    private = ["-o", f"Dir::State::Lists={folder}", "-o", f"Dir::Cache={folder}"]
    run("apt-get", *private, "update")
    # Newer releases have split it off.
    split = run("apt-cache", *private, "search", "--names-only", "^promtool$")
    run("apt-get", *private, "download", "promtool" if split else "prometheus", cwd=folder)
    (package,) = folder.glob("*.deb")
    run("dpkg-deb", "--extract", package, folder)
    return folder / "usr/bin/promtool"
