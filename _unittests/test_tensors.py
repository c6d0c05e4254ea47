import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import graph_builder as gb
from graph_builder.tensors import SparseTensor, Tensor


@pytest.mark.parametrize("code", sorted(set(helper.get_all_tensor_dtypes()) - {TensorProto.STRING}))
def test_the_bytes_are_those_that_onnx_writes(code):
    array = np.resize([1, 2, 1], (3, 7)).astype(helper.tensor_dtype_to_np_dtype(code)).T
    expected = numpy_helper.from_array(array)
    for tensor in (Tensor(array), Tensor(expected)):
        assert (b"".join(tensor.chunks()), tensor.nbytes) == (expected.raw_data, len(expected.raw_data))
        assert tensor.numpy().tobytes() == array.tobytes()


@pytest.mark.parametrize("code", [TensorProto.INT32, TensorProto.BFLOAT16])
@pytest.mark.parametrize("view", [np.ravel, np.transpose, lambda a: a[::-2], lambda a: a[:0], lambda a: a[0, 1, ...]])
def test_any_view_of_a_large_array_is_written_in_order_and_in_pieces(code, view):
    array = view(np.arange(3 * 10**6).astype(helper.tensor_dtype_to_np_dtype(code)).reshape(1000, -1))
    chunks = list(Tensor(array).chunks())
    assert b"".join(chunks) == array.tobytes()
    assert all(len(chunk) <= 2**22 for chunk in chunks)


@pytest.mark.parametrize("indices", [[1, 2], [[0, 1], [1, 0]]])
def test_a_sparse_tensor_reads_as_a_dense_one(indices):
    assert SparseTensor(Tensor([5, 6]), Tensor(indices), (2, 2)).numpy().tolist() == [[0, 5], [6, 0]]


@pytest.mark.parametrize(
    ("fields", "message"), [({"raw_data": b"123"}, "does not fit"), ({"data_location": "EXTERNAL"}, "external file")]
)
def test_data_that_cannot_be_read_fails_only_when_it_is_needed(fields, message):
    tensor = Tensor(TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[2], **fields))
    assert tensor.shape == (2,)
    with pytest.raises(gb.ModelFileError, match=f"'w'.*{message}"):
        tensor.numpy()


def test_objects_that_are_not_text_are_refused():
    with pytest.raises(gb.DTypeError):
        Tensor(np.array([1, None]))
