"""`berth compare`, whose arguments are files that travel in the request."""

from __future__ import annotations

import inspect
import json
from pathlib import Path
from typing import Any

import click

from berth.cli.asking import ask, question_options
from berth.cli.options import output_option_with, stacked
from berth.cli.questions import request_options
from berth.manifests.settings_files import read_document
from berth.model.errors import BadInput
from berth.questions.catalogue import COMPARE
from berth.questions.requests import ConfigFile


@click.command(help=inspect.cleandoc(COMPARE.help))
@click.argument("first", metavar="A.yaml", type=click.Path(path_type=Path))
@click.argument("second", metavar="B.yaml", type=click.Path(path_type=Path))
@stacked(question_options, output_option_with(), *request_options(COMPARE.request))
def compare(first: Path, second: Path, **flags: Any) -> None:
    if flags["config"]:
        raise BadInput("compare takes its two configurations as arguments", "--config")
    ask(COMPARE, {**flags, "first": _read(first), "second": _read(second)})


def _read(path: Path) -> ConfigFile:
    return ConfigFile(name=str(path), text=json.dumps(read_document(path)))
