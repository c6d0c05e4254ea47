from oracle import assert_equivalent, op_types
from rewriting import assert_declines, assert_fires, model_of

import graph_builder as gb
from graph_builder.passes.rules import reshapes


def test_a_chain_of_views_is_one():
    model = model_of(
        "float[maybe_zero, 4] x", "a = Unsqueeze(x, at_1)  b = Reshape(a, at_0_2_2)  y = Unsqueeze(b, at_3)"
    )
    assert_fires(reshapes.merge_views, model, "Reshape")


def test_a_computed_target_becomes_a_constant():
    model = model_of("float[N, 2, 3] x", "s = Shape <end = 1> (x)  t = Concat <axis = 0> (s, at_6)  y = Reshape(x, t)")
    assert_fires(reshapes.merge_views, model, "Reshape")


def test_a_transpose_of_a_square_is_no_view():
    model = model_of("float[N, N] x", "y = Transpose(x)")
    assert_declines(reshapes.merge_views, model)


def test_a_reshape_skips_the_one_before_it():
    model = model_of(
        "float[N, M] x, float[N, M] u",
        "a = Flatten <axis = 0> (x)  s = Shape(u)  t = Gather(s, at_1_0)  y = Reshape <allowzero = 1> (a, t)",
    )
    assert_fires(reshapes.reshape_the_source, model, "Shape Gather Reshape")


def test_a_reshape_that_copies_a_size_needs_the_one_before_it():
    model = model_of("float[N, M, K] x", "a = Flatten <axis = 2> (x)  y = Reshape(a, at_0_m1_1)")
    assert_declines(reshapes.reshape_the_source, model)


def test_two_transposes_are_one():
    model = model_of("float[N, 2, 3] x", "a = Transpose <perm = [1, 2, 0]> (x)  y = Transpose <perm = [1, 2, 0]> (a)")
    assert_fires(reshapes.merge_transposes, model, "Transpose")


def test_transposes_with_a_softmax_between_them_stay():
    model = model_of("float[N, 2, 3] x", "a = Transpose(x)  b = Softmax(a)  y = Transpose(b)")
    assert_declines(reshapes.merge_transposes, model)


def test_transposes_around_an_activation_go():
    model = model_of(
        "float[N, 2, 3] x",
        """a = Transpose <perm = [1, 2, 0]> (x)  b = Elu <alpha = 2.0> (a)  y = Transpose <perm = [2, 0, 1]> (b)""",
    )
    assert_fires(reshapes.drop_transposes_around, model, "Elu")


def test_transposes_that_do_not_undo_each_other_stay():
    model = model_of(
        "float[2, 2, 2] x", "a = Transpose <perm = [1, 2, 0]> (x)  b = Elu(a)  y = Transpose <perm = [1, 2, 0]> (b)"
    )
    assert_declines(reshapes.drop_transposes_around, model)


def test_a_transpose_between_reshapes_works_in_place():
    model = model_of(
        "float[N, 2, 3, 4] x",
        "a = Reshape(x, at_m1_3_4)  b = Transpose <perm = [0, 2, 1]> (a)  y = Reshape(b, at_m1_2_4_3)",
    )
    assert_fires(reshapes.transpose_in_place, model, "Transpose")


def test_a_transpose_of_other_matrices_stays():
    model = model_of(
        "float[N, 2, 3, 4] x",
        "a = Reshape(x, at_m1_4_3)  b = Transpose <perm = [0, 2, 1]> (a)  y = Reshape(b, at_m1_2_4_3)",
    )
    assert_declines(reshapes.transpose_in_place, model)


def test_a_transpose_in_order_goes_at_an_unknown_rank():
    model = model_of(
        "float[3, 3] x, int64[1] u",
        """o = Min(u, at_0)  s = Add(o, at_3)  t = Unique(s)
        k = Concat <axis = 0> (t, t)  a = Reshape(x, k)  b = Transpose <perm = [0, 1]> (a)
        y = Exp(b)""",
    )
    assert_fires(reshapes.drop_plain_transpose, model, "Min Add Unique Concat Reshape Exp")


def test_a_transpose_without_perm_reverses():
    model = model_of("float[3, 3] x", "y = Transpose(x)")
    assert_declines(reshapes.drop_plain_transpose, model)


def test_expand_is_told_only_what_changes():
    model = model_of(
        "float[maybe_zero, 1] x", "s = Shape <end = 1> (x)  t = Concat <axis = 0> (s, at_3)  y = Expand(x, t)"
    )
    assert_fires(reshapes.expand_to_constant, model, "Expand")


def test_expand_to_another_symbol_stays():
    model = model_of("float[one_or_N] x, float[M] u", "s = Shape(u)  y = Expand(x, s)")
    assert_declines(reshapes.expand_to_constant, model)


def test_two_expands_are_one():
    model = model_of("float[1, 1] x", "a = Expand(x, at_1_3)  y = Expand(a, at_2_3)")
    assert_fires(reshapes.merge_expands, model, "Expand")


