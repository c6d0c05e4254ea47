"""Indexing, scatters and sizes that the data decides: the cases that PyTorch's own samples leave out."""

import pytest

torch = pytest.importorskip("torch")

import numpy as np  # noqa: E402
from like_torch import assert_like_torch, assert_runs_like_torch, both_captures  # noqa: E402, F401
from oracle import op_types  # noqa: E402

pytestmark = pytest.mark.usefixtures("both_captures")
FREE = torch.export.Dim.DYNAMIC
NAN = float("nan")


def numbers(*shape):
    return torch.arange(float(np.prod(shape))).reshape(shape) * 7 % 23 - 9


def random_key(rng, shape):
    """Whole axes, and index tensors that broadcast."""
    common, key = rng.integers(1, 4, rng.integers(1, 4)), []
    for size in shape[: rng.integers(1, len(shape) + 1)]:
        own = np.where(rng.random(len(common)) < 0.5, 1, common)[rng.integers(len(common)) :]
        key.append(None if rng.random() < 0.3 else torch.as_tensor(rng.integers(-size, size, own)))
    return key


@pytest.mark.parametrize("seed", range(4))
def test_random_index_tensors(seed):
    rng, x = np.random.default_rng(seed), numbers(3, 4, 2, 5)
    keys = [random_key(rng, x.shape) for _ in range(12)]
    keys = [key for key in keys if any(each is not None for each in key)]

    def read_and_write(x, keys):
        found = [torch.ops.aten.index(x, key) for key in keys]
        return found, [torch.ops.aten.index_put(x, key, each * 2, True) for key, each in zip(keys, found, strict=True)]

    assert_like_torch(read_and_write, x, keys)


def test_indices_along_axes_of_their_own_are_plain_gathers():
    def padding(mask):
        batch, length = mask.shape
        return mask[torch.arange(batch)[:, None, None, None], torch.arange(1, length)[None, None, None, :]]

    model = assert_like_torch(padding, numbers(2, 5) > 0, free=({0: FREE, 1: FREE},), others=[(numbers(1, 1) > 0,)])
    assert not {"GatherND", "Expand"} & set(op_types(model))


def test_masks():
    def masked(x):
        rows, y = x[:, 0] > 0, x.clone()
        y[rows] = x[rows] * 2
        y[:, x.sum(0) > 0] += 1
        y[x < -5] = 0
        return y, x[x > 0], x[rows, 1:], x.masked_select(rows[:, None]), *torch.where(x > 3), x.nonzero_static(size=4)

    others = [(numbers(0, 3),), (numbers(1, 3),), (-numbers(4, 3).abs(),)]
    assert_like_torch(masked, numbers(5, 3), free=({0: FREE},), others=others)


def test_the_last_of_repeated_indices_wins():
    at = torch.tensor([2, 0, 2, -1, 2])
    assert_like_torch(lambda x, at, new: x.index_put((at,), new), numbers(3, 2), at, numbers(5, 2) + 50)


@pytest.mark.parametrize("expanded", [False, True])
def test_masked_scatter_of_rows(expanded):
    def place(x, ids, features):
        mask = (ids > 0)[..., None]
        return x.masked_scatter(mask.expand_as(x) if expanded else mask, features)

    def arguments(length, count):
        return numbers(2, length, 3), numbers(2, length), numbers(count, 3) + 50

    free = {1: FREE}, {1: FREE}, {0: FREE}
    model = assert_like_torch(place, *arguments(4, 5), free=free, others=[arguments(1, 0), arguments(6, 12)])
    assert "ScatterND" in op_types(model)
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        assert_runs_like_torch(model, lambda *args: args[0], arguments(4, 1))


@pytest.mark.parametrize("reduce", ["sum", "prod", "mean", "amax", "amin"])
@pytest.mark.parametrize(
    "values", [[NAN, 1, -np.inf, 2, NAN, np.inf], [2**40, -(2**35), 3, -7, 2**31, 1]], ids=["special", "large"]
)
def test_scatter_reduce(reduce, values):
    def both(x, at):
        return [x.scatter_reduce(0, at, x.flip(0), reduce, include_self=each) for each in (False, True)]

    assert_like_torch(both, torch.tensor(values), torch.tensor([0, 1, 3, 3, 1]))


def test_index_add_of_any_number_of_rows():
    def arguments(count):
        return numbers(4, 3), torch.arange(count) % 3, numbers(count, 3)

    free, others = (None, {0: FREE}, {0: FREE}), [arguments(0), arguments(1), arguments(500)]
    assert_like_torch(lambda x, at, new: x.index_add(0, at, new, alpha=2), *arguments(5), free=free, others=others)


def test_distinct_values():
    def distinct(x):
        flags = {"return_inverse": True, "return_counts": True}
        return [f(x, dim=dim, **flags) for f in (torch.unique, torch.unique_consecutive) for dim in (None, 0)]

    x = torch.tensor([[1.5, 1.5], [1.5, 1.5], [-2, 0], [1.5, 1.5]])
    assert_like_torch(distinct, x, free=({0: FREE},), others=[(x[:1],), (x[:0],)])
    assert_like_torch(lambda x: (x.unique(), x.unique_consecutive()), torch.tensor([2, NAN, NAN, 2, 2, -1]))


def test_repeat_interleave_by_counts():
    def repeated(x, counts):
        return x.repeat_interleave(counts, 0), torch.repeat_interleave(counts)

    others = [(numbers(2, 2), torch.tensor([0, 0])), (numbers(1, 2), torch.tensor([3]))]
    assert_like_torch(repeated, numbers(3, 2), torch.tensor([2, 0, 1]), free=({0: FREE}, {0: FREE}), others=others)


def test_one_hot():
    def encode(x):
        return torch.nn.functional.one_hot(x, 4)

    model = assert_like_torch(encode, torch.tensor([[0, 3], [2, 2]]))
    for bad in (-1, 4):
        with pytest.raises(Exception, match="one_hot"):
            assert_runs_like_torch(model, lambda x: x, (torch.tensor([[0, 3], [bad, 2]]),))


def test_a_call_in_place_keeps_its_keywords():
    def in_place(x, at):
        return x.clone().scatter_(1, at, 2, reduce="multiply"), x.clone().div_(4, rounding_mode="floor")

    assert_like_torch(in_place, numbers(2, 3), torch.tensor([[1], [0]]))
