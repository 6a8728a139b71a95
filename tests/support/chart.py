"""The chart, as Helm renders it."""

import base64
import json
import subprocess

import yaml

from tests.support.checkout import ROOT
from tests.support.programs import program

DEPLOY = ROOT / "deploy"
CHART = DEPLOY / "chart"


class HelmFailed(Exception):
    pass


def helm(*words, **values):
    command = [program("helm"), *map(str, words), *(["-f", "-"] if values else [])]
    done = subprocess.run(command, input=json.dumps(values), capture_output=True, text=True, check=False)
    if done.returncode:
        raise HelmFailed(done.stderr)
    return done.stdout


def render(name="berth", *flags, chart=CHART, **values):
    return helm("template", name, chart, "--namespace", name, "--include-crds", *flags, **values)


def objects_in(text, kind=None):
    return [obj for obj in yaml.load_all(text, yaml.CSafeLoader) if obj and kind in (None, obj["kind"])]


def by_name(text, kind):
    return {obj["metadata"]["name"]: obj for obj in objects_in(text, kind)}


def new_secrets(*release_and_namespace):
    """What deploy/make-secrets.sh prints."""
    command = [DEPLOY / "make-secrets.sh", *release_and_namespace]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def files_of(secret):
    return {key: base64.b64decode(value) for key, value in secret["data"].items()}


def write_files(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
