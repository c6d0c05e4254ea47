import re
import sys
from collections import Counter
from pathlib import Path

import onnx
import pytest
from hypothesis import HealthCheck, settings
from installed_runtimes import UnavailableError
from old_versions import IS_OLD_NUMPY

sys.path.append(str(Path(__file__).parents[1] / "_doc" / "benchmarks"))  # for the routines and models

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
IS_OLD = onnx.defs.onnx_opset_version() < 29 or IS_OLD_NUMPY
_TOO_NEW = re.compile(
    r"this onnx knows|ParseError at position|^stof$|Unsupported model IR|module 'numpy[a-z.]*' has no attribute"
)
_LISTED = {line.split()[0] for line in Path(__file__).with_name("too_new.txt").read_text().splitlines()}


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """At the lower bounds, a test is skipped if it fails for lack of an opset, a syntax or a function."""
    try:
        return (yield)
    except UnavailableError as error:
        pytest.skip(str(error))
    except (Exception, pytest.fail.Exception) as error:
        if IS_OLD and (_TOO_NEW.search(str(error)) or item.name.partition("[")[0] in _LISTED):
            pytest.skip("it needs a newer onnx or NumPy")
        raise
