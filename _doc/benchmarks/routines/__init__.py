"""NumPy code that is written with no thought of ONNX. The tests trace it, and the benchmark times it."""

from routines import basics, geometry, kernels, learning, preparation, signals, simulation, statistics, text, vision
from routines.registry import ROUTINES, Routine

__all__ = [
    "ROUTINES",
    "Routine",
    "basics",
    "geometry",
    "kernels",
    "learning",
    "preparation",
    "signals",
    "simulation",
    "statistics",
    "text",
    "vision",
]
