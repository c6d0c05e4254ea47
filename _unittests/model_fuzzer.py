"""Seeded damage to valid models. `python _unittests/model_fuzzer.py FIRST COUNT` looks for raw errors in many."""

import random
import sys
import tempfile
import traceback
import warnings
from pathlib import Path

import onnx
from onnx import AttributeProto, helper
from oracle import VALID, node_cases, read_case

import graph_builder as gb
from graph_builder.infer.diagnosis import problems
from graph_builder.serde.loader import load_model

NUMBERS = (0, 1, -1, 2, 3, -2, 7, -100, 99, 2**31, 2**63 - 1, -(2**63))
OPERATORS = sorted({schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain})


def _graphs(graph):
    yield graph
    for attribute in (attribute for node in graph.node for attribute in node.attribute if attribute.HasField("g")):
        yield from _graphs(attribute.g)


def _drop(rng, items):
    if items:
        del items[rng.randrange(len(items))]


def _change(rng, items, choices):
    if items:
        items[rng.randrange(len(items))] = rng.choice(choices)


def _damage_node(rng, node, names):
    rng.choice(
        [
            lambda: _drop(rng, node.input),
            lambda: node.ClearField(rng.choice(["input", "output", "attribute", "op_type"])),
            lambda: _drop(rng, node.output),
            lambda: _drop(rng, node.attribute),
            lambda: _change(rng, node.input, [""]),
            lambda: _change(rng, node.input, names),
            lambda: _change(rng, node.output, [""]),
            lambda: node.input.append(rng.choice(names)),
            lambda: node.output.append("extra"),
            lambda: setattr(node, "op_type", rng.choice(OPERATORS)),
            lambda: node.attribute.append(_any_attribute(rng, rng.choice(_attribute_names(node)))),
        ]
    )()


def _attribute_names(node):
    return sorted(onnx.defs.get_schema(node.op_type).attributes if onnx.defs.has(node.op_type) else ()) or ["axis"]


def _any_attribute(rng, name):
    number = rng.choice(NUMBERS)
    tensor = helper.make_tensor("", onnx.TensorProto.INT64, [1], [number])
    value = rng.choice([number, number, [number], [number] * 4, [1, number], 0.5, [float("nan")], "x", ["x"], tensor])
    return helper.make_attribute(name, value)


def _damage_attribute(rng, attribute, names):
    rng.choice(
        [
            lambda: attribute.CopyFrom(_any_attribute(rng, attribute.name)),
            lambda: setattr(attribute, "type", rng.choice(AttributeProto.AttributeType.values())),
            lambda: setattr(attribute, "i", rng.choice(NUMBERS)),
            lambda: setattr(attribute, "s", rng.choice([b"", b"\xff", b"a,b->"])),
            lambda: setattr(attribute, "ref_attr_name", "missing"),
            lambda: _change(rng, attribute.ints, NUMBERS),
            lambda: _drop(rng, attribute.ints),
            lambda: attribute.ints.append(rng.choice(NUMBERS)),
        ]
    )()


def _damage_tensor(rng, tensor, names):
    rng.choice(
        [
            lambda: _change(rng, tensor.dims, NUMBERS),
            lambda: _drop(rng, tensor.dims),
            lambda: tensor.dims.append(rng.choice(NUMBERS[:4])),
            lambda: setattr(tensor, "data_type", rng.choice([*range(25), 99])),
            lambda: setattr(tensor, "raw_data", tensor.raw_data[:-1]),
            lambda: setattr(tensor, "data_location", 1),
            lambda: _drop(rng, tensor.float_data or tensor.int64_data),
            lambda: _change(rng, tensor.int64_data, NUMBERS),
            lambda: tensor.ClearField(rng.choice(["name", "float_data", "int64_data"])),
        ]
    )()


