"""Turns the published MiniLM into a model of sentence embeddings, by appending nodes by name."""

import itertools

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

from graph_builder import GraphBuilder

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SENTENCES = ["The cat sleeps on the sofa.", "A kitten is napping on the couch.", "Interest rates rose again in March."]


def with_pooling(encoder: onnx.ModelProto) -> onnx.ModelProto:
    """The encoder with one more output: the mean over the real tokens, scaled to length 1."""
    g = GraphBuilder(encoder)
    mask = g.op.Unsqueeze(g.op.Cast("attention_mask", to=onnx.TensorProto.FLOAT), axes=[2])
    total = g.op.ReduceSum(g.op.Mul("last_hidden_state", mask), axes=[1], keepdims=0)
    mean = g.op.Div(total, g.op.ReduceSum(mask, axes=[1], keepdims=0))
    g.make_node("LpNormalization", [mean], ["embedding"], p=2, axis=1)
    g.make_tensor_output("embedding", np.float32, ("batch_size", 384))
    g.check_order()
    g.optimize(check_order=True)
    return g.to_onnx()


def embed(model: onnx.ModelProto, sentences: list[str]) -> NDArray[np.float32]:
    from transformers import AutoTokenizer

    feeds = dict(AutoTokenizer.from_pretrained(REPOSITORY)(sentences, padding=True, return_tensors="np"))
    return np.asarray(onnxruntime.InferenceSession(model.SerializeToString()).run(["embedding"], feeds)[0])


def main() -> None:
    model = with_pooling(onnx.load(hf_hub_download(REPOSITORY, "onnx/model.onnx")))
    embeddings = embed(model, SENTENCES)
    for i, j in itertools.combinations(range(len(SENTENCES)), 2):
        print(f"{embeddings[i] @ embeddings[j]:6.3f}  {SENTENCES[i]} | {SENTENCES[j]}")


if __name__ == "__main__":
    main()
