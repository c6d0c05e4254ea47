"""torchvision's operators."""

import itertools
from functools import partial

import pytest

ops = pytest.importorskip("torchvision.ops")
import torch  # noqa: E402
from like_torch import assert_like_torch, both_captures, never_exported  # noqa: E402, F401


def boxes(count):
    """Some are flat, some have swapped corners, and some reach beyond an image of 20 by 20."""
    generator = torch.Generator().manual_seed(count)
    corners, sizes = torch.rand(2, count, 2, generator=generator) * 24 - 4
    return torch.cat([corners, corners + sizes.round()], 1)


@pytest.mark.usefixtures("both_captures")
@pytest.mark.parametrize("threshold", [0.0, 0.3, 1.0])
def test_non_maximum_suppression(threshold):
    first, *others = ((boxes(count), torch.randn(count)) for count in (30, 90, 1, 0))
    assert_like_torch(lambda *args: ops.nms(*args, threshold), *first, free=[[{0: "n"}] * 2], others=others)


def test_suppression_within_each_class_of_the_boxes_that_the_data_picks():
    def suppress(boxes, scores, classes):
        return ops.batched_nms(boxes[scores > 0], scores[scores > 0], classes[scores > 0], 0.3137)

    first, *others = ((boxes(count) + 9, torch.randn(count), torch.arange(count) % 3) for count in (30, 2500, 1, 0))
    assert_like_torch(suppress, *first, free=[{0: "n"}] * 3, others=others)


ALIGNS = [
    partial(ops.roi_align, aligned=aligned, sampling_ratio=ratio) for aligned in (False, True) for ratio in (-1, 2)
]


@pytest.mark.usefixtures("both_captures")
@pytest.mark.parametrize(("pool", "opset"), [*itertools.product(ALIGNS, [21, 23]), (ops.roi_pool, 21)])
def test_regions(pool, opset):
    def pooled(x, regions):
        return pool(x, regions, (3, 2), 0.5)

    first, *others = (
        (torch.randn(2, 3, size, 10), torch.cat([torch.arange(count)[:, None] % 2, boxes(count)], 1))
        for count, size in [(20, 10), (40, 7), (0, 4)]
    )
    assert_like_torch(pooled, *first, free=[{2: "h"}, {0: "n"}], others=others, opset=opset)


@pytest.mark.parametrize("has_mask", [False, True])
def test_deformable_convolution(has_mask):
    layer = ops.DeformConv2d(4, 6, (2, 3), stride=(2, 1), padding=(1, 2), dilation=(1, 2), groups=2, bias=has_mask)
    args = torch.randn(2, 4, 6, 5), torch.randn(2, 24, 4, 5) * 2, torch.rand(2, 12, 4, 5)
    assert_like_torch(layer, *args[: 2 + has_mask])


@pytest.mark.usefixtures("never_exported")
def test_a_two_stage_detector_with_a_free_image_size():
    detection = pytest.importorskip("torchvision.models.detection")
    torch.manual_seed(0)
    backbone = torch.nn.Conv2d(3, 8, 8, 8)
    backbone.out_channels = 8
    detector = detection.FasterRCNN(
        backbone,
        num_classes=3,
        min_size=48,
        max_size=96,
        rpn_anchor_generator=detection.anchor_utils.AnchorGenerator(((8, 16),), ((1.0, 2.0),)),
        box_roi_pool=ops.MultiScaleRoIAlign(["0"], 2, 2),
        rpn_post_nms_top_n_test=10,
    ).eval()
    first, other = [torch.rand(3, 64, 96)], [torch.rand(3, 80, 70)]
    assert_like_torch(detector, first, free=([{1: "h", 2: "w"}],), others=[(other,)], atol=1e-3)
