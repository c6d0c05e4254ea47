"""torch.nn's layers at other sizes than the example's, and in the cases that torch's own samples leave out."""

import itertools
import math
import random
from functools import partial

import numpy as np
import pytest

import graph_builder as gb

torch = pytest.importorskip("torch")
from like_torch import assert_like_torch, both_captures, never_exported  # noqa: E402, F401
from oracle import op_types, run, sessions  # noqa: E402
from torch import nn  # noqa: E402
from torch.nn import functional  # noqa: E402

SPECIAL = torch.tensor([math.nan, math.inf, -math.inf, torch.finfo().min, 1.0, 1.0])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def on_images(fn, rank, sizes=(9, 12, 7), make=torch.randn, channels=2, **options):
    """Converts with a free batch and free spatial sizes, and compares at several."""
    first, *others = (
        make(batch, channels, *range(size, size + rank)) for batch, size in zip(itertools.cycle([2, 1, 3]), sizes)
    )
    free = {axis: f"size{axis}" for axis in (0, *range(2, 2 + rank))}
    return assert_like_torch(lambda x: fn(x), first, free=[free], others=[(x,) for x in others], **options)


def with_special_values(*shape):
    """Half of the channels hold only -inf and the lowest float, so that whole windows do."""
    x = torch.where(torch.rand(shape) < 0.2, SPECIAL[torch.randint(6, shape)], torch.randn(shape))
    x[:, ::2] = SPECIAL[2 + (torch.rand(shape) < 0.1).long()][:, ::2]
    return x


