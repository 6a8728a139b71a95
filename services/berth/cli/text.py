"""Users' text, made safe for a terminal."""

from __future__ import annotations


def harmless(text: str) -> str:
    """The text on one line, with control and direction characters spelt out so that a terminal cannot obey them."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
