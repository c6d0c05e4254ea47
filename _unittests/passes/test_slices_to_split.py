import pytest
from oracle import op_types
from rewriting import model_of, optimized


def cut(bounds, inputs="float[maybe_zero, 6] x"):
    body = " ".join(f"p{i} = Slice(x, at_{start}, at_{end}, at_m1)" for i, (start, end) in enumerate(bounds))
    body += f" y = Concat <axis = 1> ({', '.join(f'p{i}' for i in range(len(bounds)))})"
    return op_types(optimized(model_of(inputs, body))[0])


@pytest.mark.parametrize("elem_type", ["float", "double", "float16", "int32", "int8", "bool"])
def test_slices_that_share_an_axis_are_one_split(elem_type):
    assert cut([(1, "m2"), (4, "end"), (0, 1)], f"{elem_type}[maybe_zero, 6] x") == ["Split", "Concat"]


@pytest.mark.parametrize("bounds", [[(3, 6), (0, 2)], [(2, 6), (0, 3)], [(2, 4), (0, 2)]])
def test_slices_with_a_gap_or_an_overlap_stay(bounds):
    assert cut(bounds) == ["Slice", "Slice", "Concat"]


def test_slices_of_a_symbolic_axis_stay():
    assert cut([(2, "end"), (0, 2)], "float[2, N] x") == ["Slice", "Slice", "Concat"]
