import cut_and_splice
import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download
from oracle import assert_close, reference, run

pytestmark = pytest.mark.large


def test_the_spliced_model_matches_minilms_third_layer_and_then_the_head():
    minilm = onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    minilm.graph.output.add(name=cut_and_splice.THIRD_LAYER)
    ids = np.random.default_rng(0).integers(1000, 20000, (3, 5), np.int64)
    feeds = {"input_ids": ids, "attention_mask": np.tri(3, 5, 2, np.int64), "token_type_ids": 0 * ids}
    head = cut_and_splice.classifier_head()
    whole = cut_and_splice.spliced(cut_and_splice.first_layers(), head)
    assert (whole.opsets, sum(node.op_type == "Erf" for node in whole.nodes)) == ({"": 11}, 3 + 1)
    assert_close(run(whole, **feeds), run(head, hidden=reference(minilm).run(None, feeds)[-1]), atol=1e-5)


def test_the_example_prints_a_difference_of_rounding_alone(capsys):
    cut_and_splice.main()
    assert float(capsys.readouterr().out.split()[-1]) < 1e-5
