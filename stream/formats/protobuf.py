"""Protobuf message classes made at import, so that no generated code has to be kept."""

from typing import Any

from google.protobuf import message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool


def message_classes(file: FileDescriptorProto) -> dict[str, Any]:
    """By name. They have a pool of their own, and so clash with no other definition."""
    described = DescriptorPool().AddSerializedFile(file.SerializeToString())
    return {name: message_factory.GetMessageClass(one) for name, one in described.message_types_by_name.items()}


def declare(**messages: str) -> dict[str, Any]:
    """Each message is given as in a .proto file: `repeated Sample samples = 2; string name = 3`."""
    file = FileDescriptorProto(name="declared.proto", syntax="proto3")
    for message, fields in messages.items():
        declared = file.message_type.add(name=message)
        for *repeated, kind, name, _, number in map(str.split, fields.split(";")):
            label = FieldDescriptorProto.LABEL_REPEATED if repeated else FieldDescriptorProto.LABEL_OPTIONAL
            field = declared.field.add(name=name, number=int(number), label=label)
            if kind in messages:
                field.type, field.type_name = FieldDescriptorProto.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(FieldDescriptorProto, f"TYPE_{kind.upper()}")
    return message_classes(file)
