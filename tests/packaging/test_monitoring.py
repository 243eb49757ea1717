import json
from pathlib import Path

from tests.packaging import queries
from tests.packaging.promtool import promtool
from tests.packaging.rendering import run

CASES = Path(__file__).with_name("alert_cases.yaml")


def test_each_alert_fires_when_it_should_and_only_then():
    assert "SUCCESS" in run(promtool(), "test", "rules", CASES)
    assert [name for name in queries.alerts() if name not in CASES.read_text()] == []


def test_every_query_of_the_dashboard_is_valid(tmp_path):
    rules = [{"record": f"panel_{n}", "expr": query} for n, query in enumerate(queries.panels())]
    path = tmp_path / "rules.json"
    path.write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    assert f"SUCCESS: {len(rules)} rules" in run(promtool(), "check", "rules", path)
