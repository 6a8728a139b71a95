"""The examples in the docs, run as they are written. In a console block, `...` stands for any lines."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest
import yaml

from berth.manifests.assembly import assemble
from tests.support.asking import read
from tests.support.checkout import ROOT, blocks
from tests.support.platform import Platform
from tests.support.programs import eventually, free_port

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"
GATES = re.compile(r"--fail-on|check")
ASKS_THE_SERVER = re.compile(r"berth (status|why) .*--server")


@contextmanager
def serving(folder):
    """Gives a function that puts the addresses of a running berth into an example."""
    console = f"127.0.0.1:{free_port()}"
    with Platform(folder, "--console", console) as platform:
        yield lambda text: text.replace("127.0.0.1:7070", platform.address).replace("127.0.0.1:7080", console)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("docs")) as with_addresses:
        yield with_addresses


def run_command(command, expected):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(command, shell=True, cwd=ROOT, env=env, capture_output=True, text=True, check=False)
    pattern = "".join("(?:.*\n)*" if line == "..." else f"{re.escape(line)} *\n" for line in expected)
    assert re.fullmatch(pattern, done.stdout), f"{command}\n{done.stdout}{done.stderr}"
    assert done.returncode in (0, 1), done.stderr
    assert done.returncode == bool(
        re.search(r"fail: \d+ finding|[1-9]\d* unschedulable", done.stdout) and GATES.search(command)
    )
    return True


def run_examples(page, with_addresses):
    for example in re.split(r"^\$ ", "".join(blocks(page, "console")), flags=re.MULTILINE)[1:]:
        command, *expected = with_addresses(example).splitlines()
        if ASKS_THE_SERVER.match(command):  # which binds a moment after a change
            eventually(partial(run_command, command, expected), ignoring=AssertionError)
        else:
            run_command(command, expected)
    exec(with_addresses("\n".join(blocks(page, "python"))), {})


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page != TUTORIAL and blocks(page, "(?:console|python)")],
    ids=lambda page: page.name,
)
def test_commands_and_code(page, served):
    run_examples(page, served)


def test_tutorial(tmp_path):
    with serving(tmp_path) as with_addresses:
        run_examples(TUTORIAL, with_addresses)


def test_objects_are_valid():
    objects = [
        block
        for page in PAGES
        for block in blocks(page, "yaml")
        if yaml.safe_load(block)["apiVersion"] == "berth.dev/v1"
    ]
    given = assemble(read(*(obj.encode() for obj in objects)))
    assert objects
    assert (len(given.objects), given.warnings) == (len(list(yaml.safe_load_all("---\n".join(objects)))), [])


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def test_links_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!https://)([^)]+)\)", page.read_text())]
    assert [link for page, link in links if not leads_somewhere(page, link)] == []
