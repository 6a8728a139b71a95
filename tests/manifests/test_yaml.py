"""The quick reading of plain YAML agrees with PyYAML's own."""

import random

import pytest

from berth.manifests import yaml_text
from berth.model.errors import BadInput
from berth.model.limits import MAX_NESTING

PLAIN = """\
# a comment
kind: Pod
numbers: [1, -2, 0x1f, 017, 1_000, 1:30, 0.5, 1e3, 1.0e+3, .inf, "1", '2']
words: {on: on, "no": No, ~: ~, 1: null, empty: , date: 2024-01-01, =: =, é: "\\u00e9"}
list:
- a: |
    two
    lines
  a: >-
    12
- - []
  - {}
---
---
- true
...
"""
PIECES = ["&x ", "*x", "!!str ", "! ", "!!set ", "<<: ", "<<", "? ", "0x_", "---\n", *"[]{}:,-'\"#|\n\t "]


def outcome(read, text):
    try:
        return list(read(text.encode()))
    except BadInput as error:
        return str(error)


def test_plain_yaml_is_read_in_one_pass(monkeypatch):
    expected = outcome(yaml_text._any_documents, PLAIN)
    monkeypatch.delattr(yaml_text, "_any_documents")
    assert outcome(yaml_text.yaml_documents, PLAIN) == expected
    assert expected[1:] == [b"[true]"]


def test_altered_yaml_gives_the_same_documents_or_the_same_error():
    rng = random.Random(0)
    for _ in range(150):
        text = PLAIN
        for _ in range(rng.randint(1, 2)):
            at = rng.choice([at + 1 for at, character in enumerate(text) if character in " \n[{"])
            text = text[:at] + rng.choice(PIECES) + text[at:]
        assert outcome(yaml_text.yaml_documents, text) == outcome(yaml_text._any_documents, text), text


@pytest.mark.parametrize(("depth", "is_refused"), [(MAX_NESTING, False), (MAX_NESTING + 1, True)])
def test_the_limit_on_nesting(depth, is_refused):
    found = outcome(yaml_text.yaml_documents, "- " * depth + "x")
    assert (found == f"nested more than {MAX_NESTING} deep") == is_refused


@pytest.mark.parametrize("value", ["!!bool maybe", "!!map 1", "!!set 1", "!!timestamp soon", '!!int ""'])
def test_a_value_that_does_not_fit_its_tag_is_bad_input(value):
    assert outcome(yaml_text.yaml_documents, f"a: {value}").startswith("not valid YAML")
