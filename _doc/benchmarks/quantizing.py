"""graph_builder optimizes each published model with `opset=23, assume_finite=True`, and quantizes it on its four `fit`
inputs. The error is the relative one of the first output on the four `test` inputs. Size and time are over the float
original's. The peer is the most accurate of onnxruntime's `quantize_dynamic`, with its defaults or by channel in 7
bits, and for ResNet-18 its `quantize_static`. For int4 it is `MatMulNBitsQuantizer`, with blocks of 32. "seconds" is
our time.

The gain in time depends on the CPU. A matrix multiplication of bytes takes about 0.3 of the time of one of floats with
VNNI, and 0.6 to 0.9 without.
"""

import re
import tempfile
from pathlib import Path

from harness import in_new_process
from models import feeds, folder
from quantized_models import Result, mean, measure, ours, peer
from reports import Headline, Report, table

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


def report() -> Report:
    rows, four_bit_rows, pairs, perplexities = [], [], [], []
    for original in sorted(folder("published").glob("*.onnx")):
        ways = ["static"] if "resnet" in original.stem else ["defaults", "by channel"]
        first, own, other, seconds = _compared(original, "int8", ways)
        rows.append([original.stem, *own.cells(), *other.cells(), f"{seconds:.0f}"])
        pairs.append((own, other))
        if feeds(original, "step"):
            _, own4, other4, seconds = _compared(original, "int4", ["int4"])
            four_bit_rows.append([f"{original.stem} in int4", *own4.cells(), *other4.cells(), f"{seconds:.0f}"])
            perplexities.append(
                f"The perplexity of {original.stem} on the `test` inputs is {first.perplexity:.1f}. In int8 it is "
                f"{own.perplexity:.1f}, and the peer's {other.perplexity:.1f}; in int4, {own4.perplexity:.1f} and "
                f"{other4.perplexity:.1f}."
            )
    rows.append(["mean", *(cell for side in zip(*pairs, strict=True) for cell in mean(side).cells()), ""])
    flags = sorted(
        set(re.findall(r"\b(?:avx2|avx512bw|avx\w*vnni|amx_int8|asimddp)\b", Path("/proc/cpuinfo").read_text()))
    )
    return Report(
        [
            table(["int8", *_COLUMNS], rows + four_bit_rows),
            *perplexities,
            f"This CPU has {', '.join(flags)}{'' if any('vnni' in flag for flag in flags) else ', and no VNNI'}.",
        ],
        [
            Headline("running five models in int8", "the originals", [own.time for own, _ in pairs]),
            Headline("the same", "onnxruntime's quantizers", [own.time / other.time for own, other in pairs]),
            Headline("their error", "onnxruntime's quantizers", [own.error / other.error for own, other in pairs]),
        ],
    )
