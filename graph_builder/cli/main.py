"""The arguments, and the exit status: 0 for success, 1 for a bad model or a difference, 2 for bad usage."""

import argparse
import math
import re
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from graph_builder import __version__
from graph_builder.cli import commands
from graph_builder.cli.console import Console
from graph_builder.emit.opsets.conversion import check_opset
from graph_builder.errors import GraphBuilderError
from graph_builder.targets import find_target
from graph_builder.targets.target import Target

_FORMATS = ("int8", "int4", "float16")
_INTERRUPTED = 130  # what a shell reports for Ctrl-C


def main(argv: Sequence[str] | None = None) -> int:
    arguments, console = _parser().parse_args(argv), Console()

    def show_warning(message: object, *details: object, **more: object) -> None:
        console.complain("warning", message)

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", UserWarning)
            warnings.showwarning = show_warning
            return int(arguments.run(arguments, console))
    except KeyboardInterrupt:
        return _INTERRUPTED
    except GraphBuilderError as error:
        console.complain("error", _with_flags(str(error)))
    except OSError as error:
        place = f"'{error.filename}': " if error.filename else ""
        console.complain("error", f"{place}{error.strerror or error}.")
    except MemoryError:
        console.complain("error", "there is not enough memory.")
    finally:
        console.progress("")
    return 1


def _with_flags(message: str) -> str:
    """Rewrites the Python keywords in a message as command-line flags."""
    return re.sub(r"\b(feeds|tolerance|skip|target)=(?![\w'\"\[{])", r"--\1", message)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="graph-builder",
        description="Export, inspect, check, optimize, quantize, cut and compare ONNX models.",
        epilog="The exit status is 0 for success, 1 for a bad model or a difference, and 2 for bad usage.",
    )
    parser.add_argument("--version", action="version", version=f"graph-builder {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(run: Callable[..., int], models: Sequence[str] = ("model",)) -> argparse.ArgumentParser:
        sub = subparsers.add_parser(run.__name__, help=run.__doc__, description=run.__doc__)
        sub.set_defaults(run=run)
        for name in models:
            sub.add_argument(name, type=Path, metavar=name.upper(), help="a .onnx, .onnxtxt, .json or .textproto file")
        return sub

    command(commands.info).add_argument("--json", action="store_true", help="print JSON")
    _add_target(command(commands.check), "list the nodes that will not run in this runtime")

    sub = command(commands.optimize)
    _add_output(sub)
    sub.add_argument(
        "--opset", type=_opset, metavar="N", help="convert to this opset first, so that fusions can use it"
    )
    sub.add_argument("--verify", action="store_true", help="compare the results with the original's before saving")
    sub.add_argument(
        "--assume-finite", action="store_true", help="promise that no input holds a NaN, or an infinity outside a mask"
    )
    sub.add_argument(
        "--skip", nargs="+", action="extend", default=[], metavar="NAME", help="passes or rules to leave out"
    )
    sub.add_argument(
        "--dynamic-batch",
        nargs="?",
        const="batch",
        metavar="NAME",
        help="turn a first axis that is 1, or only declared free, into a batch of any size, named NAME or else batch",
    )
    sub.add_argument(
        "--batch-axis",
        type=partial(_numbered, "INPUT=AXIS, such as x=1"),
        nargs="+",
        action="extend",
        metavar="INPUT=AXIS",
        help="the same for these inputs alone, on these axes",
    )
    sub.add_argument(
        "--freeze",
        nargs="*",
        action="extend",
        metavar="NAME",
        help="make constants of initializers that are also inputs; by default, of all",
    )
    sub.add_argument(
        "--expand",
        nargs="*",
        metavar="DOMAIN",
        help="write the operators of these domains in standard ones; with no domain, all that are not standard",
    )
    sub.add_argument("--strip", action="store_true", help="drop doc strings, nodes' metadata and inferable value_info")
    _add_dims(sub)
    _add_feeds(sub)
    _add_target(sub)

    sub = command(commands.quantize)
    _add_output(sub)
    sub.add_argument("--to", required=True, choices=_FORMATS, help="the format")
    _add_feeds(sub, "which guide the choices")
    _add_target(sub)
    sub.add_argument("--tolerance", type=_tolerance, metavar="T", help="the relative error that each output may have")
    sub.add_argument(
        "--skip",
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME",
        help="nodes, scopes or op types to leave alone",
    )

    sub = command(commands.export, models=())
    sub.add_argument("name", metavar="NAME_OR_FOLDER", help="a model on the Hugging Face Hub, or its folder")
    sub.add_argument("-o", "--output", type=Path, required=True, metavar="FOLDER", help="the folder to write into")
    sub.add_argument("--task", help="the head, such as text-classification; by default, the one that it was saved with")
    sub.add_argument("--quantize", choices=_FORMATS, help="quantize it; a decoder is calibrated on its own text")
    _add_feeds(sub, "which guide the quantization")
    _add_target(sub, "the runtime that the model is for, by default onnxruntime")

    sub = command(commands.extract)
    _add_output(sub)
    for option, nargs, default in (("--inputs", "*", "the needed inputs"), ("--outputs", "+", "the outputs")):
        sub.add_argument(option, nargs=nargs, action="extend", metavar="NAME", help=f"values; by default, {default}")

    sub = command(commands.verify, ("a", "b"))
    _add_target(sub, "run B in this runtime")
    _add_feeds(sub)
    sub.add_argument("--tolerance", type=_tolerance, metavar="T", help="the relative error that each output may have")
    _add_feeds(command(commands.compare, ("a", "b")))

    sub = command(commands.profile)
    _add_feeds(sub, "to time the model on")
    _add_dims(sub)
    sub.add_argument("-o", "--output", type=_ending_in(".svg"), metavar="FILE.svg", help="write a shaded picture")

    command(commands.show).add_argument(
        "-o", "--output", type=_ending_in(".svg", ".txt"), metavar="FILE.svg", help="write a picture, or a .txt file"
    )
    command(commands.code).add_argument(
        "-o", "--output", type=_ending_in(".py"), metavar="FILE.py", help="write a script, with large weights beside it"
    )
    return parser


def _add_output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="OUT", help="the model to write")


