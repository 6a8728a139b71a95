"""One question, asked of a running berth in each of the ways there are."""

import json
import urllib.request
from unittest import mock

from click.testing import CliRunner
from google.protobuf.json_format import MessageToDict, ParseDict

from berth.cli import berth


def as_json(response):
    fields = MessageToDict(response, always_print_fields_with_no_presence=True)
    fields.pop("snapshot", None)
    return fields


def run_here(*words, **options):
    """A command in this process, which is much quicker than in its own. It must leave the garbage collector alone."""
    with mock.patch("gc.disable"), mock.patch("gc.freeze"):
        return CliRunner().invoke(berth, list(map(str, words)), catch_exceptions=False, **options)


def answered(*words, **options):
    done = run_here(*words, "-o", "json", **options)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


def through_cli(platform, *words):
    return answered(*words, "--server", platform.address)


def through_console(address, method, body=None):
    request = urllib.request.Request(
        f"http://{address}/api/{method}", json.dumps(body or {}).encode(), {"Content-Type": "application/json"}
    )
    with urllib.request.urlopen(request) as reply:
        return json.load(reply)


def agreed(response, *others):
    """The response as JSON, once the other answers have been found equal to it."""
    for other in others:
        assert as_json(ParseDict(other, type(response)())) == as_json(response)
    return as_json(response)
