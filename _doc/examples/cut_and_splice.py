"""Cuts MiniLM (opset 11) after its third layer, and splices on a classifier head that was written at opset 21."""

import numpy as np
from huggingface_hub import hf_hub_download

import graph_builder as gb

THIRD_LAYER = "/encoder/layer.2/output/LayerNorm/Add_1_output_0"  # `graph-builder show model.onnx` lists the names
WIDTH, CLASSES = 384, 3


def first_layers() -> gb.GraphBuilder:
    minilm = gb.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    g = minilm.extract(minilm.input_names, [THIRD_LAYER])
    g.rename(THIRD_LAYER, "hidden")
    return g


def classifier_head() -> gb.GraphBuilder:
    """Opset 11 has no LayerNormalization and no Gelu, and spells ReduceMean in another way. The weights are random."""
    weights = np.random.default_rng(0).normal(0, 0.1, (WIDTH, CLASSES)).astype(np.float32)
    g = gb.GraphBuilder(21)
    hidden = g.input("hidden", np.float32, ("batch", "tokens", WIDTH))
    pooled = gb.op.LayerNormalization(hidden.mean(axis=1), np.ones(WIDTH, np.float32))
    g.output(gb.op.Softmax(gb.op.Gelu(pooled) @ weights), "probabilities")
    return g


def spliced(body: gb.GraphBuilder, head: gb.GraphBuilder) -> gb.GraphBuilder:
    g = gb.load(body)
    g.output(g.embed(head, "hidden", prefix="head/"), "probabilities")
    return g.extract(g.input_names, ["probabilities"])


def main() -> None:
    body, head = first_layers(), classifier_head()
    whole = spliced(body, head)
    for g in (body, head, whole):
        print(g)

    ids = np.random.default_rng(1).integers(1000, 20000, (2, 9), np.int64)
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    at_once, in_turn = whole.run(feeds)["probabilities"], head.run(body.run(feeds))["probabilities"]
    print(whole.var("probabilities"), at_once, sep="\n")
    print(f"largest difference from the two parts run one after the other: {np.abs(at_once - in_turn).max():.1e}")


if __name__ == "__main__":
    main()
