"""Maintenance windows: whether moves may start now, and when that changes.

A schedule is read on the wall clock of its time zone, and a duration is elapsed time. Across a
daylight-saving change a fixed start behaves as in Debian's cron: in the skipped hour it comes
when the clocks jump, and in the repeated hour only the first time round. A schedule whose
minute or hour begins with `*` starts whenever the wall clock matches it.
"""

import math
from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import lru_cache
from itertools import islice
from zoneinfo import ZoneInfo

from cronsim import CronSim

from respread.model.policy import Window
from respread.model.units import seconds

# Windows may overlap without end. The search for their close stops after this many look-ups.
_MAX_LOOKUPS = 48
# A schedule may name only times that the clocks skip. This is ten years of them.
_MAX_SKIPPED = 600


def window_state(windows: Sequence[Window], now: float) -> tuple[bool, float | None]:
    """Whether any window is open, and when that changes. No windows means always open.

    While closed, the time is exactly the next opening. While open it is the close, or, for a very
    long chain of overlapping windows, an earlier time at which to ask again.
    """
    if not windows:
        return True, None
    return _state(tuple(windows), math.floor(now))


@lru_cache(maxsize=256)
def _state(windows: tuple[Window, ...], now: int) -> tuple[bool, float | None]:
    reach = now
    for _ in range(max(2, _MAX_LOOKUPS // len(windows))):
        further = max(_open_until(window, reach) for window in windows)
        if further == reach:
            break
        reach = further
    if reach > now:
        return True, float(reach)
    starts = (_first_start_after(window, now) for window in windows)
    return False, min((float(start) for start in starts if start is not None), default=None)


def _open_until(window: Window, moment: int) -> int:
    """The end of the latest opening that covers `moment`, else `moment` itself."""
    duration = math.ceil(seconds(window.duration))
    latest = _first_start_after(window, moment - duration)
    if latest is None or latest > moment:
        return moment
    # Bisect, as there may be a start every minute. cronsim can search backwards, but then it
    # misses starts when it sets out from the repeated hour.
    low, high = latest, moment
    while high - latest >= 60 and low < high:
        start = _first_start_after(window, low)
        if start is not None and start <= moment:
            latest = start
        else:
            high = low
        low = (latest + high) // 2
    return latest + duration


@lru_cache(maxsize=4096)
def _first_start_after(window: Window, moment: int) -> int | None:
    wall_clock = datetime.fromtimestamp(moment, ZoneInfo(window.time_zone))
    if any(field.startswith("*") for field in window.schedule.split()[:2]):
        return _first_match_after(window.schedule, wall_clock)
    for start in CronSim(window.schedule, wall_clock):
        # From within the repeated hour, cronsim also gives starts of the first time round.
        if start.timestamp() > moment:
            return int(start.timestamp())
    return None


def _first_match_after(schedule: str, now: datetime) -> int | None:
    """When the wall clock next matches the schedule.

    cronsim gets no time zone: with one it adds, misses or endlessly repeats starts where the clocks
    change at midnight, off the hour or by half an hour.
    """
    moment, zone = now.timestamp(), now.tzinfo
    repeated = timedelta(seconds=now.replace(fold=1).timestamp() - now.replace(fold=0).timestamp())
    starts = []
    # Within the repeated hour, earlier times of day may be yet to come.
    for fold in (0, 1) if repeated else (0,):
        since = now.replace(tzinfo=None) - fold * repeated
        for wall in islice(CronSim(schedule, since), _MAX_SKIPPED):
            start = wall.replace(tzinfo=zone, fold=fold).timestamp()
            if start > moment and datetime.fromtimestamp(start, zone).replace(tzinfo=None) == wall:
                starts.append(int(start))
                break
    return min(starts, default=None)
