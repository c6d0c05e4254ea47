"""`GraphBuilder`, a thin facade over the layers below it, and the views of its protos."""
