"""The targets that name a release of onnxruntime."""

from itertools import pairwise, product

import pytest
from onnx import TensorProto

from graph_builder.errors import SignatureError
from graph_builder.schemas import find_schema
from graph_builder.targets import find_target
from graph_builder.targets.onnxruntime import RELEASES


@pytest.mark.parametrize(("release", "opset", "ir_version"), [(18, 21, 10), (21, 22, 10), (23, 23, 11), (32, 28, 14)])
def test_limits(release, opset, ir_version):
    target = find_target(f"onnxruntime-1.{release}")
    assert (target.opsets[""], target.ir_version) == (opset, ir_version)


@pytest.mark.parametrize(
    ("op_type", "types", "release"),
    [
        ("Cos", {"T": TensorProto.DOUBLE}, 29),
        ("Where", {"T": TensorProto.INT8}, 31),
        ("Add", {"T": TensorProto.INT8}, 21),
        ("DequantizeLinear", {"T1": TensorProto.INT4, "T2": TensorProto.FLOAT}, 19),
    ],
)
def test_a_kernel_is_there_from_the_release_that_brought_it(op_type, types, release):
    schema = find_schema("", op_type, 21)
    having = [each for each in RELEASES if find_target(f"onnxruntime-1.{each}").has_kernel(schema, types)]
    assert having == list(range(release, RELEASES.stop))


def test_what_runs_in_a_release_runs_in_the_next():
    for older, newer in pairwise(find_target(f"onnxruntime-1.{each}") for each in RELEASES):
        assert older.faults >= newer.faults
        for name, kernels in older.tables[0].kernels.items():
            for first, last, types in kernels:
                for version, variable in product((first, last), types):
                    kept = [each for a, b, each in newer.tables[0].kernels[name] if a <= version <= b]
                    assert all(any(t in each.get(variable, [t]) for each in kept) for t in types[variable]), name


def test_the_bare_name_is_the_newest_release():
    assert find_target("onnxruntime").tables[0].kernels == find_target("onnxruntime-1.32").tables[0].kernels


def test_an_unknown_release_is_an_error():
    with pytest.raises(SignatureError, match=r"no target 'onnxruntime-1\.17'\. There are"):
        find_target("onnxruntime-1.17")


def test_a_patch_release_names_its_release():
    assert find_target("onnxruntime-1.20.1") is find_target("onnxruntime-1.20")
