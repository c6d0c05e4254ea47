"""Builds a language model from its published weights, and generates text with it in onnxruntime.

python generate.py smollm2 --opset 17 --prompt "The capital of France is"
"""

import argparse
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import gpt2
import llama
import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download

MODELS = {
    "distilgpt2": ("distilbert/distilgpt2", gpt2.build),
    "smollm2": ("HuggingFaceTB/SmolLM2-135M-Instruct", llama.build),
}


def empty_cache(session: Any, batch: int) -> dict[str, Any]:
    return {
        past.name: np.zeros((batch, past.shape[1], 0, past.shape[3]), np.float32) for past in session.get_inputs()[1:]
    }


def greedy(model: onnx.ModelProto, prompt: Sequence[int], count: int) -> Iterator[int]:
    """The likeliest next token, `count` times. After the prompt, each step reads one token and the cache."""
    session = onnxruntime.InferenceSession(model.SerializeToString())
    cache, tokens = empty_cache(session, batch=1), prompt
    for _ in range(count):
        logits, *present = session.run(None, {"input_ids": np.array([tokens], np.int64), **cache})
        cache, tokens = dict(zip(cache, present, strict=True)), [int(logits[0, -1].argmax())]
        yield tokens[0]


def generate(name: str, opset: int, prompt: str, count: int) -> str:
    from transformers import AutoTokenizer

    repository, build = MODELS[name]
    config = json.loads(Path(hf_hub_download(repository, "config.json")).read_text())
    checkpoint = hf_hub_download(repository, "model.safetensors")
    tokenizer = AutoTokenizer.from_pretrained(repository)
    tokens = greedy(build(config, checkpoint, opset).to_onnx(), tokenizer.encode(prompt), count)
    return f"{prompt}{tokenizer.decode(list(tokens))}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--opset", type=int, default=23)
    parser.add_argument("--prompt", default="The capital of France is")
    parser.add_argument("--tokens", type=int, default=20)
    args = parser.parse_args()
    print(generate(args.model, args.opset, args.prompt, args.tokens))


if __name__ == "__main__":
    main()
