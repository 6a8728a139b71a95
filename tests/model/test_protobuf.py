"""The wire format, against what the protobuf library writes and reads."""

import struct

import pytest
from google.protobuf.descriptor_pb2 import UninterpretedOption
from google.protobuf.wrappers_pb2 import BytesValue, FloatValue

from berth.model.protobuf import delimited, fields_of, read_varint

TEXT = "x" * 300
MESSAGE = UninterpretedOption(identifier_value=TEXT, positive_int_value=2**64 - 1, double_value=0.5).SerializeToString()


def test_each_wire_type_is_read_and_nothing_is_lost():
    text, integer, double = fields = list(fields_of(MESSAGE))
    (single,) = fields_of(FloatValue(value=0.5).SerializeToString())
    assert [field.number for field in fields] == [3, 4, 6]
    assert (text.content.decode(), read_varint(integer.content)) == (TEXT, (2**64 - 1, 10))
    assert (double.content, single.content) == (struct.pack("<d", 0.5), struct.pack("<f", 0.5))
    assert b"".join(field.encoded for field in fields) == MESSAGE


@pytest.mark.parametrize("length", [1, 127, 128, 20_000])
def test_a_delimited_field_is_written_as_the_library_writes_it(length):
    assert delimited(1, bytes(length)) == BytesValue(value=bytes(length)).SerializeToString()


@pytest.mark.parametrize("malformed", [MESSAGE[:1], MESSAGE[:100], MESSAGE[:-1], b"\x0b", b"\xff" * 11])
def test_what_is_malformed_is_refused(malformed):
    with pytest.raises(ValueError, match="malformed"):
        list(fields_of(malformed))
