"""Follows the Dockerfile's steps in a temporary folder, with no container engine."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import respread
from tests.packaging.rendering import run
from tools.generate import ROOT

# The folders of the image that the steps name.
_IMAGE_PATH = re.compile(r"(?<![\w./])(/opt/respread|/src|/tmp)\b")


def steps():
    lines = (ROOT / "Dockerfile").read_text().replace("\\\n", " ").splitlines()
    return [line.split(None, 1) for line in lines if line and not line.startswith("#")]


def as_user():
    """The image's user, or our own where we cannot change."""
    (user,) = (text for word, text in steps() if word == "USER")
    uid, gid = map(int, user.split(":"))
    return {"user": uid, "group": gid, "extra_groups": []} if os.geteuid() == 0 else {}


def base_python():
    """An interpreter that the image's user may run. Root's own often lies in a closed home."""
    for python in (Path(sys.executable).resolve(), shutil.which("python3", path=os.defpath)):
        probe = [str(python), "-c", "import sys, venv; assert sys.version_info >= (3, 11)"]
        try:
            run(*probe, cwd="/", **as_user())
        except (OSError, RuntimeError):
            continue
        return python
    pytest.fail("this test needs a Python 3.11 or later that users other than root may run")


def build(root):
    """Returns the entry point and its environment."""
    # It stands for the base image's python3, which has pip.
    python3 = (
        f'python3() {{ if [ "$2" = pip ]; then {shlex.quote(sys.executable)} "$@"; '
        f'else {shlex.quote(str(base_python()))} "$@"; fi; }}'
    )
    # Compiling every module would take most of the test's time.
    pip_env = os.environ | {"PIP_COMPILE": "false", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    admitted = (ROOT / ".dockerignore").read_text().split()
    env, entry_point, workdir = {"PATH": os.defpath}, None, root
    for word, original in steps():
        text = _IMAGE_PATH.sub(lambda found: f"{root}{found[0]}", original)
        if word == "WORKDIR":
            workdir = Path(text)
            workdir.mkdir()
        elif word == "COPY" and not text.startswith("--from"):
            *sources, target = text.split()
            for source in sources:
                assert f"!{source}" in admitted, f".dockerignore leaves out {source}"
                copy = shutil.copytree if (ROOT / source).is_dir() else shutil.copy
                copy(ROOT / source, workdir / target)
        elif word == "RUN":
            run("sh", "-ec", f"{python3}; {text}", cwd=workdir, env=pip_env, umask=0o022)
        elif word == "ENV":
            pairs = text.replace("${PATH}", env["PATH"]).split()
            env |= dict(pair.split("=", 1) for pair in pairs)
        elif word == "ENTRYPOINT":
            entry_point = json.loads(text)
    shutil.rmtree(workdir)  # The last stage does not have the source.
    return entry_point, env


@pytest.fixture(scope="module")
def image():
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield build(Path(folder))


def start(image, *args):
    entry_point, env = image
    options = {"env": env, "cwd": "/", "capture_output": True, "text": True, **as_user()}
    return subprocess.run([*entry_point, *args], **options)


def test_the_user_is_numeric_and_not_root_and_the_base_can_be_chosen():
    (user,) = (text for word, text in steps() if word == "USER")
    assert re.fullmatch(r"[1-9]\d*:[1-9]\d*", user)
    assert {text.split()[0] for word, text in steps() if word == "FROM"} == {"${BASE_IMAGE}"}


def test_the_entry_point_runs_without_root(image):
    result = start(image, "--version")
    assert (result.returncode, result.stderr) == (0, "")
    assert respread.__version__ in result.stdout


def test_the_default_command_starts_and_finds_that_it_has_no_cluster(image):
    (command,) = (json.loads(text) for word, text in steps() if word == "CMD")
    result = start(image, *command)
    assert result.returncode == 1
    assert "kubeconfig" in result.stderr.lower()
    assert "Traceback" not in result.stderr
