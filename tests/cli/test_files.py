import codecs
import gzip
import json
import os

import pytest
import yaml

from respread.cli.input.files import contents, json_text, limits, yaml_text
from respread.cli.input.files.limits import FileError
from tests.cli.saved import as_yaml, items_in, listed, lopsided, nodes, pod, policy, write

ITEMS = lopsided()
YAML = as_yaml(ITEMS)
JSON = json.dumps(listed(ITEMS), indent=4)
FOREIGN = """\
---
# Source: chart/templates/empty.yaml
---
apiVersion: serving.knative.dev/v1
kind: Service
metadata: {name: a, name: b}
spec: {selector: 7}
---
apiVersion: example.com/v1
kind: AllowList
spec: !Custom {created: 2030-01-01, size: .inf}
---
{}
---
"""


def typed(kind):
    items = [item for item in ITEMS if item["kind"] == kind]
    bare = [{k: v for k, v in item.items() if k not in ("kind", "apiVersion")} for item in items]
    return {"apiVersion": items[0]["apiVersion"], "kind": f"{kind}List", "items": bare}


FORMS = {
    "json list": JSON,
    "yaml list with aliases": yaml.safe_dump(listed(ITEMS)),
    "json stream": "\n".join(map(json.dumps, ITEMS)),
    "json array": json.dumps(ITEMS),
    "json documents between dashes": "\n---\n".join(map(json.dumps, ITEMS)),
    "lists in a list": json.dumps(listed([listed(ITEMS[:2]), listed(None), *ITEMS[2:]])),
    "typed lists": as_yaml([typed("Node"), typed("Pod"), typed("SpreadPolicy")]),
    "helm output": FOREIGN + YAML + "---\n",
    "crlf": YAML.replace("\n", "\r\n"),
    "bom": codecs.BOM_UTF8 + JSON.encode(),
    "joined with boms": YAML.replace("---\n", "---\n\ufeff"),
    "utf-16": JSON.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 with no bom": YAML.encode("utf-16-be"),
    "utf-32": YAML.encode("utf-32"),
    "a code page": "# café\n".encode("cp1252") + YAML.encode(),
    "a repeated key that agrees": YAML.replace("kind: Pod", "kind: Pod\nkind: Pod"),
    "unquoted status and times": YAML.replace("'", ""),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_objects(tmp_path, form):
    expected = items_in(write(tmp_path, YAML, "plain.yaml"))
    assert len(expected) == len(ITEMS)
    assert items_in(write(tmp_path, FORMS[form])) == expected


@pytest.mark.parametrize("form", ["json list", "json stream", "json array"])
def test_large_json_is_read_alike(tmp_path, monkeypatch, form):
    monkeypatch.setattr(json_text, "EDITED_BY_HAND", 10)
    text = f"\n {FORMS[form]}\n"
    assert items_in(write(tmp_path, text)) == items_in(write(tmp_path, YAML))


def test_unquoted_scalars_stay_as_written_where_text_belongs(tmp_path):
    text = """
    kind: Pod
    metadata:
      name: 007
      namespace: 2030
      labels:
        <<: {a: merged, b: merged}
        b: 1.10
        no: no
        day: 2030-01-31
        hash: 12e34
        empty:
      annotations: {respread.io/protect: true, controller.kubernetes.io/pod-deletion-cost: -5}
    spec:
      hostNetwork: yes
      containers: [{ports: [{containerPort: 80}], resources: {requests: {cpu: .5, memory: 1e3}}}]
    """
    (found,) = items_in(write(tmp_path, text))
    assert (found.name, found.namespace, found.deletion_cost) == ("007", "2030", -5)
    labels = {"a": "merged", "b": "1.10", "no": "no", "day": "2030-01-31", "hash": "12e34"}
    assert found.labels == labels | {"empty": ""}
    assert found.protected_by and found.shape.host_ports
    assert dict(found.shape.requests) == {"cpu": 500, "memory": 1000}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("[22:00, 2030-01-31, =, .inf, <<, '1']", ["22:00", "2030-01-31", "=", ".inf", "<<", "1"]),
        (
            "[3.0, 1e3, 010, 0x1f, 1_000, 1.5, y, N, ~]",
            [3, 1000, 8, 31, 1000, 1.5, True, False, None],
        ),
        ("{a: &x 1.10, name: *x, b: *x}", {"a": 1.1, "name": "1.10", "b": 1.1}),
        ("{name: &x 1.10, a: *x}", {"name": "1.10", "a": 1.1}),
        ("[&x 1, &x 2, *x]", [1, 2, 2]),
        (
            "[&x {a: 1, b: 1}, &y {<<: *x, a: 2}, {<<: *y, b: 3}]",
            [{"a": 1, "b": 1}, {"a": 2, "b": 1}, {"a": 2, "b": 3}],
        ),
        ("{items: [&x {a: 1}, *x, {<<: *x}]}", {"items": [{"a": 1}] * 3}),
        (
            "[!!binary aGk=, !!set {a}, !!int x, !!python/name:os.system '']",
            ["aGk=", {"a": None}, "x", ""],
        ),
    ],
)
def test_yaml_values_have_the_types_that_kubernetes_means(text, value):
    (document,) = yaml_text.documents(text.encode())
    assert (repr(json.loads(bytes(document.raw))), document.conflict) == (repr(value), None)


