"""`Rotation`. Each function of its Cython backend has a namesake in SciPy's Array API backend, which is traced."""

import sys
from collections.abc import Callable

from graph_builder.dsl.numpy_dispatch import replaces

_ROTATION = """
    align_vectors apply approx_equal as_davenport as_euler as_matrix as_mrp as_quat as_rotvec compose_quat
    from_davenport from_euler from_matrix from_mrp from_quat from_rotvec inv magnitude mean pow reduce setitem
""".split()


def _in_python(module: str, name: str) -> Callable[..., object]:
    return lambda *args, **kwargs: getattr(sys.modules[module], name)(*args, **kwargs)


for _name in _ROTATION:
    replaces(f"scipy.spatial.transform._rotation_cy:{_name}", traced=True)(
        _in_python("scipy.spatial.transform._rotation_xp", _name)
    )
