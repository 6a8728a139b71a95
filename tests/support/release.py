"""The last release, from git's history."""

import subprocess

from tests.support.checkout import ROOT

RELEASE = "1eb9599"


def check_out_release(folder):
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True, check=False)
    assert archive.returncode == 0, f"this clone lacks the commit {RELEASE}: run `git fetch --unshallow`"
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder
