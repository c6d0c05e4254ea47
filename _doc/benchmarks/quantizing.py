"""graph_builder optimizes each published model with `opset=23, assume_finite=True`, and quantizes it on its four `fit`
inputs. The error is the relative one of the first output on the four `test` inputs. Size and time are over the float
original's, in onnxruntime with its optimizations on and one thread; a decoder is timed for one token after 512. The
peer is the most accurate of onnxruntime's `quantize_dynamic`, with its defaults or by channel in 7 bits, and for
ResNet-18 its `quantize_static`. For int4 it is `MatMulNBitsQuantizer`, with blocks of 32. "seconds" is our CPU time.
Means are geometric. The perplexity is over the 508 next tokens of the `test` inputs.

The gain in time depends on the CPU, whose flags are given below. A product of bytes takes about 0.3 of the time of one
of floats with VNNI, and 0.6 to 0.9 without.
"""

import re
import tempfile
from pathlib import Path

from harness import in_new_process, table
from models import folder
from quantized_models import Result, feeds, mean, measure, ours, peer

_COLUMNS = ["error", "size", "time", "peer's error", "size", "time", "seconds"]


def _compared(original: Path, to: str, ways: list[str]) -> tuple[Result, Result, Result, float]:
    """The original, ours and the best peer's, and the seconds that ours took."""
    with tempfile.TemporaryDirectory() as scratch:
        paths = [Path(scratch, f"{number}.onnx") for number in range(1 + len(ways))]
        seconds = in_new_process(ours, original, paths[0], to)
        for way, path in zip(ways, paths[1:], strict=True):
            in_new_process(peer, original, path, way)
        first, own, *others = measure(original, paths)
    return first, own, min(others), seconds


def report() -> str:
    rows, four_bit_rows, pairs, perplexities = [], [], [], []
    for original in sorted(folder("published").glob("*.onnx")):
        ways = ["static"] if "resnet" in original.stem else ["defaults", "by channel"]
        first, own, other, seconds = _compared(original, "int8", ways)
        rows.append([original.stem, *own.cells(), *other.cells(), f"{seconds:.0f}"])
        pairs.append((own, other))
        if feeds(original, "step"):
            _, own4, other4, seconds = _compared(original, "int4", ["int4"])
            four_bit_rows.append([original.stem, *own4.cells(), *other4.cells(), f"{seconds:.0f}"])
            perplexities.append(
                [original.stem, *(f"{each.perplexity:.2f}" for each in (first, own, other, own4, other4))]
            )
    rows.append(["mean", *(cell for side in zip(*pairs, strict=True) for cell in mean(side).cells()), ""])
    flags = sorted(
        set(re.findall(r"\b(?:avx2|avx512bw|avx\w*vnni|amx_int8|asimddp)\b", Path("/proc/cpuinfo").read_text()))
    )
    return "\n\n".join(
        [
            table(["int8", *_COLUMNS], rows),
            table(["int4", *_COLUMNS], four_bit_rows),
            table(["perplexity", "original", "int8", "peer's int8", "int4", "peer's int4"], perplexities),
            f"This CPU has {', '.join(flags)}{'' if any('vnni' in flag for flag in flags) else ', and no VNNI'}.",
        ]
    )
