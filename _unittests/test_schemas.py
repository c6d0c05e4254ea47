from onnx import defs

from graph_builder.schemas import find_schema, history


def test_each_version_that_onnx_has_is_digested():
    for source in defs.get_all_schemas_with_history():
        schema = find_schema(source.domain, source.name, source.since_version)
        assert schema in history(source.domain, source.name)
        assert (schema.since, set(schema.attributes)) == (source.since_version, set(source.attributes))
        assert [formal.name for formal in schema.inputs] == [formal.name for formal in source.inputs]


def test_an_opset_has_the_last_version_before_it():
    assert find_schema("ai.onnx", "Gelu", 21) is find_schema("", "Gelu", 20)
    assert find_schema("", "Gelu", 19) is None


def test_a_schema_reads_as_a_signature():
    assert str(find_schema("", "ReduceSum", 13)) == "ReduceSum(data, axes=None, *, keepdims=1, noop_with_empty_axes=0)"
