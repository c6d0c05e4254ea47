"""Runs the benchmarks, each beside its peers, and prints the figures as the manual's page. It needs Linux."""

import argparse
import os
import platform
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path
from types import ModuleType

import building
import importing
import inference
import large_weights
import linear_algebra
import loading
import models
import optimizing

HERE = Path(__file__).parent
PACKAGES = (
    "numpy onnx onnxruntime onnx-array-api onnx-ir onnx-shape-inference onnxoptimizer onnxscript onnxsim onnxslim spox"
)
SECTIONS = {
    building: "Building",
    loading: "Loading and exporting",
    inference: "Shape inference",
    optimizing: "Optimizing",
    large_weights: "Large weights",
    linear_algebra: "Linear algebra and FFT",
    importing: "Importing",
}
INTRODUCTION = """\
# Benchmarks

`make bench` measures all of this, with each tool beside its peers in one run, and `make bench ARGS=--write`
rewrites this page. Unless a section says otherwise, times are CPU time with the garbage collector on. Each tool
has a process of its own, the tools take turns, and the best of nine rounds counts; a tool stops early once it has
taken 12 seconds. Trust the ratios more than the times.

MiniLM (`Xenova/all-MiniLM-L6-v2`) and the piper voice (`en_US-ljspeech-medium`) are downloaded. `ARGS="--models
FOLDER"` adds your own. Any others here are PyTorch 2.13's unoptimized exports of small models with random weights,
from its current exporter (`_dynamo`, opset 18) or from TorchScript (`_script`, opset 14); they are not part of the
repository."""


def page(chosen: list[ModuleType], folder: Path | None, picture: Path | None) -> Iterator[str]:
    def samples() -> dict[str, models.Sample]:
        return (models.in_folder(folder) if folder else {}) | models.published()

    reports: dict[ModuleType, Callable[[], str]] = {
        building: lambda: building.report(picture),
        loading: lambda: loading.report(samples()),
        inference: lambda: inference.report(samples()),
        optimizing: lambda: optimizing.report(samples()),
        large_weights: large_weights.report,
        linear_algebra: linear_algebra.report,
        importing: importing.report,
    }
    yield INTRODUCTION
    yield (
        f"Measured on {os.cpu_count()} {platform.machine()} cores, with Python {platform.python_version()}, "
        f"{', '.join(f'{name} {version(name)}' for name in PACKAGES.split())}."
    )
    for module in chosen:
        yield f"## {SECTIONS[module]}\n\n{(module.__doc__ or '').strip()}\n\n{reports[module]()}"


def main() -> None:
    modules = {module.__name__: module for module in SECTIONS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=Path, metavar="FOLDER", help="more models: name.onnx, inputs in name.0.npz")
    extent = parser.add_mutually_exclusive_group()
    extent.add_argument("--only", nargs="+", choices=modules, default=list(modules))
    extent.add_argument("--write", action="store_true", help="rewrite the manual's page and its plot")
    args = parser.parse_args()
    parts = []
    for part in page([modules[name] for name in args.only], args.models, HERE / "building.svg" if args.write else None):
        print(part, end="\n\n", flush=True)
        parts.append(part)
    if args.write:
        HERE.with_suffix(".md").write_text("\n\n".join(parts) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
