from respread.model.reasons import Reason
from tools import crd, generate
from tools.reasons import ADVICE


def schemas(schema, path):
    yield path, schema
    for name, child in schema.get("properties", {}).items():
        yield from schemas(child, f"{path}.{name}")
    for key in ("items", "additionalProperties"):
        if key in schema:
            yield from schemas(schema[key], f"{path}[]")


def part(name):
    (version,) = crd.definition()["spec"]["versions"]
    return dict(schemas(version["schema"]["openAPIV3Schema"]["properties"][name], name))


def test_no_generated_file_has_drifted():
    assert list(generate.outdated()) == [], "run: python -m tools.generate"


def test_every_reason_has_a_meaning_and_a_remedy():
    assert list(ADVICE) == list(Reason)
    assert all(advice.meaning and advice.remedy for advice in ADVICE.values())


def test_every_field_is_described():
    fields = part("spec") | part("status")
    bare = [path for path, schema in fields.items() if "description" not in schema]
    assert [path for path in bare if not path.endswith("[]")] == []


def test_the_spec_has_no_schema_defaults_and_no_unbounded_part():
    limits = {"array": "maxItems", "string": "maxLength"}
    for path, schema in part("spec").items():
        assert "default" not in schema, path
        if schema.get("type") in limits and "enum" not in schema:
            assert limits[schema["type"]] in schema, path
        if "additionalProperties" in schema:
            assert "maxProperties" in schema, path
