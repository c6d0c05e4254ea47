import itertools

import numpy as np
import pytest
import scipy.fft
import scipy.fftpack
from traced_like_scipy import Traced, assert_like_scipy, assert_transforms, noise

import graph_builder as gb

NORMS = (None, "ortho", "forward")


@pytest.mark.parametrize(("index", "name"), list(enumerate("fft ifft rfft irfft hfft ihfft".split())))
def test_fourier_transforms(index, name):
    one, two, several = (getattr(scipy.fft, name + suffix) for suffix in ("", "2", "n"))
    dtypes = ("float32", "int16", "float16") if name in ("rfft", "ihfft") else ("complex64", "complex128", "uint8")

    def function(x):
        return (
            one(x, axis=1, workers=1),
            one(x, 6, 1, NORMS[index % 3]),
            two(x, norm="ortho"),
            several(x, (-1, 5), (1, 0), "forward"),
        )

    assert_like_scipy(function, (2, "n", 3), sizes=(7, 2, 8), dtype=dtypes[index % 3])


@pytest.mark.parametrize(("name", "type"), list(itertools.product("dct idct dst idst".split(), (1, 2, 3, 4))))
def test_cosine_and_sine_transforms(name, type):
    transform, old = getattr(scipy.fft, name), getattr(scipy.fftpack, name)

    def function(x):
        return (
            transform(x, type, axis=0, norm=NORMS[type % 3], orthogonalize=type % 3 != 1),
            transform(x, type, axis=0, norm="ortho"),
            [transform(x, type, 5, norm=norm) for norm in NORMS],
            [old(x, type, norm=norm) for norm in NORMS],
        )

    sizes = (6, 2, 9) if type == 1 else (6, 1, 9)
    assert_like_scipy(function, ("n", 3), sizes=sizes, dtype="float32" if name[0] == "i" else "float64")


@pytest.mark.parametrize("dtype", ["float16", "int32", "complex64"])
def test_cosine_transforms_over_several_axes(dtype):
    def function(x):
        return scipy.fft.dctn(x, norm="ortho"), scipy.fft.idstn(x, 3, (4,)), scipy.fftpack.idctn(x, axes=1)

    assert_like_scipy(function, ("n", 5), sizes=(3, 1), dtype=dtype)


def test_a_long_cosine_transform_stores_no_matrix():
    traced = Traced(lambda x: [scipy.fft.dct(x, type) for type in (1, 2, 3, 4)], ["float64"], [("n", 600)])
    traced.check(noise((2, 600)))
    assert traced.model.ByteSize() < 200_000


def test_next_fast_len_of_a_free_size():
    def function(x):
        return (
            scipy.fft.next_fast_len(len(x)),
            scipy.fft.next_fast_len(len(x), True),
            scipy.fftpack.next_fast_len(len(x)),
        )

    traced = Traced(function, ["float32"], [("n", 0)])
    for n in [*range(70), *(2**k + d for k in (10, 20, 30) for d in (-1, 0, 1)), 3**15, 11**8 - 1, 123456789]:
        traced.check(np.zeros((n, 0), np.float32))


def test_a_transform_of_the_next_fast_length():
    assert_like_scipy(lambda x: scipy.fft.rfft(x, scipy.fft.next_fast_len(2 * len(x) - 1)), ("n",), sizes=(7, 1, 19))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: scipy.fft.dct(x, 5),
        lambda x: scipy.fft.dct(x, 1, 1),
        lambda x: scipy.fft.dct(x, norm="unit"),
        lambda x: scipy.fft.fftn(x, axes=(0, 0)),
        lambda x: scipy.fft.fftn(x, (2, 3), (0,)),
        lambda x: scipy.fft.rfft(x * 1j),
    ],
)
def test_bad_arguments_raise(call):
    with pytest.raises(gb.GraphBuilderError):
        Traced(call, ["float64"], [("n", 4)])


def test_gradient_and_batching():
    assert_transforms(lambda x: scipy.fft.dctn(x, norm="ortho") * abs(scipy.fft.fft(x)), noise((5, 3)))
