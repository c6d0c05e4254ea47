"""The arguments, and the exit status: 0 for success, 1 for a bad model or a difference, 2 for bad usage."""

import argparse
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path

from graph_builder.cli import commands
from graph_builder.cli.progress import Progress
from graph_builder.emit.conversion import check_opset
from graph_builder.errors import GraphBuilderError


def _dim(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not name.strip() or not size.strip().isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=SIZE, such as batch=1")
    return name.strip(), int(size)


def _opset(text: str) -> int:
    try:
        check_opset(int(text) if text.isdecimal() else text)
    except GraphBuilderError as error:
        raise argparse.ArgumentTypeError(str(error).rstrip(".")) from None
    return int(text)


def _picture_or_text(text: str) -> Path:
    if Path(text).suffix.lower() not in (".svg", ".txt"):
        raise argparse.ArgumentTypeError(f"{text!r} must end in .svg, or in .txt")
    return Path(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="graph-builder", description="Inspect, check, optimize, cut and compare ONNX models."
    )
    parser.add_argument("--version", action="version", version=f"graph-builder {version('graph-builder')}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(run: Callable[..., int], *models: str) -> argparse.ArgumentParser:
        sub = subparsers.add_parser(run.__name__, help=run.__doc__, description=run.__doc__)
        sub.set_defaults(run=run)
        for model in models or ("model",):
            sub.add_argument(
                model, type=Path, metavar=model.upper(), help="a .onnx, .onnxtxt, .json or .textproto file"
            )
        return sub

    feeds = {
        "type": Path,
        "nargs": "+",
        "metavar": "NPZ",
        "help": "files of arrays by input name, in place of made-up inputs",
    }
    command(commands.info).add_argument("--json", action="store_true", help="print JSON")
    command(commands.check)
    sub = command(commands.optimize)
    sub.add_argument("-o", "--output", type=Path, required=True, metavar="OUT")
    sub.add_argument(
        "--opset", type=_opset, metavar="N", help="convert to this opset first, so that fusions can use newer ops"
    )
    sub.add_argument("--verify", action="store_true", help="compare the results with the original's before saving")
    sub.add_argument(
        "--dim", type=_dim, nargs="+", action="extend", default=[], metavar="NAME=SIZE", help="fix a symbolic size"
    )
    sub.add_argument("--feeds", **feeds)  # type: ignore[arg-type]
    sub = command(commands.extract)
    sub.add_argument("-o", "--output", type=Path, required=True, metavar="OUT")
    sub.add_argument("--inputs", nargs="*", metavar="NAME", help="by default, the model's inputs that the outputs need")
    sub.add_argument("--outputs", nargs="+", metavar="NAME", help="by default, the model's outputs")
    command(commands.verify, "a", "b").add_argument("--feeds", **feeds)  # type: ignore[arg-type]
    command(commands.show).add_argument(
        "-o", "--output", type=_picture_or_text, metavar="FILE.svg", help="write a picture"
    )
    command(commands.code).add_argument(
        "-o", "--output", type=Path, metavar="FILE.py", help="large weights go to a file beside it"
    )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        with Progress(sys.stderr) as progress, warnings.catch_warnings():
            warnings.simplefilter("default", UserWarning)
            warnings.showwarning = lambda message, *_: progress.say(f"warning: {message}")  # type: ignore[misc,assignment]
            status: int = arguments.run(arguments, progress)
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt:
        return 130
    except GraphBuilderError as error:
        message = str(error)
    except OSError as error:
        message = f"'{error.filename}': {error.strerror}." if error.filename else f"{error.strerror or error}."
    print(f"graph-builder: error: {message}", file=sys.stderr)
    return 1
