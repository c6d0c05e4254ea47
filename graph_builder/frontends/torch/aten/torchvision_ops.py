"""torchvision's operators. They are registered by name, so it need not be installed."""

import numpy as np

from graph_builder.dims import Size
from graph_builder.dsl.typed_namespaces import op
from graph_builder.dsl.var import Var
from graph_builder.frontends.torch.promotion import in_float32
from graph_builder.frontends.torch.registry import converts


@converts("torchvision::nms")
@in_float32
def nms(boxes: Var, scores: Var, threshold: float) -> Var:
    """A box whose corners are swapped overlaps nothing. NonMaxSuppression would put them in order."""
    corners = op.Max(boxes, op.Gather(boxes, [0, 1, 0, 1], axis=1))
    kept = op.NonMaxSuppression(corners[None], scores[None, None], [np.iinfo(np.int32).max], [min(threshold, 1.0)])
    return kept[:, 2]


@converts("torchvision::roi_align")
@in_float32
def roi_align(x: Var, regions: Var, scale: float, height: Size, width: Size, samples: int, aligned: bool) -> Var:
    return op.RoiAlign(
        x,
        regions[:, 1:],
        regions[:, 0].astype(np.int64),
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
        output_height=height,
        output_width=width,
        sampling_ratio=max(samples, 0),
        spatial_scale=float(scale),
    )


@converts("torchvision::roi_pool")
@in_float32
def roi_pool(x: Var, regions: Var, scale: float, height: Size, width: Size) -> tuple[Var, None]:
    return op.MaxRoiPool(x, regions, pooled_shape=[height, width], spatial_scale=float(scale)), None


@converts("torchvision::deform_conv2d")
@in_float32
def deform_conv2d(x: Var, weight: Var, offsets: Var, mask: Var, bias: Var, *settings: int) -> Var:
    *window, groups, offset_groups, has_mask = settings
    how = {"strides": window[:2], "pads": window[2:4] * 2, "dilations": window[4:]}
    return op.DeformConv(
        x, weight, offsets, bias, mask if has_mask else None, group=groups, offset_group=offset_groups, **how
    )
