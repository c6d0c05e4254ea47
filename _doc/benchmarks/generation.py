"""SmolLM2-135M-Instruct, as `graph-builder export` writes it and as onnxruntime-genai's model builder does.
onnxruntime-genai runs each in a process of its own. A token's time is the median of 15 after a prompt of
the given length, in the best of nine rounds. "export" is the CPU time of the whole command, imports included.

The errors are against PyTorch, on 1,024 tokens of Python's language reference: the relative error of the logits, and
the mean Kullback-Leibler divergence of the next token's distribution. Neither tool has seen that text.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from functools import cache
from importlib.metadata import version
from pathlib import Path
from pydoc_data import topics
from typing import Any

import numpy as np
from harness import in_new_process, in_turns, timed
from reports import Headline, Report, table

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
LENGTHS = (64, 512, 4096)
_FORMATS = "float32", "int4"
_STEPS, _ROOM = 15, 160  # tokens in one round, and in all
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def _export(tool: str, format: str, folder: Path) -> float:
    """Returns the CPU seconds."""
    if tool == "graph_builder":
        command = ["graph_builder", "export", NAME, *(["--quantize", format] if format == "int4" else [])]
    else:
        command = ["onnxruntime_genai.models.builder", "-m", NAME, "-p", format.replace("float", "fp"), "-e", "cpu"]
        command += ["-c", f"{folder}.cache", "--extra_options", "hf_token=false"]
    before, one_thread = os.times(), os.environ | {"OMP_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-m", *command, "-o", folder], check=True, capture_output=True, env=one_thread)
    return sum(os.times()[2:4]) - sum(before[2:4])


@cache
def _model(folder: str) -> Any:
    import onnxruntime_genai

    config = onnxruntime_genai.Config(folder)
    config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": 1}}}}))
    return onnxruntime_genai.Model(config)


def _after(folder: str, prompt: Any) -> Any:
    """A generator that has read a prompt, and does not end."""
    import onnxruntime_genai

    parameters, length = onnxruntime_genai.GeneratorParams(_model(folder)), len(prompt) + _ROOM
    parameters.set_search_options(max_length=length, min_length=length, do_sample=False)
    generator = onnxruntime_genai.Generator(_model(folder), parameters)
    generator.append_tokens(np.asarray(prompt, np.int32))
    generator.generate_next_token()
    return generator


@cache
def _generators(folder: str) -> list[Any]:
    return [_after(folder, np.random.default_rng(0).integers(20, 9000, length)) for length in LENGTHS]


def _token_seconds(folder: str) -> list[float]:
    return [statistics.median(timed(each.generate_next_token) for _ in range(_STEPS)) for each in _generators(folder)]


def _errors(folders: list[str]) -> list[tuple[float, float]]:
    import torch
    import transformers

    lines = "\n".join(topics.topics.values()).splitlines()
    prose = " ".join(line for line in lines if line.count(" ") > 8 and not line.startswith(" "))
    ids = transformers.AutoTokenizer.from_pretrained(NAME)(prose[:200_000], verbose=False).input_ids
    texts = torch.tensor([ids[start : start + 256] for start in range(0, 32_000, 8_000)])
    with torch.no_grad():
        expected = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)(texts).logits
    errors = []
    for folder in folders:
        found = torch.tensor(np.concatenate([_after(folder, text).get_output("logits") for text in texts]))
        divergence = (expected.softmax(2) * (expected.log_softmax(2) - found.log_softmax(2))).sum(2).mean()
        errors.append((float((found - expected).double().norm() / expected.double().norm()), abs(float(divergence))))
    return errors


def report() -> Report:
    kinds = [(tool, format) for format in _FORMATS for tool in ("graph_builder", "onnxruntime-genai")]
    with tempfile.TemporaryDirectory() as scratch:
        folders = [str(Path(scratch, "_".join(kind))) for kind in kinds]
        exports = [_export(*kind, Path(folder)) for kind, folder in zip(kinds, folders, strict=True)]
        sizes = [sum(file.stat().st_size for file in Path(folder).glob("model.onnx*")) for folder in folders]
        errors, rounds = in_new_process(_errors, folders), in_turns(_token_seconds, folders, patience=60)
    times = [np.min(rounds[folder], axis=0) for folder in folders]
    rows = [
        [
            f"{format}, {tool}",
            *(f"{seconds * 1e3:.2f}" for seconds in each_length),
            *(f"{each:.3f}" for each in error),
            f"{size / 1e6:.0f}",
            f"{export:.0f}",
        ]
        for (tool, format), each_length, error, size, export in zip(kinds, times, errors, sizes, exports, strict=True)
    ]
    header = ["", *(f"after {length:,}, ms" for length in LENGTHS), "error", "divergence", "MB", "export, s"]
    return Report(
        [table(header, rows), f"Measured with onnxruntime-genai {version('onnxruntime-genai')}."],
        [
            Headline(f"transformers: a token in {format}", "onnxruntime-genai's builder", ours / theirs)
            for format, ours, theirs in zip(_FORMATS, times[::2], times[1::2], strict=True)
        ],
    )
