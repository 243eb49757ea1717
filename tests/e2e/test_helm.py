"""The chart's whole life, on a control plane of its own: the shared one has kustomize's install."""

import shutil

import pytest

from respread.sandbox import Sandbox, SandboxError
from respread.sandbox.binaries import tool
from tests.e2e.kit import node, policy, wait_for
from tests.packaging.rendering import CHART, run

NAMESPACE = "respread-system"
CRD = "spreadpolicies.respread.io"


@pytest.fixture
def fresh():
    with Sandbox() as sandbox:
        yield sandbox


def helm(sandbox, *args):
    return run(tool("helm"), *args, "--namespace", NAMESPACE, env=sandbox.env)


def spec_fields(api):
    (version,) = api.get("customresourcedefinitions", CRD)["spec"]["versions"]
    return version["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]


def applied(api, manifest):
    try:
        return api.apply(manifest, "shop")
    except SandboxError:  # The CRD is not served yet.
        return None


def may(sandbox, user, verb):
    arguments = ["auth", "can-i", verb, CRD, "-n", "shop", "--as", user]
    return sandbox.kubectl(*arguments, check=False).returncode == 0


def test_install_upgrade_uninstall_and_install_again(fresh, tmp_path):
    api = fresh.api
    fresh.nodes.add([node(name, name[0]) for name in ("a1", "a2", "b1")])
    fresh.add_namespace(NAMESPACE, {"pod-security.kubernetes.io/enforce": "restricted"})
    fresh.add_namespace("shop")
    for role in ("admin", "edit", "view"):
        arguments = ["rolebinding", role, "--clusterrole", role, "--user", f"shop-{role}"]
        fresh.kubectl("create", "-n", "shop", *arguments)

    # An earlier release, whose CRD lacks a field.
    earlier = shutil.copytree(CHART, tmp_path / "earlier")
    template = earlier / "templates" / "crd.yaml"
    template.write_text(template.read_text().replace(" colocate:\n", " retired:\n"))
    helm(fresh, "install", "respread", earlier, "--wait")
    assert "colocate" not in spec_fields(api)
    assert {pod["spec"]["nodeName"][0] for pod in api.list("pods", NAMESPACE)} == {"a", "b"}
    stored = wait_for(lambda: applied(api, policy()), "a policy to be accepted")
    assert not may(fresh, "shop-edit", "create")

    hook = {
        "name": "pods.respread.io",
        "admissionReviewVersions": ["v1"],
        "clientConfig": {"url": f"https://127.0.0.1:{fresh.free_port()}/"},
        "sideEffects": "None",
    }
    registered = api.patch("mutatingwebhookconfigurations", "respread", {"webhooks": [hook]})
    helm(fresh, "upgrade", "respread", CHART, "--set", "allowCordon=true,editorRoles=true")
    assert "colocate" in spec_fields(api)
    assert api.find("clusterrolebindings", "respread-full")
    kept = api.get("mutatingwebhookconfigurations", "respread")
    assert kept["webhooks"] == registered["webhooks"]
    wait_for(lambda: may(fresh, "shop-admin", "create"), "the roles to be aggregated")
    wait_for(lambda: may(fresh, "shop-view", "list"), "the roles to be aggregated")
    assert may(fresh, "shop-edit", "create")
    assert not may(fresh, "shop-view", "create")

    helm(fresh, "uninstall", "respread", "--no-hooks")  # No pod runs here.
    for resource in (
        "clusterroles",
        "deployments",
        "mutatingwebhookconfigurations",
        "priorityclasses",
        "validatingadmissionpolicies",
    ):
        assert [item for item in api.list(resource) if "respread" in item["metadata"]["name"]] == []
    assert api.get("spreadpolicies", "web", "shop")["metadata"]["uid"] == stored["metadata"]["uid"]

    helm(fresh, "install", "respread", CHART)
    assert api.find("deployments", "respread", NAMESPACE)


def test_the_service_sends_no_call_to_a_pod_that_has_no_webhook(fresh):
    def ready_ports():
        labels = "kubernetes.io/service-name=respread-webhook"
        return [
            [port["port"] for port in each["ports"] or []]
            for each in fresh.api.list("endpointslices", NAMESPACE, labels=labels)
            for endpoint in each["endpoints"] or []
            if endpoint["conditions"]["ready"]
        ]

    fresh.nodes.add([node("a1", "a")])
    fresh.add_namespace(NAMESPACE)
    for served, ports in [("false", []), ("true", [9443]), ("false", [])]:
        values = f"webhook={served}"
        helm(fresh, "upgrade", "--install", "respread", CHART, "--set", values, "--wait")
        wait_for(lambda p=ports: ready_ports() == [p, p], values, 30, describe=ready_ports)
