"""What a YAML scalar means to Kubernetes, which is neither YAML 1.1 nor YAML 1.2.

Kubernetes parses with go-yaml 2, converts to JSON, and decodes that into int64 and float64.
A `ValueError` from here is fit to show: it never holds the scalar.
"""

import base64
import math
import re
import struct
from decimal import Decimal

Scalar = str | int | float | bool | None

_WORDS: dict[str, Scalar] = {
    **dict.fromkeys(["y", "Y", "yes", "Yes", "YES", "true", "True", "TRUE", "on", "On", "ON"], True),
    **dict.fromkeys(["n", "N", "no", "No", "NO", "false", "False", "FALSE", "off", "Off", "OFF"], False),
    **dict.fromkeys(["", "~", "null", "Null", "NULL"]),
    **dict.fromkeys([".nan", ".NaN", ".NAN"], math.nan),
    **{sign + word: float(sign + "inf") for sign in ("", "+", "-") for word in (".inf", ".Inf", ".INF")},
}
_NUMBER_STARTS = frozenset("+-.0123456789")
_INTEGER = re.compile(r"([-+]?)(0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|(0[0-7]*)|[1-9][0-9]{0,19})")
_SIGN_AFTER_0B = re.compile(r"0b[-+][01]+")  # An accident of go-yaml.
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_FRACTION = re.compile(r"\.[0-9]+(_[0-9]+)*([eE][-+]?[0-9]+(_[0-9]+)*)?")
_INT64 = range(-(2**63), 2**63)
_STANDARD_TAG = "tag:yaml.org,2002:"
_TAG_TYPES: dict[str, tuple[type, ...]] = {
    "null": (type(None),),
    "bool": (bool,),
    "int": (int,),
    "float": (int, float),
}


def resolve_plain(text: str) -> Scalar:
    """The value of an unquoted scalar, before its conversion to JSON."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in _NUMBER_STARTS or (text[0] == "." and not _FRACTION.fullmatch(text)):
        return text
    digits = text.replace("_", "")
    if match := _INTEGER.fullmatch(digits):
        integer = int(digits, 8 if match[3] else 0)
        if integer in _INT64 or (not match[1] and integer < 2**64):
            return integer
    if _SIGN_AFTER_0B.fullmatch(digits) and (integer := int(digits[2:], 2)) in _INT64:
        return integer
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        return number
    return text


def resolve_tagged(tag: str, text: str) -> Scalar:
    """The value of a scalar with an explicit tag. Unknown tags give text."""
    name = tag.removeprefix(_STANDARD_TAG)
    if name == "binary":
        try:
            return base64.b64decode(text.replace("\n", ""), validate=True).decode(errors="replace")
        except ValueError:
            raise ValueError("a !!binary value is not base64") from None
    if name not in _TAG_TYPES:
        return text
    value = resolve_plain(text)
    if type(value) not in _TAG_TYPES[name]:
        raise ValueError(f"a value does not fit its !!{name} tag")
    return value


def as_value(scalar: Scalar) -> Scalar:
    """The scalar after its trip through JSON: whole floats become integers, huge integers floats."""
    if type(scalar) is int:
        return scalar if scalar in _INT64 else float(scalar)
    if type(scalar) is not float:
        return scalar
    if not math.isfinite(scalar):
        raise ValueError("Kubernetes cannot store an infinite number or NaN; quote it if it is text")
    # Go prints the shortest digits and pads them with zeros, which is not always the exact value.
    if scalar.is_integer() and (whole := int(Decimal(repr(scalar)))) in _INT64:
        return whole
    return scalar


def as_key(scalar: Scalar) -> str:
    if scalar is None:
        raise ValueError("a key is empty or null; quote it if it is text")
    if isinstance(scalar, bool):
        return "true" if scalar else "false"
    return _float_key(scalar) if isinstance(scalar, float) else str(scalar)


def _float_key(number: float) -> str:
    """Go's `%g` of the number as a float32."""
    single = _single(number)
    if not math.isfinite(single):
        return str(single).replace("inf", ".inf").replace("nan", ".nan")
    spellings = (f"{single:.{places}e}" for places in range(9))
    shortest = next(text for text in spellings if _single(float(text)) == single)
    return f"{Decimal(shortest):f}" if -4 <= Decimal(shortest).adjusted() < 6 else shortest


def _single(number: float) -> float:
    try:
        return float(struct.unpack("<f", struct.pack("<f", number))[0])
    except OverflowError:
        return math.copysign(math.inf, number)