def test_an_expand_along_another_axis_stays():
    model = model_of("float[1, 1] x", "a = Expand(x, at_1_3)  y = Expand(a, at_2_1)")
    assert_declines(reshapes.merge_expands, model)


def test_a_single_tile_goes():
    model = model_of("float[maybe_zero, 4] x", "a = Tile(x, at_1_1)  y = Exp(a)")
    assert_fires(reshapes.drop_single_tile, model, "Exp")


def test_a_real_tile_stays():
    model = model_of("float[maybe_zero, 4] x", "y = Tile(x, at_1_2)")
    assert_declines(reshapes.drop_single_tile, model)


def test_broadcasting_does_what_expand_did():
    model = model_of("float[maybe_zero, 4] x, float[4] u", "s = Shape(x)  a = Expand(u, s)  y = Sub(a, x)")
    assert_fires(reshapes.leave_it_to_broadcasting, model, "Sub")


def test_expand_stays_where_the_other_operand_may_be_one_long():
    model = model_of("float[one_or_N] x, float[M] u", "s = Shape(u)  a = Expand(two, s)  y = Sub(a, x)")
    assert_declines(reshapes.leave_it_to_broadcasting, model)


def test_a_constant_is_cast_before_it_is_expanded():
    model = model_of(
        "float[maybe_zero, 4] x", "s = Shape(x)  a = Expand(two, s)  b = Cast <to = 7> (a)  y = Add(b, n3)"
    )
    assert_fires(reshapes.compute_before_expanding, model, "Shape Expand")


def test_an_expanded_constant_that_is_an_output_stays():
    model = model_of("float[maybe_zero, 4] x", "s = Shape(x)  z = Expand(two, s)  y = Neg(z)")
    assert_declines(reshapes.compute_before_expanding, model)


def test_the_shape_of_what_was_made_is_known():
    model = model_of("int64[2] x", "a = ConstantOfShape(x)  s = Shape(a)  y = Neg(s)")
    assert_fires(reshapes.shape_of_what_was_made, model, "Neg")


def test_a_part_of_that_shape_is_not_all_of_it():
    model = model_of("int64[2] x", "a = ConstantOfShape(x)  y = Shape <start = 1> (a)")
    assert_declines(reshapes.shape_of_what_was_made, model)


def test_a_reduction_keeps_the_axis_that_is_put_back():
    model = model_of("float[5, 2, 3] x", "a = ReduceSum <keepdims = 0> (x, at_m1)  y = Unsqueeze(a, at_2)")
    assert_fires(reshapes.keep_reduced_axes, model, "ReduceSum")


def test_an_axis_that_is_put_elsewhere_stays():
    model = model_of("float[5, 2, 3] x", "a = ReduceSum <keepdims = 0> (x, at_m1)  y = Unsqueeze(a, at_0)")
    assert_declines(reshapes.keep_reduced_axes, model)


def test_a_type_that_the_runtime_cannot_expand_is_cast_afterwards():
    model = model_of("float[N] x", "s = Shape(x)  e = Expand(two, s)  b = Cast <to = 16> (e)  y = Cast <to = 1> (b)")
    assert_declines(reshapes.compute_before_expanding, model)


def test_all_operands_of_a_sum_are_left_to_broadcasting_at_once():
    spread = " ".join(f"e{i} = Expand(w4_{i}, s)" for i in range(9))
    model = model_of("float[N, 4] x", f"s = Shape(x)  {spread}  y = Sum({', '.join(f'e{i}' for i in range(9))})")
    g = gb.GraphBuilder(model, optimization_options=gb.OptimizationOptions.full())
    assert g.optimize()["leave_it_to_broadcasting"].calls == 1
    assert op_types(g) == ["Shape", "Expand", "Sum"]
    assert_equivalent(model, g.to_onnx())


def test_a_default_need_not_have_the_size_that_its_input_names():
    model = model_of("float[N] x, float[N] d", "s = Shape(x)  y = Expand(d, s)", "float[1] d = {1}")
    assert_declines(reshapes.merge_views, model)


def test_a_tile_of_a_row_is_left_to_broadcasting():
    model = model_of("float[1, 3] x, float[2, 3] w", "t = Tile(x, at_2_1)  y = Add(t, w)")
    assert_fires(reshapes.expand_instead_of_tile, model, "Add")


def test_a_tile_of_a_free_size_stays():
    assert_declines(reshapes.expand_instead_of_tile, model_of("float[N, 3] x", "y = Tile(x, at_2_1)"))


def test_a_vector_is_transposed_before_it_is_expanded():
    body = "e = Expand(x, at_4_1_2)  y = Transpose <perm = [1, 2, 0]> (e)"
    assert_fires(reshapes.transpose_before_expanding, model_of("float[1, 3, 1] x", body), "Transpose Expand")
    assert_declines(reshapes.transpose_before_expanding, model_of("float[4, 3, 1] x", body))
