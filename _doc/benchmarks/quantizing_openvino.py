"""Each published model is optimized with `assume_finite=True` and quantized, both with `target="openvino"`. Error, size
and time are measured as in "Quantizing", but in OpenVINO's CPU plugin, on one core and with its precision hint at
float32. They are over those of the float original there. Most of what is left of a decoder's time goes into handling
its cache.
"""

import os
import tempfile
from importlib.metadata import version
from pathlib import Path

from harness import in_new_process
from models import feeds, folder
from quantized_models import Result, mean, measure, ours
from reports import Report, table

from graph_builder.targets import find_target

_TARGET = "openvino"


def _measured(original: Path, changed: list[Path]) -> list[Result]:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # OpenVINO starts a thread for each core that it may use
    load = find_target(_TARGET).open
    assert load is not None
    return measure(original, changed, load)[1:]


def _both_ways(original: Path, to: str) -> list[Result]:
    """With feeds, and without."""
    with tempfile.TemporaryDirectory() as scratch:
        paths = [Path(scratch, f"{name}.onnx") for name in ("guided", "blind")]
        for path in paths:
            in_new_process(ours, original, path, to, None, _TARGET, path is paths[0])
        return in_new_process(_measured, original, paths)


def report() -> Report:
    originals = sorted(folder("published").glob("*.onnx"))
    results = {path.stem: _both_ways(path, "int8") for path in originals}
    results["mean"] = list(map(mean, zip(*results.values(), strict=True)))
    results |= {f"{path.stem} in int4": _both_ways(path, "int4") for path in originals if feeds(path, "step")}
    header = ["int8", "error", "size", "time", "error without feeds", "size", "time"]
    rows = ([name, *(cell for each in pair for cell in each.cells())] for name, pair in results.items())
    return Report([table(header, rows), f"This is OpenVINO {version(_TARGET)}."])
