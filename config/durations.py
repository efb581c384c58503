"""Durations as Go spells them (`1h30m`, `250ms`), or as bare seconds."""

import re

from cede.config.errors import ConfigError

_UNITS = {"ns": 1e-9, "us": 1e-6, "\u00b5s": 1e-6, "\u03bcs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_NUMBER = r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)"
_PART = re.compile(rf"({_NUMBER})({'|'.join(_UNITS)})")
_LONGEST = 2**63 / 1e9  # Go's limit, about 292 years.


def parse_duration(value: str | int | float, where: object = "") -> float:
    """The duration in seconds. Negative durations are refused."""
    seconds = _seconds(value.strip().removeprefix("+")) if isinstance(value, str) else value
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not 0 <= seconds <= _LONGEST:
        raise ConfigError(
            f"{value!r:.40} is not a duration",
            where=where,
            hint="Write seconds, or numbers with the units h, m, s or ms: 90, 30s, 1h30m.",
        )
    return float(seconds)


def format_duration(seconds: float) -> str:
    """The shortest spelling, to the millisecond: `1h30m`, `2.5s`, `250ms`."""
    millis = round(abs(seconds) * 1000)
    sign = "-" if seconds < 0 and millis else ""
    if 0 < millis < 1000:
        return f"{sign}{millis}ms"
    hours, millis = divmod(millis, 3_600_000)
    minutes, millis = divmod(millis, 60_000)
    parts = [(str(hours), "h"), (str(minutes), "m"), (f"{millis / 1000:g}", "s")]
    return sign + ("".join(amount + unit for amount, unit in parts if amount != "0") or "0s")


def _seconds(text: str) -> float | None:
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if not re.fullmatch(f"(?:{_PART.pattern})+", text):
        return None
    return sum(float(amount) * _UNITS[unit] for amount, unit in _PART.findall(text))
