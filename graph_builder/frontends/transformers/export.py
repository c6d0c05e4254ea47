"""`graph-builder export`: a checkpoint becomes a folder with a model that was checked against PyTorch."""

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import torch
import transformers

from graph_builder.analysis.differences import Difference, difference
from graph_builder.analysis.sample_inputs import Feeds
from graph_builder.builder.sources import model_of
from graph_builder.errors import VerificationError
from graph_builder.frontends.transformers.calibration import sampled_feeds
from graph_builder.frontends.transformers.checkpoints import prepared, reading
from graph_builder.frontends.transformers.genai import genai_config
from graph_builder.frontends.transformers.interfaces import Decoder, ImageModel, Interface, Tensors, interface_of
from graph_builder.ir.model import Model
from graph_builder.passes import pipeline
from graph_builder.passes.legalization import legalized
from graph_builder.passes.options import OptimizationOptions
from graph_builder.passes.request import Request
from graph_builder.run.runtime import Runtime, check_installed
from graph_builder.serde import atomic, saver
from graph_builder.targets.target import Target

_OPSET = 23
_ROUNDING = 1e-3  # the relative error that a model in floats may have
_GENAI = "genai_config.json"
Case = tuple[Tensors, Tensors]  # inputs, and PyTorch's outputs


class Exported(NamedTuple):
    model: Model
    files: list[str]
    error: float  # the largest relative error of an output, before any quantization
    quantized_error: float | None  # that of the first output
    notes: list[str]


def export(
    name: str,
    folder: Path,
    task: str | None,
    target: Target,
    format: str | None,
    feeds: Feeds,
    progress: Callable[[str], object],
) -> Exported:
    """Nothing is written before the model has passed its check."""
    _check_folder(name, folder)
    if not target.open:
        check_installed(target)
    progress(f"reading {name}")
    interface = interface_of(prepared(name, task))
    processor, notes = _processor(name, interface)
    progress("converting")
    model = model_of(interface.convert(_OPSET))
    request = Request(
        OptimizationOptions.full(), progress=progress, assume_finite=True, target=target, picks_opset=True, exports=True
    )
    notes += pipeline.optimize(model, request).not_done
    progress("checking against PyTorch")
    cases = [(inputs, interface.run(inputs)) for inputs in interface.samples()]
    errors, quantized_error = _errors(final := legalized(model, target), cases), None
    worst = max(errors, key=errors.__getitem__)
    if not errors[worst] <= _ROUNDING:
        raise VerificationError(
            f"the output {worst!r} differs from PyTorch's by a relative error of {errors[worst]:.2g}."
        )
    if format:
        from graph_builder.quantization.pipeline import quantize
        from graph_builder.quantization.request import Request as Quantization

        if feeds is None and isinstance(interface, Decoder) and format != "float16":
            *feeds, unseen = sampled_feeds(interface, processor, progress)
            inputs = {key: torch.from_numpy(each) for key, each in unseen.items()}
            cases = [(inputs, interface.run(inputs))]
        progress("")
        final = legalized(quantize(model, Quantization(format, feeds, target=target))[0], target)
        quantized_error = next(iter(_errors(final, cases).values()))
    progress(f"writing {folder}")
    genai = genai_config(interface, final) if isinstance(interface, Decoder) else None
    if isinstance(interface, Decoder) and genai is None:
        notes.append(f"No {_GENAI} was written, since onnxruntime-genai needs keys and values of one size.")
    files = _write(folder, final, interface.model, processor, genai)
    return Exported(final, files, errors[worst], quantized_error, notes)


def _check_folder(name: str, folder: Path) -> None:
    nearest = next(each for each in (folder, *folder.absolute().parents) if each.exists())
    if not nearest.is_dir():
        raise atomic.WriteError(f"cannot write into '{folder}': '{nearest}' is no folder.")
    if folder.exists() and os.path.isdir(name) and folder.samefile(name):
        raise atomic.WriteError(f"cannot write into '{folder}': that would overwrite the checkpoint's configuration.")


def _processor(name: str, interface: Interface) -> tuple[Any, list[str]]:
    """The tokenizer or the image processor. A checkpoint need not have one, and a note then says so."""
    is_image = isinstance(interface, ImageModel)
    kind = transformers.AutoImageProcessor if is_image else transformers.AutoTokenizer
    missing = f"No {'image processor' if is_image else 'tokenizer'} was written"
    try:
        with reading(name):
            processor = kind.from_pretrained(name, trust_remote_code=False)
    except ValueError as error:
        return None, [f"{missing}, since transformers cannot load one: {error.__cause__!s:.200}"]
    # Without its files, transformers makes a tokenizer of the special tokens alone.
    if not is_image and set(processor.get_vocab()) <= {*processor.all_special_tokens, "▁"}:
        return None, [f"{missing}, since the checkpoint has none."]
    return processor, []


def _errors(model: Model, cases: Sequence[Case]) -> Mapping[str, float]:
    """The relative error of each output, in the installed onnxruntime."""
    runtime, gaps = Runtime(model, optimized=True), {value.name: Difference() for value in model.graph.outputs}
    for inputs, expected in cases:
        results = runtime.run({name: each.contiguous().numpy() for name, each in inputs.items()})
        for name, result in zip(gaps, results, strict=True):
            gaps[name] += difference(expected[name].numpy(), result)
    return {name: gap.relative for name, gap in gaps.items()}


def _write(folder: Path, model: Model, source: Any, processor: Any, genai: dict[str, Any] | None) -> list[str]:
    """The small files wait in a hidden folder, and take their places once the model has taken its own."""
    with _created(folder), TemporaryDirectory(prefix=".", dir=folder) as hidden:
        for part in filter(None, (source.config, getattr(source, "generation_config", None), processor)):
            part.save_pretrained(hidden)
        if genai:
            Path(hidden, _GENAI).write_text(json.dumps(genai, indent=2), encoding="utf-8")
        names = sorted(str(each.relative_to(hidden)) for each in Path(hidden).rglob("*") if each.is_file())
        for name in names:
            if (folder / name).parent.exists():
                atomic.check_target(folder / name)
        saver.save_model(model, folder / "model.onnx")
        (folder / _GENAI).unlink(missing_ok=True)  # an earlier model's would describe this one wrongly
        for name in names:
            (folder / name).parent.mkdir(exist_ok=True)
            os.replace(Path(hidden, name), folder / name)
    return ["model.onnx", *names]


@contextmanager
def _created(folder: Path) -> Iterator[None]:
    """Makes a folder with its parents, and removes what it made if the block fails."""
    new = [each for each in (folder, *folder.parents) if not each.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield
    except BaseException:
        for each in new:
            each.rmdir()
        raise
