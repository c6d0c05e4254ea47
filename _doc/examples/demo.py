"""Builds a small classifier, checks it, optimizes it, exports it, and runs it in onnxruntime."""

import numpy as np
import onnx
import onnxruntime

import graph_builder as gb


def main() -> None:
    rng = np.random.default_rng(0)
    w1, b1, w2 = (rng.normal(size=shape).astype(np.float32) for shape in [(32, 16), (32,), (32, 3)])

    g = gb.GraphBuilder(18, optimization_options=gb.OptimizationOptions.full())
    x = g.input("x", np.float32, ("batch", "seq", 16))
    with g.scope("hidden"):
        h = gb.op.Relu(x[:, -1] @ g.constant(w1, "w1").T + b1)
    g.output(gb.op.Softmax(h @ w2 * 1.0), "probabilities")
    g.check_order()
    print("The model, with the shapes that were known as it was written:", g.to_text(), sep="\n\n")

    try:
        h @ w2.T
    except gb.ShapeError as error:
        print(f"\nA mistake is raised on the line that makes it:\n\nShapeError: {error}")

    print("\nWhat the optimizer did:", g.optimize(check_order=True), sep="\n\n")
    model = g.to_onnx()
    onnx.checker.check_model(model, full_check=True)
    print(f"\nExported {', '.join(node.op_type for node in model.graph.node)} in {model.ByteSize()} bytes.")

    data = rng.normal(size=(2, 5, 16)).astype(np.float32)
    (found,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": data})
    scores = np.exp(np.maximum(data[:, -1] @ w1.T + b1, 0) @ w2)
    expected = scores / scores.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(found, expected, atol=1e-5)
    print(f"onnxruntime gives\n{found.round(4)}\nwhich is within {np.abs(found - expected).max():.0e} of NumPy.")


if __name__ == "__main__":
    main()
