import copy
import datetime
import random

import pytest

from respread.model.policy import LabelSelector, Spec, Steering
from respread.model.validation import SpecError, parse_spec
from tests.model import specs
from tests.model.specs import constraint, rebalance, resources, spec, window


def error_of(bad):
    with pytest.raises(SpecError) as caught:
        parse_spec(bad)
    return str(caught.value)


def test_only_the_selector_is_required():
    assert parse_spec({"selector": {}}) == Spec(LabelSelector())


def test_values_arrive_in_their_typed_fields():
    parsed = parse_spec(specs.EVERYTHING)
    assert parsed.constraints[0].domains == ("a", "b", "c")
    assert parsed.rebalance.steering is Steering.NONE
    assert parsed.rebalance.windows[0].time_zone == "Asia/Tokyo"
    assert parsed.prewarm.resources["cpu"] == 4
    assert parsed.prevent.scale_down


def test_nulls_count_as_absent():
    nulls = spec(selector={"matchLabels": {"a": None}}, mode=None, rebalance={"maxPerHour": None})
    assert parse_spec(nulls) == parse_spec(spec())


@pytest.mark.parametrize("good", specs.GOOD)
def test_a_good_spec_is_read_and_left_unchanged(good):
    before = copy.deepcopy(good)
    assert isinstance(parse_spec(good), Spec)
    assert good == before


@pytest.mark.parametrize(("field", "bad"), specs.BAD + specs.BAD_BEYOND_THE_SCHEMA)
def test_the_message_starts_with_the_field(field, bad):
    assert error_of(bad).startswith((f"{field}:", f"{field}['"))


@pytest.mark.parametrize(
    ("bad", "hint"),
    [
        (constraint(maxskew=1), "did you mean maxSkew?"),
        (constraint(max_skew=1), "did you mean maxSkew?"),
        (spec(constraint=[]), "did you mean constraints?"),
        (rebalance(stabilisation="1s"), "did you mean stabilization?"),
        (rebalance(strategy="surge"), "did you mean Surge?"),
        (window(timeZone="Europe/Berln"), "did you mean Europe/Berlin?"),
        (spec(selector={"app": "web"}), "the fields here are matchLabels, matchExpressions"),
        (resources(cpu=0.5), "put it in quotes"),
        (rebalance(stabilization=300), "a duration such as 30s, 10m or 1h30m (found 300)"),
        (spec(selector={"matchLabels": {True: "a"}}), "put it in quotes"),
    ],
)
def test_the_message_says_what_would_be_right(bad, hint):
    assert error_of(bad).endswith(hint)


ODD_VALUES = [
    *(None, True, 0, -1, 10**5000, 0.5, float("nan"), float("inf"), 1e300),
    *("", "\x1b[2J\n", "x" * 100_000, "\ud800", "²", b"\x00", datetime.date(2024, 1, 1)),
    *([], [None], [[]], {}, {1: 2}, {None: None}, {"\n" * 1000: 1}, {"k" * 1000: "v"}, {"a"}),
]


def slots(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from slots(value[key])


def test_any_value_in_any_field_is_read_or_refused_in_one_short_line():
    whole = copy.deepcopy(specs.EVERYTHING)
    messages = []
    for parent, key in list(slots(whole)):
        original = parent[key]
        for parent[key] in ODD_VALUES:
            try:
                parse_spec(whole)
            except SpecError as error:
                messages.append(str(error))
        parent[key] = original
    assert len(messages) > 1000
    assert [m for m in messages if not (m.startswith("spec") and m.isprintable())] == []
    assert max(map(len, messages)) < 400


def test_any_five_cron_fields_are_read_or_refused():
    rng = random.Random(1)
    pieces = ["*", "1", "5", "31", "L", "W", "#", "/", "-", ",", "MON", "0", "?"]
    refused = 0
    for _ in range(1000):
        fields = ["*"] * 5
        fields[rng.randrange(5)] = "".join(rng.choices(pieces, k=rng.randint(1, 4)))
        try:
            parse_spec(window(schedule=" ".join(fields)))
        except SpecError:
            refused += 1
    assert 0 < refused < 1000
