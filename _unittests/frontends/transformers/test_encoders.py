import numpy as np
import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from oracle import op_types, runtime  # noqa: E402
from tiny_transformers import output_names, tiny  # noqa: E402

import graph_builder as gb  # noqa: E402

STAGES = {"hidden_sizes": [8, 16], "depths": [1, 1]}


def assert_like_transformers(model, g, inputs):
    with torch.no_grad():
        expected = model(**inputs)
    feeds = {name: each.numpy() for name, each in inputs.items()}
    for converted in g.to_onnx(), gb.optimize(g, target="onnxruntime"):
        for name, found in zip(output_names(g), runtime(converted).run(None, feeds), strict=True):
            np.testing.assert_allclose(found, expected[name], 0, 1e-4 * float(expected[name].abs().max()), strict=True)


@pytest.mark.parametrize(
    ("kind", "head", "outputs"),
    [
        ("bert", "", ["last_hidden_state", "pooler_output"]),
        ("modernbert", "ForMaskedLM", ["logits"]),
        ("deberta-v2", "ForSequenceClassification", ["logits"]),
        ("roberta", "ForTokenClassification", ["logits"]),
        ("distilbert", "ForQuestionAnswering", ["start_logits", "end_logits"]),
        ("llama", "ForSequenceClassification", ["logits"]),
    ],
)
def test_a_text_encoder_with_its_head(kind, head, outputs):
    model = tiny(kind, f"AutoModel{head}")
    g = gb.from_transformers(model)
    assert output_names(g) == outputs and g.var("input_ids").shape == ("batch", "sequence")
    assert ("token_type_ids" in g.input_names) == (kind in ("bert", "roberta"))
    for batch, length in (1, 1), (4, 33):
        mask = (torch.arange(length) < torch.randint(length + 1, (batch, 1)) + (length == 1)).long()
        inputs = {"input_ids": torch.randint(3, 90, mask.shape), "attention_mask": mask, "token_type_ids": 1 - mask}
        assert_like_transformers(model, g, {name: inputs[name] for name in g.input_names})


def test_masked_attention_fuses_with_the_heads_around_it():
    found = op_types(gb.optimize(gb.from_transformers(tiny("bert", "AutoModel"))))
    assert (found.count("Attention"), found.count("Transpose"), found.count("Softmax")) == (2, 0, 0)


@pytest.mark.parametrize(
    ("kind", "settings", "sizes"),
    [
        ("vit", {"image_size": 32}, [(32, 32)]),
        ("dinov2", {"image_size": 28}, [(28, 28), (42, 75)]),
        ("resnet", STAGES | {"embedding_size": 8}, [(32, 32), (19, 50)]),
    ],
)
def test_an_image_model_takes_the_sizes_that_transformers_does(kind, settings, sizes):
    model = tiny(kind, "AutoModelForImageClassification", **settings)
    g = gb.from_transformers(model)
    assert g.var("pixel_values").shape == ("batch", 3, *(("height", "width") if sizes[1:] else sizes[0]))
    for batch, size in enumerate(sizes, 1):
        assert_like_transformers(model, g, {"pixel_values": torch.randn(batch, 3, *size)})


def test_a_task_chooses_the_head_of_a_checkpoint(tmp_path):
    tiny("bert", "AutoModelForMaskedLM").to(torch.bfloat16).save_pretrained(tmp_path)
    assert gb.from_transformers(tmp_path).var("logits").dtype == np.float32
    # The pooler has no weights in this checkpoint, and would be random.
    assert output_names(gb.from_transformers(tmp_path, task="feature-extraction")) == ["last_hidden_state"]
    with pytest.raises(gb.ModelFileError, match=r"no weights for .*'classifier\.weight'"):
        gb.from_transformers(tmp_path, task="text-classification")


def test_a_task_for_a_model_object():
    model = tiny("llama")
    assert output_names(gb.from_transformers(model, task="feature-extraction")) == ["last_hidden_state"]
    with pytest.raises(gb.SignatureError, match="no head for 'text-classification'"):
        gb.from_transformers(model, task="text-classification")
    with pytest.raises(gb.UnsupportedError, match="no 'llama' model for 'image-classification'"):
        gb.from_transformers(model, task="image-classification")
    with pytest.raises(gb.SignatureError, match="Did you mean 'fill-mask'"):
        gb.from_transformers(model, task="fill_mask")


def test_other_models_are_refused():
    with pytest.raises(gb.SignatureError, match="a model of transformers"):
        gb.from_transformers(torch.nn.Linear(2, 2))
    with pytest.raises(gb.UnsupportedError, match="no text encoder, image model or decoder"):
        gb.from_transformers(tiny("t5", "AutoModelForSeq2SeqLM", d_ff=16, d_kv=8))
