"""Runs the benchmarks, each beside its peers, and prints the figures as the manual's page. It needs Linux."""

import argparse
import os
import platform
import re
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import models

PAGE = Path(__file__).parent.with_suffix(".md")
PACKAGES = (
    "numpy onnx onnxruntime onnx-array-api onnx-ir onnx-shape-inference onnxoptimizer onnxscript onnxsim onnxslim spox"
)
# Each module's docstring is its method, and its `report()` gives the figures.
SECTIONS = {
    "running": "Time in onnxruntime",
    "torch_conversion": "Converting from PyTorch",
    "generation": "Generating text",
    "tracing": "Traced NumPy code",
    "tracing_overhead": "The time of a trace",
    "last_token": "Logits for the last token",
    "linear_algebra": "Linear algebra and FFT",
    "scipy_calls": "SciPy in a trace",
    "signal_processing": "Signal processing",
    "estimators": "scikit-learn's estimators",
    "tree_ensembles": "Trees and boosters",
    "transforming": "Gradients and batching",
    "building": "Building",
    "loading": "Loading and exporting",
    "wide_models": "Wide models",
    "inference": "Shape inference",
    "optimizing": "Optimizing",
    "fusions": "Fusions",
    "quantizing": "Quantizing",
    "quantizing_within": "Quantizing within a tolerance",
    "quantizing_openvino": "Quantizing for OpenVINO",
    "quantizing_large": "Quantizing large models",
    "large_weights": "Large weights",
    "importing": "Importing",
}
INTRODUCTION = """\
# Benchmarks

`make bench` measures all of this, with each tool beside its peers in one run. `make bench ARGS="--only building
--write"` rewrites one section of this page. Unless a section says otherwise, times are CPU time with the garbage
collector on. Each tool has a process of its own, the tools take turns, and the best of nine rounds counts; a tool stops
early once it has taken 12 seconds. Trust the ratios more than the times.

`make models` exports the models with PyTorch into `_models/`, by the scripts in `_doc/models`:

- published ones with their real weights and inputs: DistilBERT, DINOv2-small, ResNet-18, Whisper-tiny's encoder, and
  SmolLM2-135M with its cache;
- small ones with random weights, unoptimized, from the current exporter (`_dynamo`, opset 18) or from TorchScript
  (`_script`, opset 14).

MiniLM (`Xenova/all-MiniLM-L6-v2`) and the piper voice (`en_US-ljspeech-medium`) are downloaded as ONNX files."""


def _introduction() -> str:
    return (
        f"{INTRODUCTION}\n\nMeasured on {os.cpu_count()} {platform.machine()} cores, with Python "
        f"{platform.python_version()}, {', '.join(f'{name} {version(name)}' for name in PACKAGES.split())}."
    )


def _write(title: str, text: str) -> None:
    """The other sections stay as they are."""
    parts = re.split(r"^## (.*)\n", PAGE.read_text(encoding="utf-8"), flags=re.MULTILINE)
    texts = dict(zip(parts[1::2], parts[2::2], strict=True)) | {title: text}
    sections = [f"## {each}\n\n{texts[each].strip()}" for each in SECTIONS.values() if each in texts]
    PAGE.write_text("\n\n".join([_introduction(), *sections]) + "\n", encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=Path, metavar="FOLDER", help="in place of _models, and laid out like it")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--write", action="store_true", help="rewrite these sections of the manual's page")
    args = parser.parse_args()
    if args.models:
        os.environ[models.VARIABLE] = str(args.models)  # which reaches the processes that measure
    for name in args.only:
        module = import_module(name)
        figures = module.report(PAGE.with_suffix("")) if args.write and name == "building" else module.report()
        text = f"{(module.__doc__ or '').strip()}\n\n{figures}"
        print(f"## {SECTIONS[name]}\n\n{text}\n", flush=True)
        if args.write:
            _write(SECTIONS[name], text)


if __name__ == "__main__":
    main()