def random_window(seed):
    rng = random.Random(seed)
    rank = rng.choice([1, 2, 2, 3])
    kernel = [rng.randint(1, 4) for _ in range(rank)]
    stride, padding = [rng.randint(1, 4) for _ in kernel], [rng.randint(0, size // 2) for size in kernel]
    return rng, rank, {"kernel_size": kernel, "stride": stride, "padding": padding, "ceil_mode": rng.random() < 0.6}


@pytest.mark.parametrize("seed", range(12))
def test_max_pooling_passes_on_nan_and_infinity(seed):
    rng, rank, window = random_window(seed)
    pool = partial(getattr(functional, f"max_pool{rank}d"), dilation=rng.choice([1, 1, 2]), **window)
    on_images(partial(pool, return_indices=True), rank, make=with_special_values, channels=16, opset=18 + seed % 6)


@pytest.mark.parametrize("seed", range(12))
def test_average_pooling(seed):
    rng, rank, window = random_window(seed)
    window |= {"divisor_override": 5} if rank > 1 and rng.random() < 0.3 else {}
    pool = partial(getattr(functional, f"avg_pool{rank}d"), count_include_pad=rng.random() < 0.7, **window)
    on_images(lambda x: (pool(x), pool(x.double()), pool((x * 9).long())), rank, channels=16, opset=18 + seed % 6)


def test_a_promise_of_finite_values_leaves_a_plain_max_pool():
    g = gb.from_torch(nn.Sequential(nn.ReLU(), nn.MaxPool2d(2)), (torch.randn(1, 2, 4, 4),))
    assert "If" in op_types(gb.optimize(g))
    assert op_types(gb.optimize(g, assume_finite=True)) == ["Relu", "MaxPool"]


def test_a_convolution_before_a_max_pool_is_quantized():
    g = gb.from_torch(nn.Sequential(nn.Conv2d(8, 32, 3), nn.MaxPool2d(2)), (torch.randn(1, 8, 6, 6),))
    types = op_types(gb.quantize(gb.optimize(g), "float16"))
    assert "If" not in types and types[:2] == ["Cast", "Conv"]


def test_a_window_may_be_larger_than_the_image_when_rounding_up():
    on_images(
        lambda x: (functional.max_pool2d(x, 3, ceil_mode=True), functional.avg_pool2d(x, 3, ceil_mode=True)),
        2,
        (7, 1, 2),
    )


@pytest.mark.parametrize("counts", [(1,), (5,), (1, 1), (3, 14), (4, 1), (2, 3, 4)])
def test_adaptive_pooling_with_free_sizes(counts):
    average, largest = (getattr(functional, f"adaptive_{kind}_pool{len(counts)}d") for kind in ("avg", "max"))
    on_images(lambda x: average(x, counts), len(counts), (9, 1, 20))
    on_images(lambda x: largest(x, counts, True), len(counts), (9, 1, 20), with_special_values)


def test_a_nan_stays_in_its_adaptive_window():
    assert_like_torch(nn.AdaptiveAvgPool1d(4), torch.tensor([[1, 2, 3, math.nan, 5, 6, 7, 8, math.inf, 9]]))


@pytest.mark.parametrize("rank", [2, 3])
def test_fractional_pooling(rank):
    pool, samples = getattr(functional, f"fractional_max_pool{rank}d"), torch.rand(3, 2, rank)
    on_images(lambda x: pool(x, 2, (3, 4, 1)[:rank], return_indices=True, _random_samples=samples), rank)


def test_unpooling():
    on_images(
        lambda x: functional.max_unpool2d(*functional.max_pool2d(x, 3, 2, return_indices=True), 3, 2, 0, x.shape), 2
    )


MODES = [
    ("nearest", 1),
    ("nearest", 2),
    ("nearest", 3),
    ("nearest-exact", 2),
    ("linear", 1),
    ("bilinear", 2),
    ("bicubic", 2),
    ("trilinear", 3),
    ("area", 2),
]


@pytest.mark.parametrize(("mode", "rank"), MODES)
@pytest.mark.parametrize(
    "how", [{"size": 1}, {"size": 14}, *({"scale_factor": each} for each in (0.5, 0.7, 1.1, 2.1, 3))], ids=str
)
def test_interpolation_has_torchs_coordinates(mode, rank, how):
    flags = [{}] if mode in ("nearest", "nearest-exact", "area") else [{}, {"align_corners": True}]
    flags += [each | {"antialias": True} for each in flags if mode.startswith("bi")]
    on_images(
        lambda x: [functional.interpolate(x, mode=mode, **how, **each) for each in flags], rank, (10, 2, 21), atol=1e-4
    )


@pytest.mark.parametrize(
    ("mode", "antialias"),
    [*itertools.product(["bilinear", "bicubic"], [False, True]), ("lanczos", True), ("nearest", False)],
)
def test_interpolation_of_bytes_rounds_as_torch_does(mode, antialias):
    resize = partial(functional.interpolate, size=(11, 6), mode=mode, antialias=antialias)
    on_images(resize, 2, (9, 30, 5), lambda *shape: torch.randint(256, shape, dtype=torch.uint8), channels=3)


def test_the_usual_interpolations_are_one_node():
    for how in ({"scale_factor": 2}, {"scale_factor": 2, "mode": "bilinear"}):
        assert op_types(on_images(partial(functional.interpolate, **how), 2)) == ["Resize"]


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("aligned", [False, True])
def test_sampling_far_outside_the_image(mode, aligned):
    def sample(x, grid):
        return [functional.grid_sample(x, grid, mode, each, aligned) for each in ("zeros", "border", "reflection")]

    others = [(torch.randn(1, 2, 1, 3), torch.randn(1, 9, 9, 2) * 2)]
    free = [{0: "n", 2: "h", 3: "w"}, {0: "n"}]
    assert_like_torch(sample, torch.randn(2, 2, 5, 4), torch.randn(2, 9, 9, 2) * 2, free=free, others=others, atol=1e-4)


@pytest.mark.filterwarnings("ignore:Since version 1.3.0")
@pytest.mark.parametrize(("rank", "aligned"), list(itertools.product([2, 3], [False, True])))
def test_affine_grid(rank, aligned):
    theta = torch.randn(1, rank, rank + 1)
    on_images(lambda x: functional.affine_grid(theta * x.flatten(1)[:, :1, None], x.shape, aligned), rank, (4, 1, 6))


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate", "circular"])
@pytest.mark.parametrize("amounts", [(2, 1, 0, 3), (-2, 3, 1, -1), (5, -4, 0, 0)])
def test_padding_and_cropping(mode, amounts):
    if mode != "circular" or amounts[0] < 5:
        on_images(lambda x: functional.pad(x, amounts, mode), 2)


def test_padding_to_a_multiple():
    on_images(lambda x: functional.pad(x, (0, -x.shape[3] % 4, 0, 10 - x.shape[2]), value=-1.5), 2)


LAYERS = {
    "same padding": lambda: nn.Conv2d(4, 6, (2, 3), padding="same", dilation=(3, 1), groups=2),
    "circular": lambda: nn.Conv2d(4, 2, 3, padding=1, padding_mode="circular"),
    "transposed": lambda: nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2),
    "transposed past the stride": lambda: nn.ConvTranspose2d(4, 2, 3, 1, 1, 2, dilation=3),
    "weight norm": lambda: nn.utils.parametrizations.weight_norm(nn.Conv2d(4, 2, 3), dim=2),
    "spectral norm": lambda: nn.utils.parametrizations.spectral_norm(nn.Conv2d(4, 2, 3)),
    "groups": lambda: nn.GroupNorm(2, 4),
    "instances": lambda: nn.InstanceNorm2d(4, affine=True),
    "neighbours": lambda: nn.LocalResponseNorm(2),
    "powers": lambda: nn.LPPool2d(2, 3),
    "blocks": lambda: nn.Unfold((2, 3), 2, 1, (1, 2)),
    "pixels": lambda: nn.Sequential(nn.PixelShuffle(2), nn.ReLU(), nn.PixelUnshuffle(2), nn.ChannelShuffle(2)),
}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.usefixtures("never_exported")
@pytest.mark.parametrize("name", LAYERS)
def test_layers_keep_sizes_free(name):
    on_images(LAYERS[name]().eval(), 2, channels=4)


ACTIVATIONS = """ReLU ReLU6 LeakyReLU PReLU ELU SELU CELU SiLU Mish Softplus Hardswish Hardsigmoid Hardtanh Hardshrink
Softshrink LogSigmoid"""


@pytest.mark.parametrize("name", ACTIVATIONS.split())
def test_activations_of_special_values(name):
    assert_like_torch(
        getattr(nn, name)(), torch.cat([SPECIAL[:3], torch.tensor([-100, -20, -0.5, 0, 1e-4, 0.5, 21, 100])])
    )


def test_fractional_bounds_in_bfloat16():
    assert_like_torch(lambda x: functional.hardtanh(x.bfloat16(), -0.5, 1.25).float(), torch.arange(-2, 2, 0.25))


@pytest.mark.parametrize("norm", [partial(functional.batch_norm, training=True), functional.instance_norm])
@pytest.mark.usefixtures("both_captures")
def test_training_updates_the_running_statistics(norm):
    def step(x, mean, variance):
        return norm(x, mean, variance, momentum=0.3), mean * 1, variance * 1

    assert_like_torch(step, torch.randn(4, 3, 5) + 2, torch.randn(3), torch.rand(3))


@pytest.mark.parametrize("name", ["dropout", "dropout1d", "alpha_dropout", "feature_alpha_dropout"])
def test_dropout_in_training_keeps_the_mean_and_draws_anew(name):
    x = torch.randn(100, 100, 2)
    drop = partial(getattr(functional, name), p=0.25, training=True)
    model = gb.from_torch(lambda x: (drop(x), drop(x)), (x,), opset=23).to_onnx()
    session = sessions(gb.optimize(model))[0]
    (first, second), (again, _) = (session.run(None, {"x": x.numpy()}) for _ in range(2))
    expected = drop(x).numpy()
    values, counts = np.unique(first, return_counts=True)
    is_dropped = first == values[counts.argmax()]
    assert abs(is_dropped.mean() - 0.25) < 0.03
    assert (is_dropped[..., 0] == is_dropped[..., 1]).all() == (name in ("dropout1d", "feature_alpha_dropout"))
    assert abs(np.isclose(first, expected, atol=1e-6).mean() - (0.75**2 + 0.25**2)) < 0.03
    assert not np.array_equal(first, second) and not np.array_equal(first, again)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_bags_that_are_empty_or_only_padding(mode):
    bag = nn.EmbeddingBag(6, 3, mode=mode, padding_idx=2, include_last_offset=True)
    args = torch.tensor([1, 2, 2, 5, 0]), torch.tensor([0, 1, 1, 3, 5, 5])
    others = [(torch.tensor([3, 3]), torch.tensor([0, 2]))]
    assert_like_torch(bag, *args, free=[{0: "n"}, {0: "m"}], others=others)


@pytest.mark.parametrize("target", [[2, 2, -1, 0], [[3, 0, 1, 2], [-1, 1, 0, 0]]], ids=str)
def test_margins_of_several_labels(target):
    target = torch.tensor(target)
    assert_like_torch(nn.MultiLabelMarginLoss(reduction="none"), torch.randn(target.shape), target)


def test_a_negative_class_fails_the_run():
    model = assert_like_torch(nn.CrossEntropyLoss(), torch.randn(2, 3), torch.tensor([2, -100]))
    with pytest.raises(Exception, match="a target is negative"):
        run(model, input=np.zeros((2, 3), np.float32), target=np.array([2, -1]))


@pytest.mark.parametrize("reduction", ["none", "mean"])
def test_ctc_with_repeats_no_labels_and_too_few_steps(reduction):
    loss = nn.CTCLoss(reduction=reduction, zero_infinity=reduction == "mean")
    targets = torch.tensor([[1, 1, 2], [3, 1, 3], [2, 2, 2], [1, 0, 0]])
    args = torch.randn(7, 4, 4).log_softmax(2), targets, torch.tensor([7, 5, 4, 6]), torch.tensor([3, 2, 3, 0])
    others = [(torch.randn(9, 2, 4).log_softmax(2), targets[:2], torch.tensor([9, 8]), torch.tensor([1, 2]))]
    assert_like_torch(loss, *args, free=[{0: "t", 1: "n"}, *[{0: "n"}] * 3], others=others)
