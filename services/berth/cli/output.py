"""Printing an answer."""

from __future__ import annotations

import sys

import msgspec

from berth.questions.answers import Answer


def show(answer: Answer, output: str) -> None:
    if output == "json":
        sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(answer), indent=2 * sys.stdout.isatty()))
        sys.stdout.buffer.write(b"\n")
    elif output == "yaml":
        import yaml

        yaml.dump(msgspec.to_builtins(answer), sys.stdout, yaml.CSafeDumper, sort_keys=False)
    elif output == "markdown":
        from berth.cli.views import markdown

        sys.stdout.write(markdown(answer).rstrip("\n") + "\n")
    else:
        from berth.cli.views import render

        render(answer)
    sys.stdout.flush()
