"""`gb.from_sklearn`."""

import traceback
from collections.abc import Sequence
from typing import Any

from graph_builder.builder.facade import GraphBuilder
from graph_builder.errors import GraphBuilderError, SignatureError, at_users_line, suggestion, warn
from graph_builder.frontends.sklearn.dispatch import Conversion, convert, converting, describe, step
from graph_builder.frontends.sklearn.inputs import declare, hint
from graph_builder.frontends.sklearn.operands import dense
from graph_builder.frontends.sklearn.registry import references
from graph_builder.frontends.sklearn.sparse import Sparse
from graph_builder.frontends.sklearn.verification import blame, by_output, mismatch
from graph_builder.run.runtime import has_onnxruntime

_DEFAULT_METHODS = "predict", "predict_proba", "transform"


@at_users_line
def from_sklearn(
    estimator: Any,
    X: Any,  # noqa: N803
    *,
    methods: str | Sequence[str] | None = None,
    opset: int = 21,
) -> GraphBuilder:
    """Converts a fitted estimator or pipeline, or a booster of XGBoost or LightGBM, and checks it on the rows `X`.

    An array gives one input, "X", of its dtype. A DataFrame gives an input of one axis for each column that is read;
    strings and categories come as strings, and a missing one is "". The outputs are named after `methods`, by default
    those of `predict`, `predict_proba` and `transform` that the estimator has.
    """
    if not (len(X) if isinstance(X, (list, tuple)) else any(getattr(X, "shape", ())[:1])):
        given = f"one of shape {X.shape}" if hasattr(X, "shape") else f"{X!r:.60}"
        raise SignatureError(f"X must be an array, a DataFrame or a list with at least one row, not {given}.")
    chosen = _methods(estimator, methods)
    try:
        return _converted(estimator, X, chosen, opset)
    except GraphBuilderError as error:
        error.args = (f"{error}{hint(X, error)}",)
        raise


def _converted(estimator: Any, rows: Any, chosen: list[str], opset: int) -> GraphBuilder:
    own = zip(chosen, _own_results(estimator, chosen, rows), strict=True)
    expected = {name: each for pair in own for name, each in by_output(*pair).items()}
    g = GraphBuilder(opset)
    x, feeds = declare(g, rows)
    if taken := feeds.keys() & expected.keys():
        raise SignatureError(f"the column {min(taken)!r} has the name of an output. Rename it, or leave it out.")
    outputs = []
    with converting(Conversion(g, estimator, chosen)) as conversion:
        for method in chosen:
            result = convert(estimator, method, x)
            with step(estimator, ""):
                outputs += [g.output(dense(each), name) for name, each in by_output(method, result).items()]
    if not has_onnxruntime():
        warn("the model is not checked against the estimator, since that needs onnxruntime: pip install onnxruntime.")
    elif problem := mismatch(outputs, feeds, expected):
        raise blame(g, conversion.calls, feeds, problem)
    _drop_unread_inputs(g, conversion)
    return g


def _own_results(estimator: Any, methods: list[str], rows: Any) -> list[Any]:
    """The estimator itself knows best whether it is fitted, and whether the rows have its columns."""
    try:
        return references(estimator, methods, rows)
    except Exception as error:
        inner = estimator.get_params() if hasattr(estimator, "get_params") else {}
        paths = {id(each): name.split("__") for name, each in inner.items() if hasattr(each, "fit")}
        callers = [
            frame.f_locals.get("self") for frame, _ in traceback.walk_tb((error.__cause__ or error).__traceback__)
        ]
        failed = next((each for each in reversed(callers) if id(each) in paths), estimator)
        subject = describe(failed, paths.get(id(failed), []))
        if type(error).__name__ == "NotFittedError":
            raise SignatureError(f"{subject} is not fitted. Call its fit method first.") from None
        raise SignatureError(f"{subject} does not take X: {type(error).__name__}: {error}") from error


def _drop_unread_inputs(g: GraphBuilder, conversion: Conversion) -> None:
    """An input that gives only the number of rows is not read, if another is.

    A sparse matrix is read whole, so that the inputs do not depend on which of its columns a tree splits on.
    """
    blocks = [block for call in conversion.calls if isinstance(call.x, Sparse) for block in call.x.blocks]
    inputs, outputs, count = g.graph.inputs, g.graph.outputs, len(g.graph.outputs)
    if blocks:  # any edit has export infer all types again
        outputs.extend(x.value for block in blocks for x in (block.values, block.indices) if x is not None)
    g.remove_unused()
    read = [x for x in inputs if any(node.op_type != "Shape" for node, _ in x.uses)] or [inputs[0]]
    if blocks:
        del outputs[count:]
        g.remove_unused()
    for value in [value for value in inputs if value not in read]:
        for node, position in list(value.uses):
            node.replace_input(position, read[0])
        inputs.remove(value)


def _methods(estimator: Any, methods: str | Sequence[str] | None) -> list[str]:
    if isinstance(estimator, type):
        raise SignatureError(f"gb.from_sklearn takes a fitted {estimator.__name__}, not the class.")
    kind = type(estimator).__name__
    if methods is None:
        methods = [method for method in _DEFAULT_METHODS if hasattr(estimator, method)]
    chosen = [methods] if isinstance(methods, str) else list(dict.fromkeys(methods))
    if not chosen:
        raise SignatureError(f"there is no method of {kind} to convert. Pass a fitted estimator, or name its methods.")
    for method in chosen:
        if not isinstance(method, str) or "fit" in method.split("_"):
            raise SignatureError(
                f"methods names what a fitted estimator computes, such as 'predict', not {method!r:.60}."
            )
        if not callable(getattr(estimator, method, None)):
            raise SignatureError(
                f"{kind} has no method {method!r}.{suggestion(method, set(dir(estimator)) - {method})}"
            )
    return chosen
