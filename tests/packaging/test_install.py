"""Installed from a wheel or from a git URL, respread runs far from any checkout."""

import json
import shutil
import site
import sys

import pytest

from tests.packaging.rendering import run
from tools.generate import ROOT

SOURCES = ["pyproject.toml", "README.md", "LICENSE", ".gitignore", "operator", "crds", "manifests"]


def as_wheel(source):
    run(sys.executable, "-m", "build", "--wheel", "--outdir", source / "dist", cwd=source)
    (wheel,) = (source / "dist").iterdir()
    return wheel


def as_git_url(source):
    settings = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    run("git", "init", cwd=source)
    run("git", "add", ".", cwd=source)
    run("git", *settings, "commit", "--no-gpg-sign", "--message=test", cwd=source)
    return f"git+{source.as_uri()}"


def two_pods_on_one_of_two_nodes():
    nodes = [
        {"kind": "Node", "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}}}
        for name in ("n1", "n2")
    ]
    owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "controller": True}
    pods = [
        {
            "kind": "Pod",
            "metadata": {"name": f"db-{number}", "ownerReferences": [owner]},
            "spec": {"nodeName": "n1"},
        }
        for number in range(2)
    ]
    return json.dumps([{"apiVersion": "v1", **item} for item in nodes + pods])


@pytest.mark.parametrize("package", [as_wheel, as_git_url])
def test_demo_and_plan_run(tmp_path, package):
    source, venv = tmp_path / "source", tmp_path / "venv"
    source.mkdir()
    for name in SOURCES:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
    run(sys.executable, "-m", "venv", "--without-pip", venv, cwd=tmp_path)
    pip = [sys.executable, "-m", "pip", "--python", venv / "bin/python"]
    run(*pip, "install", "--no-deps", package(source), cwd=tmp_path)
    shutil.rmtree(source)
    # Borrowing the dependencies saves a minute. The Dockerfile's test installs them for real.
    (packages,) = venv.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    where = "import respread; print(respread.__file__)"
    assert run(venv / "bin/python", "-c", where, cwd=tmp_path).startswith(str(venv))

    plan = [venv / "bin/kubectl-respread", "plan", "-f", "-", "-o", "json"]
    (policy,) = json.loads(run(*plan, cwd=tmp_path, input=two_pods_on_one_of_two_nodes()))[
        "policies"
    ]
    assert [(move["from"], move["to"]) for move in policy["groups"][0]["moves"]] == [("n1", "n2")]
    assert "4/4/4 in 4 moves" in run(venv / "bin/respread", "demo", cwd=tmp_path)
