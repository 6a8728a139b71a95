"""Commands run in this process."""

import json
from unittest import mock

from click.testing import CliRunner

from berth.cli import berth
from berth.manifests.snapshot import write_snapshot
from tests.support.asking import NOW


def run_here(*words, **options):
    """A command in this process, which is much quicker than in its own. It must leave the garbage collector alone."""
    with mock.patch("gc.disable"), mock.patch("gc.freeze"):
        return CliRunner().invoke(berth, list(map(str, words)), catch_exceptions=False, **options)


def answered(*words, **options):
    """What it prints with `-o json`."""
    done = run_here(*words, "-o", "json", **options)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


def printed(objects, *words):
    """The lines of a command that is given the objects on standard input."""
    given = objects if isinstance(objects, bytes) else json.dumps(objects)
    result = run_here(*words, "-f", "-", "--at", "2027-01-15T08:00:00Z", input=given)
    assert result.exit_code == 0, result.output
    return [line.rstrip() for line in result.output.splitlines()]


def snapshot_json(*models):
    """For what only a running berth has, such as Controls and Outages."""
    return json.loads(write_snapshot(models, NOW))
