import sys

import pytest


@pytest.fixture(params=["onnxruntime", "reference"])
def each_runtime(request, monkeypatch):
    if request.param == "reference":
        monkeypatch.setitem(sys.modules, "onnxruntime", None)
