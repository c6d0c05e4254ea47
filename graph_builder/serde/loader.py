"""Loading a model file. External data is located and checked, and stays on the disk."""

import os
import re
from collections import defaultdict
from pathlib import Path, PurePosixPath, PureWindowsPath

from onnx import TensorProto

from graph_builder.data_files import DataFile, FileRange
from graph_builder.errors import ModelFileError
from graph_builder.ir.model import Model
from graph_builder.ir.traversal import all_graphs
from graph_builder.serde import checksums
from graph_builder.serde.file_formats import read_proto, refuse_pointer
from graph_builder.serde.reader import Reader
from graph_builder.tensors import Tensor
from graph_builder.types import DTYPES


def load_model(path: str | os.PathLike[str], reader: type[Reader] = Reader) -> Model:
    path = Path(path)
    locator = Locator(path)
    model = reader(locator.locate).model(read_proto(path))
    locator.expect_checksums()
    model.data_files = tuple(locator.files.values())
    texts = _texts(model)
    if bytes in map(type, texts):  # what protobuf gives for a string that it cannot decode
        text = next(text for text in texts if type(text) is bytes)
        raise ModelFileError(f"'{path}' is damaged: the text {text!r:.60} in it is not UTF-8.")
    return model


def _texts(model: Model) -> list[object]:
    """The names and descriptions in a model, among a few other values."""
    texts: list[object] = [*model.opsets, *model.fields.values(), *model.metadata, *model.metadata.values()]
    for function in model.functions.values():
        texts += (*function.key, *function.opsets, *function.parameters)
    for graph in (graph for root in model.roots for graph in all_graphs(root)):
        texts += (
            graph.name,
            graph.doc_string,
            *graph.names,
            *graph.forward_refs,
            *graph.metadata,
            *graph.metadata.values(),
        )
        for value in graph.names.values():
            if value.declared is not None:
                texts += [dim.dim_param for dim in value.declared.type.tensor_type.shape.dim[:]]
        for node in graph:
            texts += (node.op_type, node.domain, node.name, node.doc_string, *node.attrs)
            if node._metadata:
                texts += (*node._metadata, *node._metadata.values())
    return texts


def external_fields(proto: TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in proto.external_data}


class Locator:
    """Finds the data files of one model file."""

    def __init__(self, path: Path) -> None:
        self._path, self._folder = path.absolute(), path.absolute().parent
        # The Hugging Face cache links both the model and its data into one folder of blobs.
        self._allowed = (self._folder.resolve(), path.resolve().parent)
        self.files: dict[str, DataFile] = {}  # by location
        self._checksums: dict[tuple[DataFile, str], None] = {}
        self._extents: dict[DataFile, dict[int, int]] = defaultdict(dict)

    def locate(self, proto: TensorProto) -> FileRange:
        fields = external_fields(proto)
        location = fields.get("location", "")
        if not isinstance(location, str) or not location or "\0" in location:
            raise ModelFileError(f"the tensor {proto.name!r} has external data, but no usable location.")
        if proto.data_type not in DTYPES or proto.data_type == TensorProto.STRING or min(proto.dims, default=0) < 0:
            raise ModelFileError(f"the tensor {proto.name!r} has a type or a shape that external data cannot have.")
        try:
            file = self.files.get(location) or self.files.setdefault(location, self._find_file(location))
        except OSError as error:
            raise ModelFileError(f"the data file '{location}' cannot be read: {error.strerror}.") from None
        needed = Tensor(proto).nbytes
        offset, length = fields.get("offset") or "0", fields.get("length") or str(needed)
        if not re.fullmatch(r"\d{1,19} \d{1,19}", f"{offset} {length}") or int(length) not in (0, needed):
            raise ModelFileError(
                f"the tensor {proto.name!r} takes {needed} bytes, but claims the offset {offset} and the length "
                f"{length} in '{location}'."
            )
        if int(offset) + needed > file.size:
            raise ModelFileError(
                f"the data file '{location}' is too short: it has {file.size} bytes, and the tensor {proto.name!r} "
                f"ends at {int(offset) + needed}."
            )
        if checksum := fields.get("checksum"):
            self._checksums[file, str(checksum)] = None
        self._extents[file][int(offset)] = needed
        return FileRange(file, int(offset))

    def expect_checksums(self) -> None:
        """Registers the checksums with their files. Call it once all tensors are located."""
        for file, checksum in self._checksums:
            checksums.expect(file, checksum, self._extents[file])

    def _find_file(self, location: str) -> DataFile:
        spelled = os.path.normpath(location.replace("\\", "/"))
        if "/" not in location and os.name == "posix" and os.path.isfile(self._folder / location):
            spelled = location  # such as 'v:1.onnx.data', which only Windows takes for a drive and a name
        elif PureWindowsPath(location).anchor or PurePosixPath(spelled).parts[:1] == ("..",):
            raise ModelFileError(
                f"the data file '{location}' is refused: it must be a relative path inside the model's folder."
            )
        found = next((folder / spelled for folder in self._allowed if (folder / spelled).is_file()), None)
        if found is None:
            raise ModelFileError(
                f"the data file '{location}' is missing from '{self._folder}', so the weights are gone."
            )
        path = found.resolve()
        if not any(path.is_relative_to(folder) for folder in self._allowed):
            raise ModelFileError(
                f"the data file '{location}' is refused: it links to a place outside the model's folder."
            )
        with path.open("rb") as file:
            refuse_pointer(found, file.read(64))
        return DataFile(path, self._path)
