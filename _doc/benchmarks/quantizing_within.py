"""int8 with `tolerance=0.03`, measured as in the section before. The error is that on inputs which were not seen."""

import tempfile
from pathlib import Path

from harness import in_new_process
from models import folder
from quantized_models import mean, measure, ours
from reports import Report, table


def report() -> Report:
    rows, results = [], []
    for original in sorted(folder("published").glob("*.onnx")):
        with tempfile.TemporaryDirectory() as scratch:
            seconds = in_new_process(ours, original, target := Path(scratch, "model.onnx"), "int8", 0.03)
            results.append(measure(original, [target])[1])
        rows.append([original.stem, *results[-1].cells(), f"{seconds:.0f}"])
    rows.append(["mean", *mean(results).cells(), ""])
    return Report([table(["model", "error", "size", "time", "seconds"], rows)])
