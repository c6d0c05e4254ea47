"""Exports the models that the benchmarks and the large tests use, but for those that are there already."""

import argparse
import logging
import warnings
from pathlib import Path

import published
import small
import torch

FOLDER = Path(__file__).parents[2] / "_models"
GROUPS = {"small": small.MODELS, "published": published.MODELS}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    known = [*GROUPS, *(name for models in GROUPS.values() for name in models)]
    parser.add_argument("--only", nargs="+", choices=known, default=known, metavar="NAME", help=", ".join(known))
    wanted = set(parser.parse_args().only)
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    for group, models in GROUPS.items():
        for name, make in models.items():
            path = FOLDER / group / f"{name}.onnx"
            if wanted & {group, name} and not path.exists():
                print(f"exporting {group}/{name}", flush=True)
                path.parent.mkdir(parents=True, exist_ok=True)
                torch.manual_seed(0)
                make(path)


if __name__ == "__main__":
    main()
