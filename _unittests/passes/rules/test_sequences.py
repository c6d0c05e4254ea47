from rewriting import assert_declines, assert_fires, model_of

from graph_builder.passes.rules import sequences


def test_an_item_of_a_list_is_known():
    model = model_of(
        "float[N] x", "e = Exp(x)  s = SequenceConstruct(x, e)  y = SequenceAt(s, last)", "int64 last = {-1}"
    )
    assert_fires(sequences.pick_from_list, model, "Exp")


def test_an_item_at_a_computed_place_stays():
    model = model_of("float[N] x, bool t", "s = SequenceConstruct(x, w3)  i = Cast <to = 7> (t)  y = SequenceAt(s, i)")
    assert_declines(sequences.pick_from_list, model)


def test_a_list_is_concatenated_directly():
    model = model_of("float[N] x", "s = SequenceConstruct(x, x)  y = ConcatFromSequence <axis = 0> (s)")
    assert_fires(sequences.concat_list, model, "Concat")


def test_a_list_that_is_stacked_stays():
    model = model_of("float[N] x", "s = SequenceConstruct(x, x)  y = ConcatFromSequence <axis = 0, new_axis = 1> (s)")
    assert_declines(sequences.concat_list, model)


def test_uneven_chunks_become_a_split():
    model = model_of(
        "float[maybe_zero, 4] x", "s = SplitToSequence <axis = 1> (x, n3)  y = SequenceAt(s, n0)  z = SequenceAt(s, n1)"
    )
    assert_fires(sequences.pick_from_split, model, "Split")


def test_a_chunk_of_given_size_is_a_slice():
    model = model_of("float[maybe_zero, 4] x", "s = SplitToSequence <axis = -1> (x, at_1_2_1)  y = SequenceAt(s, n1)")
    assert_fires(sequences.pick_from_split, model, "Slice")


def test_an_unbound_row_is_a_gather():
    model = model_of("float[N, 3] x", "s = SplitToSequence <axis = 1, keepdims = 0> (x)  y = SequenceAt(s, n2)")
    assert_fires(sequences.pick_from_split, model, "Gather")


def test_the_last_of_unknown_many_chunks_stays():
    model = model_of("float[N] x", "s = SplitToSequence(x, n2)  y = SequenceAt(s, last)", "int64 last = {-1}")
    assert_declines(sequences.pick_from_split, model)
