"""Dates, as options and indexes write them. All are in UTC."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import date, datetime, timedelta, timezone

from wheelfit.findings import bad_input

_SECONDS = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "s": 1}
_TIMESTAMP = re.compile(r"(\d{4}-\d\d-\d\d)[Tt ](\d\d:\d\d(?::\d\d)?)(?:\.\d+)?([Zz]|[+-]\d\d:\d\d)")
_SPAN = re.compile(r"(\d{1,6}) ?(w(?:eeks?)?|d(?:ays?)?|h(?:ours?|rs?)?|m(?:inutes?|ins?)?|s(?:econds?|ecs?)?)[, ]*")
_ISO_SPAN = re.compile(r"p(\d+w)?(\d+d)?(?:t(\d+h)?(\d+m)?(\d+s)?)?")


def timestamp(text: str) -> datetime | None:
    """Parse an RFC 3339 timestamp, or return None."""
    with suppress(ValueError, OverflowError):
        if found := _TIMESTAMP.fullmatch(text):
            day, time, zone = found[1], found[2], found[3].upper().replace("Z", "+00:00")
            return datetime.fromisoformat(f"{day}T{time}{zone}").astimezone(timezone.utc)
    return None


def day_start(text: str) -> datetime:
    return datetime.combine(date.fromisoformat(text), datetime.min.time(), timezone.utc)


def cutoff(text: str | None, option: str) -> datetime | None:
    """Parse a limit as uv does: a timestamp, a whole local day, a span before now, or ``false`` for none."""
    if text is None or (text := text.strip()) == "false":
        return None
    spans = "".join(iso.groups("")) if (iso := _ISO_SPAN.fullmatch(text.lower())) else text.lower().removesuffix(" ago")
    with suppress(ValueError, OverflowError, OSError):
        if moment := timestamp(text):
            return moment
        if re.fullmatch(r"\d{4}-\d\d-\d\d", text):
            return (datetime.fromisoformat(text) + timedelta(days=1)).astimezone(timezone.utc)
        if spans and not _SPAN.sub("", spans):
            seconds = sum(int(count) * _SECONDS[unit[0]] for count, unit in _SPAN.findall(spans))
            return datetime.now(timezone.utc).replace(microsecond=0) - timedelta(seconds=seconds)
    raise bad_input(
        f"{option} {text}: expected a date such as 2024-06-30, a time such as 2024-06-30T12:00:00Z, or '7 days'."
    )


def in_utc(value: object) -> str:
    """Write a limit from a project's file for ``cutoff``. There a day ends in UTC, on every machine."""
    text = str(value).strip()
    with suppress(ValueError, OverflowError):
        if re.fullmatch(r"\d{4}-\d\d-\d\d", text):
            return written(day_start(text) + timedelta(days=1))
    return text


def written(moment: datetime) -> str:
    return moment.isoformat(timespec="seconds").replace("+00:00", "Z")


def last_day(limit: datetime) -> str:
    """Name the day on which the time before ``limit`` ends."""
    return (limit - timedelta(seconds=1)).strftime("%Y-%m-%d")
