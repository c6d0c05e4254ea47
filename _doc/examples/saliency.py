"""Draws which pixels make an image classifier choose its class: `python saliency.py [PICTURE [MODEL]]`.

The model takes ImageNet's normalized pixels, and is by default the published ResNet-18 that `make models` exports.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from sklearn.datasets import load_sample_image

import graph_builder as gb

RESNET = Path(__file__).parents[2] / "_models" / "published" / "resnet18.onnx"
MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def with_saliency(model: Any) -> gb.GraphBuilder:
    """Adds an output: for each pixel, the size of the best score's gradient, averaged over the batch."""
    g = gb.load(model)
    if g.var(g.graph.inputs[0].name).shape[0] == 1:
        g.generalize("batch")
    pixels, scores = g.var(g.graph.inputs[0].name), g.var(g.graph.outputs[0].name)
    best = scores.mean(axis=0).max()
    g.output(abs(gb.grad(best, pixels)).mean(axis=(0, 1)), "saliency")
    return g


def saliency(g: gb.GraphBuilder, photo: NDArray[np.uint8], copies: int = 12) -> NDArray[np.float32]:
    """One gradient is speckled, and largest where the photo is smooth. So the batch holds noisy copies of it."""
    pixels = ((photo / 255 - MEAN) / DEVIATION).transpose(2, 0, 1)
    noisy = pixels + np.random.default_rng(0).normal(0, 0.6, (copies, *pixels.shape))
    found: NDArray[np.float32] = g.run({g.graph.inputs[0].name: noisy.astype(np.float32)})["saliency"]
    return found


def main(target: str = "saliency.png", model: str | Path = RESNET) -> None:
    photo = np.asarray(Image.fromarray(load_sample_image("flower.jpg")).resize((224, 224), box=(106, 0, 533, 427)))
    found = saliency(with_saliency(model), photo)
    low, high = np.percentile(found, [50, 99.5])
    level = (found - low) / (high - low)
    heat = np.clip(3 * level[..., None] - np.arange(3), 0, 1) * 255  # from black through red and yellow to white
    Image.fromarray(np.hstack([photo, heat.astype(np.uint8)])).save(target)


if __name__ == "__main__":
    main(*sys.argv[1:3])
