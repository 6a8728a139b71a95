"""Users' text, made safe for a terminal."""

from __future__ import annotations

from collections.abc import Iterable

import click


def harmless(text: str) -> str:
    """The text on one line, with control and direction characters spelt out so that a terminal cannot obey them."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def warn(warnings: Iterable[str]) -> None:
    """On standard error, each once."""
    for warning in dict.fromkeys(warnings):
        click.echo(f"warning: {harmless(warning)}", err=True)
