"""One question, asked of a running berth in each of the ways there are."""

import json
import urllib.request

from google.protobuf.json_format import MessageToDict, ParseDict

from tests.support.commands import answered


def as_json(response):
    fields = MessageToDict(response, always_print_fields_with_no_presence=True)
    fields.pop("snapshot", None)
    return fields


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