def _add_target(sub: argparse.ArgumentParser, purpose: str = "the runtime that the model is for") -> None:
    examples = "onnxruntime, onnxruntime-1.18 or a later release, onnxruntime-web or openvino"
    sub.add_argument("--target", type=_target, metavar="T", help=f"{purpose}: {examples}")


def _target(name: str) -> Target:
    try:
        return find_target(name)
    except GraphBuilderError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _add_dims(parser: argparse.ArgumentParser) -> None:
    dim = partial(_numbered, "NAME=SIZE, such as batch=1")
    parser.add_argument("--dim", type=dim, nargs="+", action="extend", metavar="NAME=SIZE", help="fix a symbolic size")


def _add_feeds(parser: argparse.ArgumentParser, purpose: str = "to compare on in place of made-up inputs") -> None:
    text = f"files of arrays by input name, {purpose}"
    parser.add_argument("--feeds", type=Path, nargs="+", action="extend", metavar="NPZ", help=text)


def _numbered(form: str, text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not name.strip() or not size.strip().isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not {form}")
    return name.strip(), int(size)


def _tolerance(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a relative error of 0 or more, such as 0.03")


def _opset(text: str) -> int:
    try:
        check_opset(int(text) if text.isdecimal() else text)
    except GraphBuilderError as error:
        raise argparse.ArgumentTypeError(str(error).rstrip(".")) from None
    return int(text)


def _ending_in(*suffixes: str) -> Callable[[str], Path]:
    def path(text: str) -> Path:
        if Path(text).suffix.lower() not in suffixes:
            raise argparse.ArgumentTypeError(f"{text!r} must end in {' or '.join(suffixes)}")
        return Path(text)

    return path
