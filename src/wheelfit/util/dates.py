"""Dates, as options and indexes write them. All are in UTC."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import date, datetime, timedelta, timezone

from wheelfit.findings import bad_input

_TIMESTAMP = re.compile(r"(\d{4}-\d\d-\d\d)[Tt ](\d\d:\d\d(?::\d\d)?)(?:\.\d+)?([Zz]|[+-]\d\d:\d\d)")
# The forms of ISO 8601 that uv takes. Before Python 3.11, ``fromisoformat`` takes only a few of them.
_ISO_TIME = re.compile(
    r"(?P<year>\d{4})-?(?P<month>\d\d)-?(?P<day>\d\d)"
    r"(?:[Tt ](?P<hour>\d\d)(?::?(?P<minute>\d\d)(?::?(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?)?"
    r"(?P<zone>[Zz]|[+-]\d\d(?::?\d\d)?)?(?:\[[^\]]+\])?)?",
    re.ASCII,
)
_SECONDS = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "s": 1}
_COUNT = r"\d{1,12}(?:[.,]\d{1,9})?"
_UNIT = r"w(?:eeks?|ks?)?|d(?:ays?)?|h(?:ours?|rs?)?|m(?:inutes?|ins?)?|s(?:econds?|ecs?)?"
_SPAN = re.compile(rf"({_COUNT}) *({_UNIT})[, ]*")
_ISO_SPAN = re.compile(rf"p(\d+w)?(\d+d)?(?:t({_COUNT}h)?({_COUNT}m)?({_COUNT}s)?)?")
_CLOCK = re.compile(r"(?<!\d)(\d{1,9}):(\d\d):(\d\d(?:\.\d{1,9})?)$")


def timestamp(text: str) -> datetime | None:
    """Parse an RFC 3339 timestamp, or return None."""
    with suppress(ValueError, OverflowError):
        if found := _TIMESTAMP.fullmatch(text):
            day, time, zone = found.groups()
            zone = zone.upper().replace("Z", "+00:00")
            return datetime.fromisoformat(f"{day}T{time}{zone}").astimezone(timezone.utc)
    return None


def day_start(text: str) -> datetime:
    return datetime.combine(date.fromisoformat(text), datetime.min.time(), timezone.utc)


def cutoff(text: str | None, option: str) -> datetime | None:
    """Parse a limit as uv does: a timestamp, a whole local day, a span before now, or ``false`` for none."""
    if text is None or text.strip() == "false":
        return None
    text = text.strip()
    with suppress(ValueError, OverflowError, OSError):
        if moment := _iso_time(text):
            if not moment.tzinfo:
                moment = moment.replace(hour=0, minute=0, second=0, microsecond=0) + timedelta(days=1)
            return moment.astimezone(timezone.utc)
        length = span(text)
        if length is not None:
            return _now() - length
    raise bad_input(
        f"{option} {text}: expected a date such as 2024-06-30, a time such as 2024-06-30T12:00:00Z, or '7 days'."
    )


def pip_cutoff(text: str | None, origin: str) -> datetime | None:
    """Parse pip's ``uploaded-prior-to``: ``P7D``, or a time. With no zone it is local; a date is its day's start."""
    if text is None:
        return None
    with suppress(ValueError, OverflowError, OSError):
        if days := re.fullmatch(r"P(\d+)D", text, re.ASCII):
            return _now() - timedelta(days=int(days[1]))
        return (_iso_time(text) or datetime.fromisoformat(text)).astimezone(timezone.utc)
    raise bad_input(f"{origin} is {text!r}: expected a date such as 2024-06-30, a time, or days such as P7D.")


def span(text: str) -> timedelta | None:
    """Parse a length of time as uv does, such as ``7 days`` or ``PT12H``; or return None. Its sign does not count."""
    text = text.strip().lower()
    text = text[1:] if text.startswith(("+", "-")) else text.removesuffix(" ago")
    if iso := _ISO_SPAN.fullmatch(text):
        text = "".join(iso.groups(""))
    text = _CLOCK.sub(r"\1h\2m\3s", text)
    if not text or _SPAN.sub("", text):
        return None
    parts = [float(count.replace(",", ".")) * _SECONDS[unit[0]] for count, unit in _SPAN.findall(text)]
    return timedelta(seconds=sum(parts))


def recorded(text: str, option: str) -> str:
    """Return a limit as a lock keeps it: a span as it was written, so that it stays the same from day to day."""
    limit = cutoff(text, option)
    if limit is None or span(text) is not None:
        return text.strip()
    return written(limit)


def _iso_time(text: str) -> datetime | None:
    found = _ISO_TIME.fullmatch(text)
    if not found:
        return None
    part = found.groupdict("00")
    zone = (found["zone"] or "").upper().replace("Z", "+00").replace(":", "")
    offset = f"{zone[:3]}:{zone[3:] or '00'}" if zone else ""
    time = f"{part['hour']}:{part['minute']}:{part['second']}.{part['fraction'][:6]:0<6}"
    return datetime.fromisoformat(f"{part['year']}-{part['month']}-{part['day']}T{time}{offset}")


def _now() -> datetime:
    return datetime.now(timezone.utc).replace(microsecond=0)


def in_utc(value: object) -> str:
    """Return a limit from a project's file as text for ``cutoff``. There a day ends in UTC, on every machine."""
    text = str(value).strip()
    with suppress(ValueError, OverflowError):
        if re.fullmatch(r"\d{4}-\d\d-\d\d", text):
            return written(day_start(text) + timedelta(days=1))
    return text


def written(moment: datetime) -> str:
    return moment.isoformat(timespec="seconds").replace("+00:00", "Z")


def last_day(limit: datetime) -> str:
    """Return the last day that has any time before ``limit``."""
    return (limit - timedelta(seconds=1)).strftime("%Y-%m-%d")
