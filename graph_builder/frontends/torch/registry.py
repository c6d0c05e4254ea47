"""Finds the converter of an operator, and the functional twin of one that writes to its arguments."""

import pkgutil
from functools import cache
from importlib import import_module
from typing import Any, TypeAlias

import torch

from graph_builder.frontends.registry import Converter, Converters

Operator: TypeAlias = Any  # an OpOverload, such as aten.add.Tensor


class _Aten:
    """`torch.ops.aten`. An operator that the installed release lacks is only its name, which no call has."""

    def __getattr__(self, name: str) -> Any:
        found = vars(self)[name] = getattr(torch.ops.aten, name, f"aten::{name}")
        return found


aten = _Aten()
COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_CONVERTERS = Converters()
converts = _CONVERTERS.converts


@cache
def _load_converters() -> None:
    package = import_module(f"{__package__}.aten")
    for module in pkgutil.iter_modules(package.__path__):
        import_module(f"{package.__name__}.{module.name}")


def find_converter(op: Operator) -> Converter | None:
    """One that is registered for this overload, for all of them, or for a name such as "torchvision::nms"."""
    _load_converters()
    return _CONVERTERS.find(op, op.overloadpacket, op._schema.name)


def is_composite(op: Operator) -> bool:
    """Whether torch's own kernel only calls other operators."""
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), COMPOSITE))


@cache
def functional_twin(op: Operator) -> Operator | None:
    """`add.Tensor` for `add_.Tensor` and for `add.out`, and `view.default` for `view_copy.default`."""
    namespace, name = op._schema.name.split("::")
    if name.startswith("__i"):
        name = f"__{name[3:]}"
    elif not name.endswith("__"):
        name = name.removesuffix("_copy" if torch.Tag.view_copy in op.tags else "_")
    packets = (getattr(getattr(torch.ops, namespace), each, None) for each in (name, f"{name}_functional"))
    overloads = [getattr(packet, each) for packet in packets if packet for each in packet.overloads()]
    functional = (each for each in overloads if each is not op and not each._schema.is_mutable)
    twins = (each for each in functional if _input_types(each) == _input_types(op) and _options(each) >= _options(op))
    return min(twins, key=lambda each: len(_options(each)), default=None)


def _input_types(op: Operator) -> list[str]:
    """An `out=` takes the place of the keywords that say what tensor to create."""
    return [str(each.type) for each in op._schema.arguments if not each.kwarg_only]


def _options(op: Operator) -> set[str]:
    """The keywords, such as `rounding_mode`, in which overloads of the same inputs differ."""
    return {f"{each.type} {each.name}" for each in op._schema.arguments if each.kwarg_only and not each.is_out}
