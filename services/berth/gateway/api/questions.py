"""The questions, as the gateway knows them, and their requests from JSON or from a query string."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterable, Iterator
from typing import Any

from google.protobuf import json_format
from google.protobuf.descriptor import Descriptor, FieldDescriptor, MethodDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from berth.gateway.proxy import DESCRIPTORS
from berth.model.errors import BadInput, suggestion

FieldPath = tuple[FieldDescriptor, ...]

_FLATTENED = "subject", "what_if"  # their fields are parameters of their own, as they are flags of the commands
_FORMS: dict[int, tuple[str, str]] = {
    FieldDescriptor.CPPTYPE_BOOL: ("true or false", "true|false|"),
    FieldDescriptor.CPPTYPE_INT32: ("a whole number", r"-?\d+"),
    FieldDescriptor.CPPTYPE_UINT32: ("a whole number, 0 or more", r"\d+"),
    FieldDescriptor.CPPTYPE_DOUBLE: ("a number", r"-?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"),
}


def question_methods() -> dict[str, MethodDescriptor]:
    """By the question's name. The entries of the catalogue are exactly the RPCs that have a subject."""
    methods = (method for service in DESCRIPTORS.values() for method in service.methods)
    return {
        re.sub(r"(?<!^)(?=[A-Z])", "-", method.name).lower(): method
        for method in sorted(methods, key=lambda method: method.name)
        if "subject" in method.input_type.fields_by_name
    }


def is_map(field: FieldDescriptor) -> bool:
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


def query_parameters(request: Descriptor) -> dict[str, FieldPath]:
    """The fields that a query string can hold, by their names there."""
    return {path[-1].json_name: path for path in _flat_fields(request)}


def _flat_fields(message: Descriptor) -> Iterator[FieldPath]:
    for field in message.fields:
        if field.message_type is None or is_map(field):
            yield (field,)
        elif field.name in _FLATTENED:
            yield from ((field, *path) for path in _flat_fields(field.message_type))


def parse_request(method: MethodDescriptor, body: bytes, query: Iterable[tuple[str, str]] = ()) -> Message:
    """From a JSON body, which may be empty. The query's parameters go over its fields."""
    request = GetMessageClass(method.input_type)()
    body = body.removeprefix(codecs.BOM_UTF8).strip() or b"{}"
    if not body.startswith(b"{"):
        raise BadInput("the body must be a JSON object, in UTF-8")
    try:
        json_format.Parse(body, request)
        json_format.ParseDict(_query_fields(method.input_type, query), request)
    except (json_format.ParseError, UnicodeError) as error:
        raise BadInput(" ".join(str(error).split())[:2000]) from None
    return request


def _query_fields(request: Descriptor, query: Iterable[tuple[str, str]]) -> dict[str, Any]:
    parameters = query_parameters(request)
    fields: dict[str, Any] = {}
    for name, text in query:
        if name not in parameters:
            raise BadInput(f'there is no parameter "{name}"{suggestion(name, parameters)}')
        *parents, field = parameters[name]
        within = fields
        for parent in parents:
            within = within.setdefault(parent.json_name, {})
        if is_map(field):
            key, equals, value = text.partition("=")
            if not equals:
                raise BadInput(f'expected KEY=VALUE, got "{text}"', name)
            within.setdefault(name, {})[key] = value
        elif field.is_repeated:
            within.setdefault(name, []).append(text)
        elif name in within:
            raise BadInput("it may be given only once", name)
        else:
            within[name] = _value(field, text)
    return fields


def _value(field: FieldDescriptor, text: str) -> object:
    """Protobuf would refuse the same texts, but in the words of its own parser."""
    expected, pattern = _FORMS.get(field.cpp_type, ("", None))
    if pattern and not re.fullmatch(pattern, text):
        raise BadInput(f'expected {expected}, got "{text}"', field.json_name)
    return text != "false" if field.cpp_type == FieldDescriptor.CPPTYPE_BOOL else text


def response_json(method: MethodDescriptor, response: bytes) -> dict[str, Any]:
    message = GetMessageClass(method.output_type).FromString(response)
    return json_format.MessageToDict(message, always_print_fields_with_no_presence=True)
