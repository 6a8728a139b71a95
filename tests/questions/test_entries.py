"""A question's entry agrees with its command, its RPC and its view."""

import json
import pickle
import subprocess
import sys

import msgspec
import pytest
from msgspec import inspect

from berth.cli import COMMANDS, berth
from berth.cli.views import markdown, view
from berth.questions.answers import ShadowReport
from berth.v1 import estimator_pb2, rebalancer_pb2, worker_pb2
from tests.support.asking import QUESTIONS
from tests.support.objects import node_json, pod_json

METHODS = {
    method.name.lower(): method
    for module in (estimator_pb2, rebalancer_pb2, worker_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}
every_question = pytest.mark.parametrize("question", QUESTIONS.values(), ids=QUESTIONS)


def struct_within(kind):
    match kind:
        case inspect.StructType():
            return kind
        case (
            inspect.ListType(item_type=inner) | inspect.DictType(value_type=inner) | inspect.UnionType(types=(inner, _))
        ):
            return struct_within(inner)
    return None


def assert_same_fields(struct, message, *, but=()):
    if message.GetOptions().map_entry:
        message = message.fields_by_name["value"].message_type
    in_message = {field.json_name: field for field in message.fields if field.json_name != "snapshot"}
    assert {field.encode_name for field in struct.fields} - set(but) == in_message.keys(), message.name
    for field in struct.fields:
        inner = struct_within(field.type)
        if inner and inner.cls is not struct.cls:
            assert_same_fields(inner, in_message[field.encode_name].message_type)


def test_every_rpc_with_a_subject_has_an_entry():
    assert {name for name, method in METHODS.items() if "subject" in method.input_type.fields_by_name} == set(QUESTIONS)


@every_question
def test_an_answer_has_the_fields_of_its_response(question):
    assert_same_fields(inspect.type_info(question.answer), METHODS[question.name].output_type)


def test_the_shadow_report_has_the_fields_of_its_response():
    assert_same_fields(inspect.type_info(ShadowReport), METHODS["getshadowreport"].output_type, but=["warnings"])


@every_question
def test_a_call_can_ask_what_the_command_can(question):
    message = METHODS[question.name].input_type
    in_call = set(message.fields_by_name) - {"subject", "what_if"}
    in_call |= set(message.fields_by_name["subject"].message_type.fields_by_name) - {"objects", "change", "isolated"}
    if what_if := message.fields_by_name.get("what_if"):
        in_call |= set(what_if.message_type.fields_by_name)
    in_request = {field.name for field in msgspec.structs.fields(question.request)}
    in_command = {parameter.name for parameter in berth.get_command(None, question.name).params}
    assert in_call == in_request & in_command - {"at", "call_extenders"}


@every_question
def test_an_entry_has_a_view_and_can_be_sent_to_a_subprocess(question):
    assert question.name in COMMANDS
    assert question.answer in view.registry
    assert question.has_markdown == (question.answer in markdown.registry)
    assert pickle.loads(pickle.dumps(question)).answerer is question.answerer


def test_the_commands_load_nothing_slow_until_they_run():
    program = "import sys, berth.cli.questions; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "berth.estimator.question" in loaded
    assert not {"numpy", "grpc", "aiohttp", "rich", "berth.engine", "berth.estimator.answer"} & set(loaded)


def test_a_plain_simulation_imports_no_library_that_it_does_not_use():
    command = [sys.executable, "-X", "importtime", "-m", "berth", "simulate", "-f", "-", "-o", "json"]
    objects = json.dumps([node_json("a"), pod_json("p")])
    done = subprocess.run(command, input=objects, capture_output=True, text=True, check=True)
    packages = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    unused = "aiohttp asyncio cel_expr_python google grpc highspy kubernetes logging opentelemetry redis rich ssl yaml"
    assert "numpy" in packages
    assert not packages.intersection([*unused.split(), "hashlib", "json"])
    assert "berth.engine.placement.gangs" not in done.stderr
