import copy

import numpy as np
import pytest
from onnx import TensorProto, helper

import graph_builder as gb
from graph_builder.ir import MapType, OptionalType, SequenceType, SparseTensorType, TensorType
from graph_builder.types import contradicts, either, elem_type_of, refined, type_from_proto

F = TensorProto.FLOAT


@pytest.mark.parametrize("code", sorted(helper.get_all_tensor_dtypes()))
def test_each_element_type_is_found_by_code_dtype_and_name(code):
    dtype = helper.tensor_dtype_to_np_dtype(code)
    assert {elem_type_of(each) for each in (code, dtype, dtype.type, dtype.name, f"torch.{dtype.name}")} == {code}


@pytest.mark.parametrize("dtype", [99, "nonsense", np.datetime64, (1, 2), 1.5, True])
def test_what_is_no_element_type_is_refused(dtype):
    with pytest.raises(gb.DTypeError, match="not an element type"):
        elem_type_of(dtype)


def test_equal_types_are_one_object_whoever_makes_them_first():
    first = TensorType(np.float32, [np.int64(987), "N"])
    assert first is TensorType(F, (987, gb.Dim("N"))) is copy.deepcopy(first)
    assert first.proto == helper.make_tensor_type_proto(F, [987, "N"])
    assert first is not SparseTensorType(F, (987, "N"))


@pytest.mark.parametrize("inner", [TensorType(F), TensorType(F, ()), SparseTensorType(F, (0, None, "N"))])
def test_a_type_comes_back_from_its_proto(inner):
    for type_ in (inner, OptionalType(SequenceType(inner)), MapType(TensorProto.STRING, inner)):
        assert type_from_proto(type_.proto) is type_


def test_anonymous_sizes_have_several_spellings():
    assert type_from_proto(helper.make_tensor_type_proto(F, ["?", "", -1, None])).shape == (None,) * 4


@pytest.mark.parametrize(
    ("shape", "is_wrong"), [(None, False), (("M", 3), False), ((1, None), False), (("N", 4), True), (("N",), True)]
)
def test_only_a_provable_difference_contradicts(shape, is_wrong):
    assert contradicts(SequenceType(TensorType(F, ("N", 3))), SequenceType(TensorType(0, shape))) == is_wrong


def test_types_combine_axis_by_axis():
    a, b = TensorType(F, ("N", None, 3)), TensorType(0, ("M", 2, 3))
    assert refined(a, b) is TensorType(F, ("N", 2, 3))
    assert either(a, b) is TensorType(F, (None, None, 3))
