"""berth as a user installs it, away from the checkout."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.support.checkout import ROOT, blocks
from tests.support.objects import node_json, pod_json

UV = [sys.executable, "-m", "uv"]


def run(*command, cwd):
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # or each service would compile every library anew
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_and_the_tutorials_plugin_work(source, tmp_path):
    copy, scripts = tmp_path / "copy", tmp_path / "venv/bin"
    shutil.copytree(
        ROOT, copy, symlinks=True, ignore=shutil.ignore_patterns(".*", "*.so", "*.egg-info", "__pycache__", "build")
    )
    if source == "wheel":
        run(*UV, "build", "--wheel", "--python", sys.executable, "--out-dir", tmp_path, copy, cwd=tmp_path)
        (package,) = tmp_path.glob("*.whl")
    else:
        for words in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "copy"],
        ):
            run("git", *words, cwd=copy)
        package = f"berth @ git+{copy.as_uri()}"
    run(*UV, "venv", "--python", sys.executable, "venv", cwd=tmp_path)
    run(*UV, "pip", "install", "--python", scripts / "python", package, copy / "examples/plugin", cwd=tmp_path)
    shutil.rmtree(copy)

    run(scripts / "python", "-c", "from berth.engine.kernels import COMPILED; assert COMPILED", cwd=tmp_path)
    assert run(scripts / "berth", "demo", cwd=tmp_path).startswith("14 pods placed, 1 unschedulable")
    tutorial = ROOT / "docs/plugins.md"
    assert blocks(tutorial, "python")[0] == (ROOT / "examples/plugin/node_letter.py").read_text()
    (tmp_path / "config").write_text(blocks(tutorial, "yaml")[0])
    (tmp_path / "objects").write_text(json.dumps([node_json("node-a"), node_json("node-b"), pod_json("web-b")]))
    answer = run(
        scripts / "kubectl-berth", "simulate", "-f", "objects", "--config", "config", "-o", "json", cwd=tmp_path
    )
    assert json.loads(answer)["placements"] == [{"pod": "default/web-b", "node": "node-b"}]
