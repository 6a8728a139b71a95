"""The examples in the docs, run as they are written. In a console block, `...` stands for any lines."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from berth.manifests.assembly import assemble
from tests.support.asking import read
from tests.support.platform import Platform
from tests.support.programs import free_port

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
GATES = re.compile(r"--fail-on|check")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """Puts the addresses of a running berth into an example."""
    console = f"127.0.0.1:{free_port()}"
    with Platform(tmp_path_factory.mktemp("docs"), "--console", console) as platform:
        yield lambda text: text.replace("127.0.0.1:7070", platform.address).replace("127.0.0.1:7080", console)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "(?:console|python)")], ids=lambda page: page.name
)
def test_commands_and_code(page, served):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for example in re.split(r"^\$ ", "".join(blocks(page, "console")), flags=re.MULTILINE)[1:]:
        command, *expected = served(example).splitlines()
        done = subprocess.run(command, shell=True, cwd=ROOT, env=env, capture_output=True, text=True, check=False)
        pattern = "".join("(?:.*\n)*" if line == "..." else f"{re.escape(line)} *\n" for line in expected)
        assert re.fullmatch(pattern, done.stdout), done.stdout + done.stderr
        assert done.returncode in (0, 1), done.stderr
        assert done.returncode == bool(
            re.search(r"fail: \d+ finding|[1-9]\d* unschedulable", done.stdout) and GATES.search(command)
        )
    exec(served("\n".join(blocks(page, "python"))), {})


def test_objects_are_valid():
    objects = [
        block
        for page in PAGES
        for block in blocks(page, "yaml")
        if yaml.safe_load(block)["apiVersion"] == "berth.dev/v1"
    ]
    given = assemble(read(*(obj.encode() for obj in objects)))
    assert (len(given.objects), given.warnings) == (3, [])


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