def _damage_declaration(rng, info, names):
    tensor = info.type.tensor_type
    rng.choice(
        [
            lambda: info.ClearField(rng.choice(["type", "name"])),
            lambda: tensor.ClearField("shape"),
            lambda: setattr(tensor, "elem_type", rng.choice([*range(25), 99])),
            lambda: _drop(rng, tensor.shape.dim),
            lambda: tensor.shape.dim.add(dim_value=rng.choice(NUMBERS)),
            lambda: [setattr(dim, "dim_value", rng.choice(NUMBERS)) for dim in tensor.shape.dim[-1:]],
            lambda: info.type.sequence_type.SetInParent(),
        ]
    )()


def _damage_graph(rng, graph, names):
    _drop(rng, rng.choice([graph.node, graph.input, graph.output]))


def _damage_opset(rng, opset, names):
    opset.version = rng.choice([0, 1, 6, 9, 11, 12, 13, 18, 23, 99, -1])


def damaged(model, rng):
    """The bytes of a model with one or two faults, in its structure or in the bytes themselves."""
    data = bytearray(model.SerializeToString())
    if rng.random() < 0.15:
        data[rng.randrange(len(data))] = rng.randrange(256)
        return bytes(data)
    model = onnx.ModelProto.FromString(bytes(data))
    for _ in range(rng.choice([1, 1, 2])):
        graphs = list(_graphs(model.graph))
        nodes = [node for body in (*graphs, *model.functions) for node in body.node]
        attributes = [attribute for node in nodes for attribute in node.attribute]
        tensors = [each for graph in graphs for each in graph.initializer]
        tensors += [attribute.t for attribute in attributes if attribute.HasField("t")]
        infos = [info for graph in graphs for info in (*graph.input, *graph.output)]
        names = [each.name for each in (*infos, *tensors)] + [name for node in nodes for name in node.output]
        kinds = [(_damage_node, nodes)] * 3 + [(_damage_attribute, attributes), (_damage_tensor, tensors)] * 2
        kinds += [(_damage_declaration, infos), (_damage_graph, graphs + model.functions[:])]
        damage, parts = rng.choice([kind for kind in (*kinds, (_damage_opset, model.opset_import)) if kind[1]])
        damage(rng, rng.choice(parts), names or ["x"])
    return model.SerializeToString()


USES = {
    "check": lambda path: list(problems(load_model(path))),
    "text": lambda path: gb.load(path).to_text(),
    "save": lambda path: gb.load(path).save(path.with_name("saved.onnx"), external_data=True),
    "optimize": gb.optimize,
    "convert": lambda path: gb.optimize(path, opset=21),
    "code": gb.to_code,
}


def raw_errors(models, seeds, folder):
    """Each error that is not one of ours, by the place where it arose, with the first seed that gave it."""
    found, path = {}, folder / "damaged.onnx"
    for seed in seeds:
        rng = random.Random(seed)
        path.write_bytes(damaged(rng.choice(models), rng))
        for name, use in USES.items():
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    use(path)
            except gb.GraphBuilderError:
                pass
            except Exception as error:
                ours = [each for each in traceback.extract_tb(error.__traceback__) if "graph_builder" in each.filename]
                place = " > ".join(f"{Path(each.filename).stem}:{each.lineno}" for each in ours[-2:])
                found.setdefault(place, f"seed {seed}, {name}: {type(error).__name__}: {error!s:.100}")
    return found


def _with_constant_inputs(case):
    """One of onnx's test cases with all inputs but the first as weights, so that inference and kernels read them."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    for info, data in list(zip(model.graph.input, case.data_sets[0][0], strict=False))[len(case.name) % 2 :]:
        if hasattr(data, "dtype"):
            model.graph.initializer.append(onnx.numpy_helper.from_array(data, info.name))
            model.graph.input.remove(info)
    return model


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    small = [case for case in node_cases() if case.model.ByteSize() < 3000]
    models = [
        *map(read_case, VALID * 8),
        *(each for each in map(_with_constant_inputs, small) if each.ByteSize() < 9000),
    ]
    with tempfile.TemporaryDirectory() as scratch:
        for item in raw_errors(models, range(first, first + count), Path(scratch)).items():
            print(*item)
