"""The PromQL of the alerts and the dashboard."""

import json

import yaml

from tests.packaging.rendering import MANIFESTS


def alerts():
    (group,) = yaml.safe_load((MANIFESTS / "monitoring/alerts.yaml").read_text())["groups"]
    return {rule["alert"]: rule["expr"] for rule in group["rules"]}


def panels():
    dashboard = json.loads((MANIFESTS / "monitoring/dashboard.json").read_text())
    return [
        target["expr"].replace("$__rate_interval", "5m")
        for panel in dashboard["panels"]
        for target in panel["targets"]
    ]
