"""Installs other runtimes, and other releases of onnxruntime, into a cache folder outside the repository."""

import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "graph-builder-tests"
_RELEASES = "1.18.1 1.19.0 1.20.1 1.21.0 1.22.0 1.23.2 1.24.1 1.25.0 1.26.0 1.27.0 1.28.0 1.29.0 1.30.0 1.31.0 1.32.0"

# By target. Python's packages come without their dependencies, so OpenVINO comes without its telemetry.
PACKAGES = {f"onnxruntime-{each.rpartition('.')[0]}": [f"onnxruntime=={each}"] for each in _RELEASES.split()}
PACKAGES["onnxruntime-1.18"] += ["numpy==1.26.4", "ml_dtypes==0.5.4"]  # it is compiled against NumPy 1
PACKAGES["onnxruntime-web"] = ["onnxruntime-web@1.30.0"]
PACKAGES["openvino"] = ["openvino==2026.4.1"]

# The versions of Python 3 that an old release has wheels for. The later ones need 3.11.
_PYTHONS = dict.fromkeys(("1.18", "1.19"), range(10, 13)) | dict.fromkeys(
    ("1.20", "1.21", "1.22", "1.23"), range(10, 14)
)


class UnavailableError(Exception):
    """A runtime cannot be had on this machine. A test that needs it is skipped."""


def environment(target: str) -> dict[str, str]:
    """The environment variables with which Python, or node, finds a runtime. It is installed if need be."""
    packages, quiet = PACKAGES[target], os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
    if target == "onnxruntime-web":
        if not shutil.which("npm"):
            raise UnavailableError("it needs Node.js")
        folder = CACHE / packages[0]
        _install(folder, ["npm", "install", *packages, "--ignore-scripts", "--no-audit", "--no-fund", "--prefix"])
        return quiet | {"NODE_PATH": str(folder / "node_modules")}
    release = target.removeprefix("onnxruntime-")
    if release != target and sys.version_info.minor not in _PYTHONS.get(release, range(11, 100)):
        raise UnavailableError(f"{target} has no wheel for this Python")
    folder = CACHE / f"{packages[0].replace('==', '-')}-{sys.implementation.cache_tag}"
    options = ["--no-deps", "--no-compile", "--only-binary", ":all:", "--target"]
    _install(folder, [sys.executable, "-m", "pip", "install", *packages, *options])
    return quiet | {"PYTHONPATH": os.pathsep.join([str(folder), str(Path(__file__).parents[1])])}


def _install(folder: Path, command: list[str]) -> None:
    """Runs a command that takes a folder as its last argument. The folder appears whole or not at all."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # pytest's workers may all want it at once
        if folder.exists():
            return
        partial = Path(f"{folder}.partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir()
        done = subprocess.run([*command, str(partial)], capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"`{' '.join(done.args)}` failed:\n{done.stderr}")
        partial.rename(folder)
