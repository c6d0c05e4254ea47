from rewriting import assert_declines, assert_fires, model_of

from graph_builder.passes.rules import gathers


def test_a_gather_of_everything_in_order_goes():
    model = model_of("float[N, 3] x", "a = Gather <axis = 1> (x, at_0_1_2)  y = Exp(a)")
    assert_fires(gathers.drop_whole_gather, model, "Exp")


def test_a_gather_in_another_order_stays():
    model = model_of("float[N, 3] x", "y = Gather <axis = 1> (x, at_0_2_1)")
    assert_declines(gathers.drop_whole_gather, model)


def test_a_gather_of_the_first_few_stays():
    model = model_of("float[N, 3] x", "y = Gather <axis = 1> (x, at_0_1)")
    assert_declines(gathers.drop_whole_gather, model)


def test_computed_flat_indices_in_order_go():
    model = model_of(
        "float[N, M] x",
        """s = Shape(x)  b = Gather(s, n0)  m = Gather(s, n1)  rows = Range(n0, b, n1)
        columns = Range(n0, m, n1)  r = Unsqueeze(rows, at_1)  f = Reshape(x, at_m1)  o = Mul(r, m)
        i = Add(o, columns)  g = Gather(f, i)  y = Exp(g)""",
    )
    assert_fires(gathers.drop_whole_gather, model, "Exp")


def test_computed_flat_indices_that_transpose_stay():
    model = model_of(
        "float[N, M] x",
        """s = Shape(x)  b = Gather(s, n0)  m = Gather(s, n1)  rows = Range(n0, b, n1)
        columns = Range(n0, m, n1)  r = Unsqueeze(rows, at_1)  f = Reshape(x, at_m1)  o = Mul(columns, b)
        i = Add(r, o)  y = Gather(f, i)""",
    )
    assert_declines(gathers.drop_whole_gather, model)


def test_indexing_by_all_rows_and_columns_goes():
    model = model_of(
        "float[N, M] x",
        """s = Shape(x)  b = Gather(s, n0)  m = Gather(s, n1)  rows = Range(n0, b, n1)
        columns = Range(n0, m, n1)  r = Unsqueeze(rows, at_1)  p = Expand(r, s)  q = Expand(columns, s)
        u = Unsqueeze(p, at_2)  v = Unsqueeze(q, at_2)  i = Concat <axis = -1> (u, v)  g = GatherND(x, i)
        y = Exp(g)""",
    )
    assert_fires(gathers.drop_whole_gather_nd, model, "Exp")


def test_indexing_by_columns_and_rows_stays():
    model = model_of(
        "float[N, N] x",
        """s = Shape(x)  b = Gather(s, n0)  m = Gather(s, n1)  rows = Range(n0, b, n1)
        columns = Range(n0, m, n1)  r = Unsqueeze(rows, at_1)  p = Expand(r, s)  q = Expand(columns, s)
        u = Unsqueeze(p, at_2)  v = Unsqueeze(q, at_2)  i = Concat <axis = -1> (v, u)  y = GatherND(x, i)""",
    )
    assert_declines(gathers.drop_whole_gather_nd, model)


def test_constant_indices_of_everything_go():
    model = model_of("float[1, 2, N] x", "g = GatherND(x, i)  y = Exp(g)", "int64[1, 2, 2] i = {0, 0, 0, 1}")
    assert_fires(gathers.drop_whole_gather_by_constant, model, "Exp")


def test_constant_indices_that_swap_stay():
    model = model_of("float[1, 2, N] x", "y = GatherND(x, i)", "int64[1, 2, 2] i = {0, 1, 0, 0}")
    assert_declines(gathers.drop_whole_gather_by_constant, model)


def test_a_repeat_is_a_gather():
    model = model_of(
        "float[maybe_zero, 2, 3] x", "a = Unsqueeze(x, at_2)  b = Expand(a, at_1_1_2_1)  y = Reshape(b, at_0_4_3)"
    )
    assert_fires(gathers.repeat_by_gather, model, "Gather")


def test_a_repeat_that_is_reshaped_otherwise_stays():
    model = model_of("float[N, 2, 3] x", "a = Unsqueeze(x, at_2)  b = Expand(a, at_1_1_2_1)  y = Reshape(b, at_0_3_4)")
    assert_declines(gathers.repeat_by_gather, model)


def test_a_scatter_over_everything_is_its_updates():
    body = "s = Shape(x)  b = Gather(s, n0)  r = Range(n0, b, n1)  i = Unsqueeze(r, at_1)  e = Exp(x) "
    assert_fires(gathers.drop_whole_scatter, model_of("float[N, 3] x", body + "y = ScatterND(x, i, e)"), "Exp")


def test_a_scatter_that_adds_stays():
    body = 'i = Unsqueeze(at_0_1, at_1)  y = ScatterND <reduction = "add"> (x, i, x)'
    assert_declines(gathers.drop_whole_scatter, model_of("float[2, 3] x", body))
