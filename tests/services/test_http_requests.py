"""Requests of the HTTP API, and its description."""

import json
import re

import pytest
from google.protobuf.json_format import MessageToDict

from berth.gateway.api.openapi import description
from berth.gateway.api.questions import parse_request, question_methods
from berth.model.errors import BadInput
from tests.support.asking import QUESTIONS
from tests.support.checkout import ROOT


def parsed(question, *query, body=b""):
    return MessageToDict(parse_request(question_methods()[question], body, query))


def test_every_question_has_a_route_and_a_description():
    assert question_methods().keys() == QUESTIONS.keys()
    assert description()["paths"].keys() == {f"/api/v1/{name}" for name in QUESTIONS}


def test_the_manual_lists_the_fields_that_every_question_takes():
    manual = (ROOT / "docs/http-api.md").read_text()
    taken = [{parameter["name"] for parameter in path["parameters"]} for path in description()["paths"].values()]
    assert [name for name in set.intersection(*taken) if f"`{name}`" not in manual] == []


def test_the_description_defines_what_it_refers_to_and_has_the_comments_of_the_protos():
    schemas = description()["components"]["schemas"]
    assert set(re.findall(r'"#/components/schemas/(\w+)"', json.dumps(description()))) == schemas.keys()
    assert schemas["WhyRequest"]["properties"]["node"]["description"] == "Ask about this node in particular."
    assert description()["paths"]["/api/v1/node"]["get"]["description"].startswith("Shows one node")


def test_parameters_fill_nested_repeated_and_map_fields():
    query = [("namespace", "shop"), ("drain", "a"), ("drain", "b"), ("limits", "cpu=8"), ("scaleDown", "")]
    assert parsed("estimate", *query, ("surge", "2")) == {
        "subject": {"namespace": "shop"},
        "whatIf": {"drain": ["a", "b"], "surge": 2},
        "limits": {"cpu": "8"},
        "scaleDown": True,
    }


def test_a_body_may_begin_with_a_byte_order_mark():
    assert parsed("why", body='{"pod": "a"}'.encode("utf-8-sig")) == {"pod": "a"}


def test_parameters_go_over_the_body_and_keep_the_rest_of_it():
    body = json.dumps({"pod": "a", "subject": {"isolated": True}}).encode()
    expected = {"pod": "b", "subject": {"isolated": True, "namespace": "shop"}}
    assert parsed("why", ("pod", "b"), ("namespace", "shop"), body=body) == expected


@pytest.mark.parametrize(
    ("query", "body", "message"),
    [
        ([("namspace", "x")], b"", 'did you mean "namespace"'),
        ([("roll", "a"), ("roll", "b")], b"", "only once"),
        ([("limits", "cpu")], b"", "KEY=VALUE"),
        ([("surge", "many")], b"", 'surge: expected a whole number, 0 or more, got "many"'),
        ([("surge", "-1")], b"", "surge"),
        ([("scaleDown", "yes")], b"", 'scaleDown: expected true or false, got "yes"'),
        ([("solverSeconds", "NaN")], b"", 'solverSeconds: expected a number, got "NaN"'),
        ([], b"[]", "JSON object"),
        ([], b"{", "JSON"),
        ([], b'{"\xff": 1}', "utf-8"),
        ([], b'{"scale": true}', '"scale"'),
    ],
)
def test_a_bad_request_names_its_fault(query, body, message):
    with pytest.raises(BadInput, match=message):
        parsed("estimate", *query, body=body)
