"""Commands run in this process, for what they print."""

import json

from berth.manifests.snapshot import write_snapshot
from tests.support.agreement import run_here
from tests.support.asking import NOW


def printed(objects, *words):
    """The lines of a command that is given the objects on standard input."""
    given = objects if isinstance(objects, bytes) else json.dumps(objects)
    result = run_here(*words, "-f", "-", "--at", "2027-01-15T08:00:00Z", input=given)
    assert result.exit_code == 0, result.output
    return [line.rstrip() for line in result.output.splitlines()]


def snapshot_json(*models):
    """For what only a running berth has, such as Controls and Outages."""
    return json.loads(write_snapshot(models, NOW))
