"""Runs the benchmarks, each beside its peers, and prints the figures as the manual's page. It needs Linux."""

import argparse
import os
import platform
import re
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean

import models
from reports import Headline, Report, ratio, table

PAGE = Path(__file__).parent.with_suffix(".md")
PACKAGES = (
    "numpy onnx onnxruntime onnx-array-api onnx-ir onnx-shape-inference onnxoptimizer onnxscript onnxsim onnxslim spox"
)
# Each module's docstring is its method, and its `report()` gives the figures.
SECTIONS = {
    "torch_conversion": "Converting from PyTorch",
    "generation": "Generating text",
    "last_token": "Logits for the last token",
    "estimators": "Converting from scikit-learn",
    "tree_ensembles": "Trees and boosters",
    "tracing": "Traced NumPy code",
    "linear_algebra": "Linear algebra and FFT",
    "scipy_calls": "SciPy in a trace",
    "tracing_overhead": "The time of a trace",
    "transforming": "Gradients and batching",
    "building": "Building",
    "loading": "Loading and exporting",
    "wide_models": "Wide models",
    "inference": "Shape inference",
    "optimizing": "Optimizing",
    "running": "Optimized models in onnxruntime",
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

Each ratio is ours over the peer's, of time unless the row says otherwise, so smaller is better. Means are geometric."""
METHOD = """\
`make bench` measures all of this, with each tool beside its peers in one run, and prints every case.
`make bench ARGS="--only building --write"` rewrites one section of this page.

Unless a section says otherwise, times are CPU time with the garbage collector on, and models run on one thread, with
onnxruntime's own optimizations. The contestants take turns, and the best round counts. For a model's time, the odd
rounds are the control of the even ones, and more are run where the two differ by over 3%. Trust the ratios more than
the times.

`make models` exports the models with PyTorch into `_models/`, by the scripts in `_doc/models`:

- published ones with their real weights and inputs: DistilBERT, DINOv2-small, ResNet-18, Whisper-tiny's encoder, and
  SmolLM2-135M with its cache, which is timed for one token after 512;
- small ones with random weights, unoptimized, from the current exporter (`_dynamo`, opset 18) or from TorchScript
  (`_script`, opset 14).

MiniLM (`Xenova/all-MiniLM-L6-v2`) and the piper voice (`en_US-ljspeech-medium`) are downloaded as ONNX files."""


def _method() -> str:
    return (
        f"{METHOD}\n\nMeasured on {os.cpu_count()} {platform.machine()} cores, with Python "
        f"{platform.python_version()}, {', '.join(f'{name} {version(name)}' for name in PACKAGES.split())}."
    )


def _link(title: str) -> str:
    return f"(#{title.lower().replace(' ', '-')})"


def _row(title: str, headline: Headline) -> str:
    ratios = list(headline.ratios)
    figures = f"{ratio(geometric_mean(ratios))} | {ratio(max(ratios)) if len(ratios) > 1 else ''}"
    return f"| [{headline.work}]{_link(title)} | {headline.peer} | {figures} |"


def _write(title: str, text: str, report: Report) -> None:
    """The other sections, and their headlines, stay as they are."""
    top, *parts = re.split(r"^## (.*)\n", PAGE.read_text(encoding="utf-8"), flags=re.MULTILINE)
    texts = dict(zip(parts[::2], parts[1::2], strict=True)) | {title: text, "Method": _method()}
    rows = [line for line in top.splitlines() if _link(title) not in line]
    rows += [_row(title, headline) for headline in report.headlines]
    ordered = [row for each in SECTIONS.values() for row in rows if _link(each) in row]
    headlines = "\n".join([table(["work", "peer", "mean", "the worst"], []), *ordered])
    sections = [f"## {each}\n\n{texts[each].strip()}" for each in ("Method", *SECTIONS.values()) if each in texts]
    PAGE.write_text("\n\n".join([INTRODUCTION, headlines, *sections]) + "\n", encoding="utf-8")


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
        report = module.report()
        text = "\n\n".join([(module.__doc__ or "").strip(), *report.figures])
        print(f"## {SECTIONS[name]}\n\n{text}\n", flush=True)
        if args.write:
            _write(SECTIONS[name], text, report)


if __name__ == "__main__":
    main()
