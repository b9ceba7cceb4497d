"""What a column's name says of its role."""

import re
from collections import Counter


def _named(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)


# Windows Performance Monitor's name for its time column.
PERFMON = _named(r"\(PDH.[CT]SV .*")
# Best first. A unit or a zone may follow.
_TIMES = [
    _named(rf"[_@]*(?:{names})(?:[_ ]?(?:s|sec|seconds|ms|us|ns)|[_, ]*(?:utc|gmt)[-+\d: ]*|\s*[(\[].*[)\]])?")
    for names in (
        rf"time[_ ]?stamps?(?:[_ ](?:start|end))?|tmstamp|date[-_ /]?time|epoch|unix[_ ]?time|ts|{PERFMON.pattern}",
        r"time|zeit",
        r"date|datum|ds",
    )
]
CALENDAR_PARTS = [
    _named(rf"#?(?:{names})")
    for names in (
        "year|yr|yy|yyyy|jahr",
        "month|mon|mo|mm|monat",
        "day|dy|dd|tag",
        "hour|hr|hh|stunde",
        "minute|min|mn|mm",
        "second|sec|ss",
    )
]
ZONE = _named(r"tz(?:[_ ]cd)?|time[_ ]?zone|zeitzone")
TRUTH = _named(r"(?:is[_ ]?)?(?:labels?|anomal(?:y|ies|ous)(?:[_ ]?(?:label|flag))?|outlier|ground[_ ]?truth)")
SPLIT = _named(r"split|is[_ ]?test")
NEVER_SCORED = _named(rf"{TRUTH.pattern}|{SPLIT.pattern}|(?:is[_ ]?)?change[_ ]?points?|is[_ ]?train")
ROW_NUMBER = _named(r"|#|index|row|unnamed: \d+|__index_level_\d+__")
# These number the rows only if they also count up by one.
RECORD_NUMBER = _named(
    r"(?:(?:rec|record|row|line|sample|scan|sweep|seq|sequence|entry|reading|serial|lfd)[_ .]*)?"
    r"(?:no|nr|nbr|num|number|#)?\.?"
)
IDENTIFIER = re.compile(
    r"(?i:(?:.*[_ .-])?(?:id|(?:site|station|meter|serial|account|device)[_ ]?(?:no|nr|number)\.?))|.*[a-z]I[dD]"
)
# Whole numbers under these names grade a reading. A `status` or an `air_quality` may well be one.
QUALITY_CODE = _named(r"(?:data|opc)?[_ ]?quality(?:[_ ]?(?:code|flag))?|(?:.*[_ .-])?(?:qc|qf)(?:[_ ]?flag)?")

# The rest are searched for within a name.
STATUS = _named(
    r"status|qualit|qualifier|validity|flag(?![a-z])|(?<![a-z])(?:state|qual|qc|qa|qf)(?![a-z])"
    r"|read(?:ing)?[_ ]?type|\d[_ ]cd$"  # actual or estimated, on meters; the US Geological Survey's qualifiers
)
SUBJECT = _named(r"host|instance|device|sensor|machine|series|metric|^(?:name|tag|pod)$")
PLACE = _named(r"server|service|node|station|site|region|location|room|meter|channel|endpoint|asset|name$")


def time_rank(name: str) -> int:
    """0 for the likeliest names of a time column, and highest for a name that is none."""
    return next((rank for rank, names in enumerate(_TIMES) if names.fullmatch(name)), len(_TIMES))


def is_time_name(name: str) -> bool:
    return time_rank(name) < len(_TIMES)


def is_calendar_name(name: str) -> bool:
    return any(part.fullmatch(name) for part in CALENDAR_PARTS)


def made_up_names(count: int) -> list[str]:
    return ["value"] if count == 1 else [f"c{index:02}" for index in range(count)]


def unique_names(names: list[str]) -> list[str]:
    """A name that repeats gets a number: `temp`, `temp #2`."""
    seen: Counter[str] = Counter()
    taken, unique = set(names), []
    for name in names:
        seen[name] += 1
        while seen[name] > 1 and f"{name} #{seen[name]}" in taken:
            seen[name] += 1
        unique.append(name if seen[name] == 1 else f"{name} #{seen[name]}".strip())
    return unique
