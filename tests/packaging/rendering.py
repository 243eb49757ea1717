"""The installs as lists of objects, made by the real kustomize and Helm."""

import json
import os
import subprocess

import yaml

from respread.sandbox.binaries import binaries, tool
from tools.generate import ROOT

MANIFESTS = ROOT / "manifests"
CHART = MANIFESTS / "helm" / "respread"


def run(*argv, **options):
    result = subprocess.run(argv, capture_output=True, encoding="utf-8", **options)
    if result.returncode:
        raise RuntimeError(f"{argv}: {result.stdout}{result.stderr}")
    return result.stdout


def by_name(text):
    found = filter(None, yaml.load_all(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)))
    return {f"{item['kind']}/{item['metadata']['name']}": item for item in found}


def kustomized(folder):
    return by_name(run(binaries() / "kubectl", "kustomize", folder))


def overlay(folder, resource, components=(), **fields):
    """Writes a user's kustomization on top of ours, and returns its folder."""
    kustomization = {
        "resources": [os.path.relpath(MANIFESTS / resource, folder)],
        "components": [os.path.relpath(MANIFESTS / each, folder) for each in components],
    }
    (folder / "kustomization.yaml").write_text(json.dumps(kustomization | fields))
    return folder


def templated(namespace="respread-system", **values):
    argv = ["template", "respread", CHART, "--namespace", namespace, "--kube-version", "1.30.0"]
    return by_name(run(tool("helm"), *argv, "--values", "-", input=json.dumps(values)))


def container(objects):
    (only,) = objects["Deployment/respread"]["spec"]["template"]["spec"]["containers"]
    return only
