import subprocess
from operator import attrgetter

from flwr.proto import transport_pb2
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from harness import ROOT


def schema_entries(message, scope):
    """Yields a tuple for every field and enum value in the message."""
    for enum in message.enum_type:
        yield from ((scope, enum.name, value.name, value.number) for value in enum.value)
    for field in getattr(message, "field", ()):
        in_oneof = field.HasField("oneof_index")
        yield scope, field.name, field.number, field.type, field.type_name, field.label, in_oneof
    for nested in getattr(message, "message_type", None) or message.nested_type:
        yield from schema_entries(nested, f"{scope}.{nested.name}")


def methods(file):
    fields = attrgetter("name", "input_type", "output_type", "client_streaming", "server_streaming")
    return [(service.name, *map(fields, service.method)) for service in file.service]


def test_our_schema_is_that_of_the_installed_flower(tmp_path):
    compiled = tmp_path / "schema"
    subprocess.run(["protoc", "-o", compiled, "proto/flower/transport.proto"], cwd=ROOT, check=True)
    (ours,) = FileDescriptorSet.FromString(compiled.read_bytes()).file
    theirs = FileDescriptorProto.FromString(transport_pb2.DESCRIPTOR.serialized_pb)

    assert len(set(schema_entries(theirs, ""))) > 50
    assert set(schema_entries(ours, ours.package)) == set(schema_entries(theirs, theirs.package))
    assert methods(ours) == methods(theirs)
