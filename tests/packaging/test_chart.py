import json
import re

import pytest
import yaml

from respread.cli.commands.run import run
from tests.packaging.rendering import CHART, MANIFESTS, container, kustomized, overlay, templated

FULL = {"allowCordon": True, "allowBinding": True}
MONITORING = {"podMonitor": True, "prometheusRule": True, "dashboard": True}


def assert_same(chart, kustomize):
    """But for the namespace, which Helm makes, its hook, and the note that keeps the CRD."""
    assert chart.pop("Job/respread-cleanup")["metadata"]["annotations"]["helm.sh/hook"]
    del kustomize["Namespace/respread-system"]
    for plural in ("spreadpolicies", "clusterspreadpolicies"):
        crd = chart[f"CustomResourceDefinition/{plural}.respread.io"]
        assert crd["metadata"].pop("annotations") == {"helm.sh/resource-policy": "keep"}
    assert chart == kustomize


@pytest.mark.parametrize(("folder", "values"), [("base", {}), ("full", FULL)])
def test_the_chart_and_kustomize_give_the_same_objects(folder, values):
    assert_same(templated(**values), kustomized(MANIFESTS / folder))


def test_no_pod_names_an_id_that_openshift_would_refuse():
    assert not re.findall("runAsUser|runAsGroup|fsGroup", str(templated(**FULL)))


def test_the_opt_in_pieces_are_the_same_too(tmp_path):
    everything = overlay(tmp_path, "base", ["editor-roles", "monitoring"])
    assert_same(templated(editorRoles=True, monitoring=MONITORING), kustomized(everything))


@pytest.mark.parametrize(
    ("value", "flag", "resource"),
    [
        ("allowCordon", "--allow-cordon", "nodes"),
        ("allowBinding", "--allow-binding", "pods/binding"),
    ],
)
def test_each_permission_brings_only_its_own_flag_and_right(value, flag, resource):
    objects = templated(**{value: True})
    assert container(objects)["args"] == ["run", flag]
    assert [rule["resources"] for rule in objects["ClusterRole/respread-full"]["rules"]] == [
        [resource]
    ]


@pytest.mark.parametrize("namespace", ["platform", "123"])
def test_everything_follows_the_release_into_another_namespace(namespace):
    objects = templated(namespace, **FULL, monitoring=MONITORING)
    assert "respread-system" not in json.dumps(objects)
    assert {item["metadata"].get("namespace") for item in objects.values()} == {None, namespace}
    (who,) = objects["ValidatingAdmissionPolicy/respread-taints-nodes"]["spec"]["matchConditions"]
    assert f"'system:serviceaccount:{namespace}:respread'" in who["expression"]


def test_values_reach_the_pod_as_they_are():
    awkward = 'a: "b"\n{{ c }} #d'
    spec = {
        "priorityClassName": "123",
        "imagePullSecrets": [{"name": "registry"}],
        "nodeSelector": {"pool": "true"},
        "tolerations": [{"operator": "Exists"}],
        "affinity": {"nodeAffinity": {}},
    }
    objects = templated(
        **spec,
        image={"repository": "example.com:5000/respread", "digest": "sha256:" + "0" * 64},
        podLabels={"team": "on", "app.kubernetes.io/name": "other"},
        podAnnotations={"note": awkward},
        extraArgs=[awkward],
        extraEnv=[{"name": "NOTE", "value": awkward}],
    )
    template = objects["Deployment/respread"]["spec"]["template"]
    assert spec.items() <= template["spec"].items()
    assert template["metadata"] == {
        "labels": {"team": "on", "app.kubernetes.io/name": "respread"},
        "annotations": {"note": awkward},
    }
    assert container(objects)["image"] == "example.com:5000/respread@sha256:" + "0" * 64
    assert container(objects)["args"] == ["run", awkward]
    assert container(objects)["env"][-1] == {"name": "NOTE", "value": awkward}


@pytest.mark.parametrize("name", ["webhook", "confinement", "monitoring"])
def test_a_blank_value_gives_the_default(name):
    assert templated(**{name: None}) == templated()


def test_labels_may_be_left_blank():
    blank = templated(podLabels=None, monitoring=MONITORING | {"labels": None})
    assert blank == templated(monitoring=MONITORING)


def test_the_crd_and_the_confinement_can_be_left_out():
    kinds = {item["kind"] for item in templated(installCRD=False, confinement=False).values()}
    assert "Deployment" in kinds
    assert not kinds & {"CustomResourceDefinition", "ValidatingAdmissionPolicy"}


@pytest.mark.parametrize(
    "values",
    [
        {"allowCordn": True},
        {"paused": "no"},
        {"maxInFlight": 0},
        {"minNodeAge": "2 minutes"},
        {"image": None},
    ],
)
def test_a_bad_value_is_refused_by_name(values):
    with pytest.raises(RuntimeError, match=f"(?s)schema.*{next(iter(values))}"):
        templated(**values)


def test_the_schema_covers_every_value():
    schema = json.loads((CHART / "values.schema.json").read_text())
    values = yaml.safe_load((CHART / "values.yaml").read_text())
    assert set(schema["properties"]) - {"global", "enabled"} == set(values)


def test_the_operator_understands_every_flag_that_the_chart_passes():
    passed = {
        "maxInFlight": ("max_in_flight", 1_000_000, 1_000_000),
        "minNodeAge": ("min_node_age", "1m30s", 90),
        "placeholderImage": ("placeholder_image", "example.com/pause:3", "example.com/pause:3"),
        "schedulerNames": ("scheduler_names", ["one", "a.io/two"], ("one", "a.io/two")),
        "logLevel": ("log_level", "debug", "debug"),
        "logFormat": ("log_format", "text", "text"),
        "paused": ("paused", True, True),
        "webhook": ("no_webhook", False, True),
        "allowCordon": ("allow_cordon", True, True),
        "allowBinding": ("allow_binding", True, True),
    }
    objects = templated(**{value: given for value, (_, given, _) in passed.items()})
    flags = run.make_context("run", container(objects)["args"][1:]).params
    assert {name: parsed for name, _, parsed in passed.values()}.items() <= flags.items()
    assert {each["name"] for each in container(objects)["env"]} <= {p.envvar for p in run.params}
