from rewriting import assert_declines, assert_fires, model_of

from graph_builder.passes.rules import matmul


def test_a_product_and_a_sum_are_a_gemm():
    model = model_of("float[maybe_zero, 4] x", "p = MatMul(x, w4x2)  y = Add(w2, p)")
    assert_fires(matmul.gemm, model, "Gemm")


def test_a_gemm_over_an_empty_axis_gives_its_bias():
    model = model_of("float[2, maybe_zero] x, float[maybe_zero, 3] u", "p = MatMul(x, u)  y = Add(p, w3)")
    assert_fires(matmul.gemm, model, "Gemm")


def test_a_term_that_may_broadcast_the_product_stays():
    model = model_of("float[one_or_N, 4] x, float[M, 2] u", "p = MatMul(x, w4x2)  y = Add(p, u)")
    assert_declines(matmul.gemm, model)


def test_a_product_of_integers_stays():
    model = model_of("int64[2, 2] x", "p = MatMul(x, x)  y = Add(p, x)")
    assert_declines(matmul.gemm, model)


def test_a_transpose_goes_into_a_gemm():
    model = model_of("float[N, 4] x, float[2, 4] u, float[N, 2] c", "t = Transpose(u)  p = MatMul(x, t)  y = Add(p, c)")
    assert_fires(matmul.fold_transpose_into_gemm, model, "Gemm")


def test_a_transpose_stays_before_a_batched_product():
    model = model_of("float[N, 2, 4] x, float[2, 4] u", "t = Transpose(u)  y = MatMul(x, t)")
    assert_declines(matmul.fold_transpose_into_gemm, model)


def test_leading_axes_need_not_be_flattened():
    model = model_of(
        "float[maybe_zero, 2, 3] x", "r = Reshape(x, at_m1_3)  p = Gemm(r, w3x4, w4)  y = Reshape(p, at_m1_2_4)"
    )
    assert_fires(matmul.multiply_without_flattening, model, "MatMul Add")


def test_a_bias_by_row_needs_the_flattened_axes():
    model = model_of("float[2, 2, 3] x", "r = Reshape(x, at_m1_3)  p = Gemm(r, w3x4, w4x1)  y = Reshape(p, at_m1_2_4)")
    assert_declines(matmul.multiply_without_flattening, model)
