import re
from collections import Counter

import onnx
import onnxruntime
import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_terminal_summary(terminalreporter, config):
    """Nothing is left out in silence."""
    reasons = Counter(report.longrepr[2].removeprefix("Skipped: ") for report in terminalreporter.getreports("skipped"))
    lines = [f"{count} skipped: {reason}" for reason, count in reasons.most_common()]
    if config.getoption("markexpr") == "not large":
        lines.append("not selected: the tests marked `large`, which download published models")
    if lines:
        terminalreporter.section("left out; `make test-large` makes the models and runs every test")
        terminalreporter.line("\n".join(lines))


# The tests are written for the versions in the `dev` extra. `make test-oldest` runs them at the lower bounds.
IS_OLD = onnx.defs.onnx_opset_version() < 29 or tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, 32)
_TOO_NEW = re.compile(
    r"the newest that this onnx knows|ParseError at position|Unsupported model IR version|is under development"
    r"|Could not find an implementation|module 'numpy[a-z.]*' has no attribute"
)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """With older dependencies, a test is skipped if it needs an opset, a syntax or a kernel that they lack."""
    if IS_OLD and item.get_closest_marker("new_oracle"):
        pytest.skip("an older onnxruntime crashes or differs here")
    try:
        return (yield)
    except Exception as error:
        if IS_OLD and (found := _TOO_NEW.search(str(error))):
            pytest.skip(f"needs newer dependencies: {found[0]}")
        raise


def pytest_configure(config):
    config.addinivalue_line("markers", "new_oracle: an older onnxruntime crashes or differs here")