def test_a_folder_is_read_in_order_and_other_files_are_passed_over(tmp_path):
    write(tmp_path, as_yaml(ITEMS[3:]), "sub/pods.YML")
    write(tmp_path, json.dumps(listed(ITEMS[:3])), "nodes.json")
    write(tmp_path, "replicas: 3", "values.yaml")
    write(tmp_path, "{", "README.md")
    write(tmp_path, "{", ".git/x.json")
    found = contents.read([str(tmp_path)])
    assert [each.item.name for each in found.found] == [i["metadata"]["name"] for i in ITEMS]
    assert len(found.warnings) == 1 and "values.yaml was skipped" in found.warnings[0]


def test_of_two_differing_copies_the_later_stands_with_a_warning(tmp_path):
    copies = [*nodes(), *nodes(), pod("p", "a1"), pod("p", "b1")]
    found = contents.read([write(tmp_path, as_yaml(copies))])
    assert list(found.snapshot("shop").pods_on) == ["b1"]
    assert len(found.warnings) == 1 and "Pod p is given twice" in found.warnings[0]


@pytest.mark.parametrize("order", [1, -1])
def test_a_policy_manifest_replaces_the_stored_copy_in_any_order(tmp_path, order):
    stored = policy()
    stored["metadata"]["uid"] = "u1"
    found = contents.read([write(tmp_path, as_yaml([stored, policy(priority=9)][::order]))])
    kept = found.snapshot("shop").policies.find("shop", "web")
    assert (kept.spec.priority, kept.uid, found.warnings) == (9, "u1", [])


BOMB = "a0: &a0 [lol, lol]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(99))
TOWER = "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(300))
BROKEN = {
    "line 2: not valid YAML": "kind: Pod\n\tname: x",
    "not valid JSON: it ends too early": JSON[:900],
    "line 2: not valid YAML: control": "kind: Pod\nx: \x1b",
    "indent with spaces, not tabs": "kind: Pod\nmetadata:\n\tname: x",
    "remove the Markdown fence": f"```yaml\n{YAML}```",
    "has a no-break space": YAML.replace(": ", ":\xa0", 1),
    "line 2: not valid JSON": '{\n// a comment\n"kind": "List", "items": []}',
    "is a --- missing": yaml.safe_dump(ITEMS[0]) + yaml.safe_dump(ITEMS[1]),
    "line 2: the key 'name' is given twice": "kind: Node\nmetadata: {name: a, name: b}",
    "the key 'name' is given": '{"kind": "Node", "metadata": {"name": "a", "name": "b"}}',
    "aliases add more than 16 MiB": BOMB,
    "no finished anchor": "a: &a [*a]",
    "nested more than 200": "[" * 100_000,
    "line 1: nested more than 200": "a: " + "[" * 100_000,
    "line 200: nested more than 200": TOWER,
    "render it first": "kind: Pod\nmetadata:\n  name: {{ .Values.name }}",
    "not a Kubernetes object; save": "NAME   READY\nweb-1  1/1",
    "line 3: an object has no `kind`": "kind: Other\n---\nmetadata: {name: x}",
    "a Node has no metadata.name": "kind: Node\nmetadata: {}",
    "line 1: item 2 of the list: Node": "kind: NodeList\nitems: [{metadata: {name: a}}, {}]",
    "item 2 of the list: an object has no": '[{"kind": "Other"}, {"metadata": {}}]',
    "it is compressed": gzip.compress(b"x"),
    "it is not text": b"\0" * 9,
    "too many digits": '{"a": ' + "9" * 5000 + "}",
    "surrogate": '{"a": "\\ud800"}',
    "Pod shop/web-0: container app: resources.requests.cpu": YAML.replace("100m", "100 m"),
    "did you mean maxSkew": as_yaml([policy(constraints=[{"topologyKey": "z", "maxskew": 1}])]),
    "web: mode: unknown field": as_yaml([policy() | {"mode": "Observe"}]),
    "metadata.namepsace": as_yaml([policy()]).replace("namespace", "namepsace"),
    "a policy has apiVersion": as_yaml([policy() | {"kind": "SpreadPolicies"}]),
    "line 1: not a Kubernetes object": "kind: Node\nmetadata: 7",
}


@pytest.mark.parametrize("words", BROKEN)
def test_a_bad_file_is_named_with_its_cause(tmp_path, words):
    path = write(tmp_path, BROKEN[words])
    with pytest.raises(FileError) as caught:
        contents.read([path])
    assert str(caught.value).startswith(f"{path}: ") and words in str(caught.value)


@pytest.mark.parametrize("prefix", ["", "# as YAML\n"])
def test_the_nesting_limit_is_exact_and_ignores_brackets_in_strings(tmp_path, prefix):
    def nested(levels):
        note = json.dumps('\\"' + "[" * 999 + "\\")
        inner = "[" * (levels - 1) + "]" * (levels - 1)
        return write(tmp_path, f'{prefix}{{"kind": "Other", "note": {note}, "x": {inner}}}')

    assert items_in(nested(limits.MAX_DEPTH)) == []
    with pytest.raises(FileError, match="nested more"):
        items_in(nested(limits.MAX_DEPTH + 1))


def test_size_limits(tmp_path, monkeypatch):
    path = write(tmp_path, "")
    os.truncate(path, limits.MAX_BYTES + 1)
    with pytest.raises(FileError, match="larger than 1024 MiB"):
        items_in(path)
    monkeypatch.setattr(yaml_text, "MAX_YAML_BYTES", 10)
    with pytest.raises(FileError, match="the limit for YAML"):
        items_in(write(tmp_path, YAML))


def test_a_missing_file_and_an_empty_folder(tmp_path):
    with pytest.raises(FileError, match="No such file"):
        items_in(str(tmp_path / "nope"))
    with pytest.raises(FileError, match="the folder has no"):
        items_in(str(tmp_path))
