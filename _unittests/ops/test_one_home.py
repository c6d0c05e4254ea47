import pkgutil
import runpy
from collections import defaultdict

import pytest

from graph_builder import ops
from graph_builder.ops import registry
from graph_builder.schemas import MICROSOFT, ML_DOMAIN
from graph_builder.serde.annotations import TRAINING_DOMAIN

FOLDERS = {"": {"standard", "contrib"}, ML_DOMAIN: {"ml"}, MICROSOFT: {"contrib"}}  # onnxruntime adds to "" too
FOLDERS[TRAINING_DOMAIN] = {"standard"}


@pytest.fixture(scope="module")
def homes():
    """For each operator, the modules that register a part of it. Each module is run against an empty registry."""
    registry.all_operators()  # so that running a module imports no other
    found = defaultdict(list)
    for module in pkgutil.walk_packages(ops.__path__, f"{ops.__name__}."):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(registry, "_OPERATORS", registered := {})
            runpy.run_path(module.module_finder.find_spec(module.name).origin)
        for key in registered:
            found[key].append(module.name.removeprefix(f"{ops.__name__}."))
    return found


def test_all_parts_of_an_operator_are_in_one_module(homes):
    assert homes.keys() >= {key for key in registry.all_operators() if key[0] in FOLDERS}
    assert {key: modules for key, modules in homes.items() if len(modules) > 1} == {}


def test_operators_are_in_the_folder_of_their_domain(homes):
    folders = {key: modules[0].partition(".")[0] for key, modules in homes.items()}
    assert {key: folder for key, folder in folders.items() if folder not in FOLDERS.get(key[0], {"composite"})} == {}
