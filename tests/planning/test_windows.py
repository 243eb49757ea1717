import random
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from respread.model.policy import Window
from respread.model.validation import parse_spec
from respread.planning.moves.windows import window_state
from tests.model.specs import window

BERLIN = "Europe/Berlin"  # 02:00-03:00 is skipped on 2026-03-29, and repeated on 2026-10-25


def at(text):
    return datetime.fromisoformat(text).timestamp()


def test_no_windows_means_always():
    assert window_state((), 0.0) == (True, None)


@pytest.mark.parametrize(
    ("now", "is_open", "change"),
    [
        ("2026-01-05T21:59:59.9Z", False, "2026-01-05T22:00Z"),
        ("2026-01-05T22:00Z", True, "2026-01-06T04:00Z"),
        ("2026-01-06T03:59:59.9Z", True, "2026-01-06T04:00Z"),
        ("2026-01-06T04:00Z", False, "2026-01-06T22:00Z"),
        ("2026-01-10T03:00Z", True, "2026-01-10T04:00Z"),
        ("2026-01-10T23:00Z", False, "2026-01-12T22:00Z"),
    ],
)
def test_weeknights(now, is_open, change):
    assert window_state([Window("0 22 * * 1-5", "6h")], at(now)) == (is_open, at(change))


@pytest.mark.parametrize(
    ("schedule", "duration", "now", "is_open", "change"),
    [
        # A start in the skipped hour comes when the clocks jump.
        ("30 2 * * *", "1h", "2026-03-29T01:59+01:00", False, "2026-03-29T03:00+02:00"),
        ("30 2 * * *", "1h", "2026-03-29T03:00+02:00", True, "2026-03-29T04:00+02:00"),
        ("30 2 * * *", "1h", "2026-03-29T03:59+02:00", True, "2026-03-29T04:00+02:00"),
        # A start in the repeated hour comes once.
        ("30 2 * * *", "20m", "2026-10-25T02:35+02:00", True, "2026-10-25T02:50+02:00"),
        ("30 2 * * *", "20m", "2026-10-25T02:10+01:00", False, "2026-10-26T02:30+01:00"),
        ("30 2 * * *", "20m", "2026-10-25T02:35+01:00", False, "2026-10-26T02:30+01:00"),
        ("30 2 * * *", "1h", "2026-10-25T02:10+01:00", True, "2026-10-25T02:30+01:00"),
        # An hourly one comes every real hour.
        ("0 * * * *", "10m", "2026-10-25T02:30+02:00", False, "2026-10-25T02:00+01:00"),
        # A duration is elapsed time.
        ("0 22 * * *", "6h", "2026-03-28T23:00+01:00", True, "2026-03-29T05:00+02:00"),
        ("0 22 * * *", "6h", "2026-10-24T23:00+02:00", True, "2026-10-25T03:00+01:00"),
    ],
)
def test_daylight_saving(schedule, duration, now, is_open, change):
    assert window_state([Window(schedule, duration, BERLIN)], at(now)) == (is_open, at(change))


@pytest.mark.parametrize(
    ("zone", "clocks_change"),
    [
        (BERLIN, "2026-03-29T01:00Z"),
        (BERLIN, "2026-10-25T01:00Z"),
        # These skip or repeat midnight.
        ("America/Santiago", "2025-09-07T04:00Z"),
        ("America/Havana", "2025-11-02T05:00Z"),
        # By half an hour.
        ("Australia/Lord_Howe", "2025-04-05T15:00Z"),
        ("Australia/Lord_Howe", "2025-10-04T15:30Z"),
        # At a quarter to the hour.
        ("Pacific/Chatham", "2025-04-05T14:00Z"),
        ("Pacific/Chatham", "2025-09-27T14:00Z"),
    ],
)
@pytest.mark.parametrize(
    ("schedule", "minutes", "hours"),
    [
        ("0 */2 * * 0", [0], range(0, 24, 2)),
        ("50 * * * 0", [50], range(24)),
        ("*/20 0,2 * * 0", [0, 20, 40], [0, 2]),
        ("* 1,3 * * 0", range(60), [1, 3]),
    ],
)
def test_a_wildcard_starts_whenever_the_wall_clock_matches(
    zone, clocks_change, schedule, minutes, hours
):
    first = int(at(clocks_change)) // 60 - 240
    walls = {
        m: datetime.fromtimestamp(60 * m, ZoneInfo(zone)) for m in range(first - 5, first + 12000)
    }
    covered = {
        minute + n
        for minute, wall in walls.items()
        if wall.minute in minutes and wall.hour in hours and wall.isoweekday() == 7
        for n in range(5)
    }
    for now in range(first, first + 480, 7):
        is_open, change = window_state([Window(schedule, "5m", zone)], 60 * now)
        assert is_open == (now in covered)
        assert change == 60 * next(m for m in walls if m > now and (m in covered) != is_open)


def test_a_wildcard_in_an_hour_that_is_always_skipped_never_starts():
    last_sunday_in_march = Window("* 2 * 3 0L", "1h", BERLIN)
    assert window_state([last_sunday_in_march], at("2026-01-01T00:00Z")) == (False, None)


def test_windows_that_overlap_or_touch_merge():
    windows = [Window("0 4 * * *", "1h"), Window("0 1 * * *", "2h"), Window("0 2 * * *", "2h")]
    assert window_state(windows, at("2026-01-05T01:30Z")) == (True, at("2026-01-05T05:00Z"))


def test_a_window_that_never_closes_gives_a_time_to_ask_again():
    for duration in ("1m", "8784h"):
        is_open, change = window_state([Window("* * * * *", duration, BERLIN)], 1.8e9)
        assert is_open
        assert change > 1.8e9 + 1800


def test_it_agrees_with_a_walk_through_every_minute():
    rng = random.Random(1)
    midnight = int(at("2026-01-05T00:00Z"))
    for _ in range(60):
        windows, covered = [], set()
        for _ in range(rng.randint(1, 3)):
            minutes, hours = rng.sample(range(60), 3), rng.sample(range(24), 2)
            length = rng.choice([1, 7, 45, 150])
            schedule = f"{','.join(map(str, minutes))} {','.join(map(str, hours))} * * *"
            windows.append(Window(schedule, f"{length}m"))
            starts = [60 * hour + minute for hour in hours for minute in minutes]
            covered |= {(start + n) % 1440 for start in starts for n in range(length)}
        for now in rng.sample(range(1440), 5):
            is_open = now in covered
            change = next(m for m in range(now, 2880) if (m % 1440 in covered) != is_open)
            state = window_state(windows, midnight + 60 * now + rng.uniform(0, 59))
            assert state == (is_open, midnight + 60 * change)


def test_a_rare_day_is_found():
    leap_day = Window("0 0 29 2 *", "1h")
    parse_spec(window(schedule=leap_day.schedule))
    assert window_state([leap_day], at("2026-01-01T00:00Z")) == (False, at("2028-02-29T00:00Z"))
