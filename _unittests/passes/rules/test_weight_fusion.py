from rewriting import assert_declines, assert_fires, model_of

from graph_builder.passes.rules import weight_fusion


def test_batch_normalization_goes_into_a_conv():
    model = model_of("float[N, 2, 3, 3] x", "c = Conv(x, w2x2x2x2)  y = BatchNormalization(c, w2, w2_b, w2_m, w2_v)")
    assert_fires(weight_fusion.fold_batch_normalization, model, "Conv")


def test_batch_normalization_goes_into_a_grouped_transposed_conv():
    model = model_of(
        "float[N, 2, 3, 3] x",
        "c = ConvTranspose <group = 2> (x, w2x1x2x2, w2_c)  y = BatchNormalization(c, w2, w2_b, w2_m, w2_v)",
    )
    assert_fires(weight_fusion.fold_batch_normalization, model, "ConvTranspose")


def test_batch_normalization_goes_into_a_gemm_with_coefficients():
    model = model_of(
        "float[maybe_zero, 4] x",
        """c = Gemm <alpha = 2.0, beta = 3.0, transB = 1> (x, w2x4, w1)
        y = BatchNormalization(c, w2, w2_b, w2_m, w2_v)""",
    )
    assert_fires(weight_fusion.fold_batch_normalization, model, "Gemm")


def test_batch_normalization_stays_after_weights_that_are_an_input():
    model = model_of(
        "float[N, 2, 3, 3] x, float[2, 2, 1, 1] k", "c = Conv(x, k)  y = BatchNormalization(c, w2, w2_b, w2_m, w2_v)"
    )
    assert_declines(weight_fusion.fold_batch_normalization, model)


def test_batch_normalization_stays_after_a_batched_product():
    model = model_of("float[N, 2, 2] x", "c = MatMul(x, w2x2)  y = BatchNormalization(c, w2, w2_b, w2_m, w2_v)")
    assert_declines(weight_fusion.fold_batch_normalization, model)


def test_a_factor_by_channel_goes_into_the_weights():
    model = model_of("float[N, 2, 3, 3] x", "c = Conv(x, w2x2x2x2, w2)  y = Mul(c, w2x1x1)")
    assert_fires(weight_fusion.fold_mul_into_weights, model, "Conv")


def test_a_factor_by_column_stays():
    model = model_of("float[N, 2, 3, 3] x", "c = Conv(x, w2x2x2x2)  y = Mul(c, w2)")
    assert_declines(weight_fusion.fold_mul_into_weights, model)


def test_a_factor_of_zero_stays():
    model = model_of("float[4, 2] special", "c = MatMul(special, w2x2)  y = Mul(c, zero)")
    assert_declines(weight_fusion.fold_mul_into_weights, model)


def test_quantized_weights_take_in_no_factor():
    model = model_of(
        "float[N, 2] x",
        "k = DequantizeLinear(q, half)  c = MatMul(x, k)  y = Mul(c, two)",
        "int8[2, 2] q = {1, 2, 3, 4}",
    )
    assert_declines(weight_fusion.fold_mul_into_weights, model)


def test_a_divisor_goes_into_the_weights():
    model = model_of("float[maybe_zero, 4] x", "c = MatMul(x, w4x2)  y = Div(c, w2)")
    assert_fires(weight_fusion.fold_div_into_weights, model, "MatMul")


def test_a_divisor_of_zero_stays():
    model = model_of("float[maybe_zero, 4] x", "c = MatMul(x, w4x2)  y = Div(c, zero)")
    assert_declines(weight_fusion.fold_div_into_weights, model)


def test_a_factor_goes_into_a_product_and_its_bias():
    model = model_of("float[N, 2, 3] x", "c = MatMul(x, w3x2)  b = Add(w2, c)  y = Mul(b, w2_f)")
    assert_fires(weight_fusion.fold_mul_into_biased_product, model, "MatMul Add")


def test_a_factor_by_row_stays_after_a_bias():
    model = model_of("float[N, 2, 3] x", "c = MatMul(x, w3x2)  b = Add(w2, c)  y = Mul(b, w2x1)")
    assert_declines(weight_fusion.fold_mul_into_biased_product, model)


