"""Generates manifests from other files: most of the chart, and wrappers of rules and scripts."""

from pathlib import Path
from textwrap import indent

from respread.model import marks
from tools import crd, dashboard

_CHART = "manifests/helm/respread"
_MODEL = "operator/respread/model"
# A template of the chart: the file that it repeats, and the condition for it.
_TEMPLATES = {
    "budget.yaml": ("base/budget.yaml", None),
    # A safeguard must not go because its value was left blank.
    "confinement.yaml": ("base/confinement.yaml", 'ne (toString .Values.confinement) "false"'),
    "editor-roles.yaml": ("editor-roles/roles.yaml", ".Values.editorRoles"),
    "metrics.yaml": ("base/metrics.yaml", None),
    "priority-class.yaml": ("base/priority-class.yaml", None),
    "rbac.yaml": ("base/rbac.yaml", None),
    "webhook.yaml": ("base/webhook.yaml", None),
}

_PROMETHEUS_RULE = f"""\
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: respread
  namespace: {marks.SYSTEM_NAMESPACE}
spec:
"""
_ARGOCD_CM = """\
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
data:
"""


def files(root: Path) -> dict[str, str]:
    def read(source: str) -> str:
        return (root / "manifests" / source).read_text(encoding="utf-8")

    def repeat(source: str, head: str = "", depth: int = 0) -> str:
        return _notice(f"manifests/{source}") + head + indent(read(source), " " * depth)

    # In templates/, because Helm never upgrades what is in a chart's crds/.
    keep, kinds = {"helm.sh/resource-policy": "keep"}, (crd.NAMESPACED, crd.CLUSTER)
    kept_crd = "---\n".join(crd.as_yaml(kind, keep) for kind in kinds)
    health_checks = "".join(
        f"  resource.customizations.health.{marks.GROUP}_{kind}: |\n"
        + indent(read("argocd/health.lua"), " " * 4)
        for kind in marks.POLICY_KINDS
    )
    made = {
        **{f"crds/{kind.plural}.yaml": _notice(_MODEL) + crd.as_yaml(kind) for kind in kinds},
        "manifests/argocd/argocd-cm-patch.yaml": _notice("manifests/argocd/health.lua")
        + _ARGOCD_CM
        + health_checks,
        "manifests/monitoring/dashboard.json": dashboard.as_json(),
        "manifests/monitoring/prometheus-rule.yaml": repeat(
            "monitoring/alerts.yaml", _PROMETHEUS_RULE, 2
        ),
        f"{_CHART}/files/alerts.yaml": repeat("monitoring/alerts.yaml"),
        f"{_CHART}/files/dashboard.json": dashboard.as_json(),
        f"{_CHART}/templates/crd.yaml": _only_if(".Values.installCRD", _notice(_MODEL) + kept_crd),
    }
    for name, (source, condition) in _TEMPLATES.items():
        text = _in_release_namespace(repeat(source))
        made[f"{_CHART}/templates/{name}"] = _only_if(condition, text)
    return made


def _notice(source: str) -> str:
    return f"# Generated from {source} by `python -m tools.generate`.\n"


def _in_release_namespace(text: str) -> str:
    quoted = text.replace(f": {marks.SYSTEM_NAMESPACE}\n", ": {{ .Release.Namespace | quote }}\n")
    return quoted.replace(marks.SYSTEM_NAMESPACE, "{{ .Release.Namespace }}")


def _only_if(condition: str | None, text: str) -> str:
    return "{{- if " + condition + " }}\n" + text + "{{- end }}\n" if condition else text
