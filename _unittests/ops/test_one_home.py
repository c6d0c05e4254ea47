import json
import os
import pkgutil
import runpy
import subprocess
import sys
from collections import defaultdict
from copy import copy
from importlib import import_module
from pathlib import Path

import pytest

from graph_builder import ops
from graph_builder.ops import registry
from graph_builder.schemas import COMPOSITE, MICROSOFT, ML_DOMAIN
from graph_builder.serde.annotations import TRAINING_DOMAIN

FOLDERS = {"": {"standard", "contrib"}, ML_DOMAIN: {"ml"}, MICROSOFT: {"contrib"}}  # onnxruntime adds to "" too
FOLDERS |= {TRAINING_DOMAIN: {"standard"}, COMPOSITE: {"composite"}}


def registrations():
    """Runs each module of `ops` again, against an empty registry, and lists the operators that it adds or changes."""
    names = [module.name for module in pkgutil.walk_packages(ops.__path__, f"{ops.__name__}.")]
    modules = [import_module(name) for name in names]  # so that running one imports no other
    filled = registry.all_operators()
    for module in modules:
        before = {key: copy(entry) for key, entry in filled.items()}
        registry._OPERATORS = added = {}
        runpy.run_path(module.__file__)
        changed = [key for key, entry in filled.items() if entry != before[key]]  # through an imported composite
        yield from ((*key, module.__name__.removeprefix(f"{ops.__name__}.")) for key in {*added, *changed})


@pytest.fixture(scope="module")
def homes():
    """For each operator, the modules that register a part of it. They run in a process whose registry can be spoilt."""
    found, environment = defaultdict(list), os.environ | {"PYTHONPATH": str(Path(ops.__file__).parents[2])}
    for domain, op_type, module in json.loads(subprocess.check_output([sys.executable, __file__], env=environment)):
        found[domain, op_type].append(module)
    return found


def test_all_parts_of_an_operator_are_in_one_module(homes):
    assert homes.keys() >= {key for key in registry.all_operators() if key[0] in FOLDERS}
    assert {key: modules for key, modules in homes.items() if len(modules) > 1} == {}


def test_operators_are_in_the_folder_of_their_domain(homes):
    folders = {key: modules[0].partition(".")[0] for key, modules in homes.items()}
    assert {key: folder for key, folder in folders.items() if folder not in FOLDERS[key[0]]} == {}


if __name__ == "__main__":
    print(json.dumps(list(registrations())))