def test_a_term_by_channel_goes_into_the_bias():
    model = model_of("float[N, 2, 3, 3] x", "c = Conv(x, w2x2x2x2, w2)  y = Add(c, w1x2x1x1)")
    assert_fires(weight_fusion.fold_add_into_bias, model, "Conv")


def test_a_term_that_adds_an_axis_stays():
    model = model_of("float[N, 2, 3, 3] x", "c = Conv(x, w2x2x2x2)  y = Add(c, w1x1x2x1x1)")
    assert_declines(weight_fusion.fold_add_into_bias, model)


def test_a_bias_of_zeros_goes():
    model = model_of("float[N, 2, 3, 3] x", "y = Conv(x, w2x2x2x2, b)", "float[2] b = {0, 0}")
    assert_fires(weight_fusion.drop_zero_bias, model, "Conv")


def test_a_bias_with_one_zero_stays():
    model = model_of("float[N, 2, 3, 3] x", "y = Conv(x, w2x2x2x2, b)", "float[2] b = {0, 1}")
    assert_declines(weight_fusion.drop_zero_bias, model)


def test_a_pad_goes_into_a_conv():
    model = model_of(
        "float[N, 2, 3, 3] x", "p = Pad(x, at_0_0_1_0_0_0_2_1)  y = Conv <pads = [1, 0, 0, 1]> (p, w2x2x2x2)"
    )
    assert_fires(weight_fusion.fold_pad_into_conv, model, "Conv")


def test_a_pad_with_another_number_stays():
    model = model_of("float[N, 2, 3, 3] x", "p = Pad(x, at_0_0_1_0_0_0_2_1, one)  y = Conv(p, w2x2x2x2)")
    assert_declines(weight_fusion.fold_pad_into_conv, model)


def test_a_pad_that_crops_stays():
    model = model_of("float[N, 2, 3, 3] x", "p = Pad(x, at_0_0_m1_0_0_0_2_1)  y = Conv(p, w2x2x2x2)")
    assert_declines(weight_fusion.fold_pad_into_conv, model)


def test_a_pad_before_automatic_padding_stays():
    model = model_of(
        "float[N, 2, 3, 3] x", 'p = Pad(x, at_0_0_1_1_0_0_1_1)  y = Conv <auto_pad = "SAME_UPPER"> (p, w2x2x2x2)'
    )
    assert_declines(weight_fusion.fold_pad_into_conv, model)


def test_a_large_number_that_is_added_and_taken_off_still_rounds():
    constants = "float[1] up = {12582912}, float[1] down = {-12582912}"
    model = model_of("float[N, 1] x", "p = Gemm(x, w1x1, up)  y = Add(p, down)", constants)
    assert_declines(weight_fusion.fold_add_into_bias, model)


def test_a_column_of_biases_does_not_become_a_large_matrix():
    model = model_of("float[600, 1] x", "p = Gemm(x, w1x600, w600x1)  y = Mul(p, w600)")
    assert_declines(weight_fusion.fold_mul_into_weights, model)


def test_a_difference_goes_into_the_bias():
    model = model_of("float[N, 2, 4] x", "c = Conv(x, w3x2x2)  y = Sub(c, w3x1)")
    assert_fires(weight_fusion.fold_sub_into_bias, model, "Conv")


def test_a_layer_that_is_subtracted_stays():
    assert_declines(
        weight_fusion.fold_sub_into_bias, model_of("float[N, 2, 4] x", "c = Conv(x, w3x2x2)  y = Sub(w3x1, c)")
    )


def test_a_pad_that_names_its_axes_goes_into_the_conv():
    model = model_of("float[N, 2, 4, 4] x", "p = Pad(x, at_1_0_2_3, zero, at_m1_2)  y = Conv(p, w3x2x2x2)")
    assert_fires(weight_fusion.fold_pad_into_conv, model, "Conv")


def test_a_pad_that_names_the_batch_stays():
    model = model_of("float[N, 2, 4, 4] x", "p = Pad(x, at_1_1, zero, at_m4)  y = Conv(p, w3x2x2x2)")
    assert_declines(weight_fusion.fold_pad_into_conv, model)
