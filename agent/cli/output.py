"""Results go to stdout, and progress, warnings and errors to stderr."""

import os
import sys

import click
import msgspec

from cede.diffing.terminal import printable


def wants_colour() -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    return bool(os.environ.get("FORCE_COLOR")) or (sys.stdout.isatty() and os.environ.get("TERM") != "dumb")


def say(text: str) -> None:
    click.echo(printable(text, keep_lines=True))


def tell(text: str) -> None:
    click.echo(printable(text, keep_lines=True), err=True)


def print_json(value: object) -> None:
    text = msgspec.json.format(msgspec.json.encode(value), indent=2).decode()
    # JSON allows some characters that a terminal would act on.
    click.echo("".join(_escaped(line) + "\n" for line in text.split("\n")), nl=False)


def _escaped(line: str) -> str:
    if printable(line) == line:
        return line
    return "".join(each if printable(each) == each else f"\\u{ord(each):04x}" for each in line)
