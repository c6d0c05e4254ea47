"""The models that are measured, each with inputs to run it on."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from huggingface_hub import hf_hub_download

VARIABLE = "GRAPH_BUILDER_MODELS"


class Sample(NamedTuple):
    path: Path
    feeds: list[dict[str, Any]]


def downloaded() -> dict[str, Sample]:
    ids = np.random.default_rng(0).integers(1, 100, (4, 64))
    mask = (np.arange(64) < np.array([[64], [50], [9], [1]])).astype(np.int64)
    voice = hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    without_noise = np.array([0, 1, 0], np.float32)
    return {
        "MiniLM": Sample(
            Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")),
            [{"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}],
        ),
        "piper": Sample(
            Path(voice), [{"input": ids[:1, :12], "input_lengths": np.array([12]), "scales": without_noise}]
        ),
    }


def in_folder(where: Path) -> dict[str, Sample]:
    """Each `name.onnx`, with the inputs in `name.*.npz`."""
    return {path.stem: Sample(path, feeds(path, "")) for path in sorted(where.glob("*.onnx"))}


def feeds(original: Path, label: str) -> list[dict[str, Any]]:
    """A published model's inputs: those to "fit" on, those to "test" on, or a decoder's "step"."""
    return [dict(np.load(file)) for file in sorted(original.parent.glob(f"{original.stem}.{label}*.npz"))]


def folder(group: str) -> Path:
    """Where `make models` writes the "small" or the "published" ones."""
    path = Path(os.environ.get(VARIABLE) or Path(__file__).parents[2] / "_models", group)
    if not path.is_dir():
        raise SystemExit(f"{path} is missing. `make models` writes it.")
    return path


def samples() -> dict[str, Sample]:
    return in_folder(folder("small")) | downloaded()
