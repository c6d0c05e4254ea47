from collections import Counter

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
