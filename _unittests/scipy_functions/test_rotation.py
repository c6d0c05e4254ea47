import inspect
import itertools

import numpy as np
import pytest
from scipy.spatial.transform import Rotation, Slerp
from traced_like_scipy import Traced, assert_like_scipy, assert_transforms, noise

import graph_builder as gb

is_compiled_class = not inspect.isfunction(Rotation.as_quat)  # before SciPy 1.17
needs_backends = pytest.mark.skipif(is_compiled_class, reason="it needs SciPy 1.17")
FIXED = Rotation.from_rotvec([0.3, -1, 0.5])
AXES = [[0, 0, 1], [1, 0, 0], [0, 1, 1]]
SEQUENCES = ["".join(each) for each in itertools.product("xyz", repeat=3) if each[0] != each[1] != each[2]]


def views(r):
    return r.as_quat(), r.as_quat(True, scalar_first=True), r.as_matrix(), r.as_rotvec(), r.as_mrp(), r.magnitude()


CALLS = {
    "from_quat": (lambda q: views(Rotation.from_quat(q)), (4,)),
    "scalar_first": (lambda q: Rotation.from_quat(q, scalar_first=True).as_rotvec(degrees=True), (4,)),
    "from_matrix": (lambda q: views(Rotation.from_matrix(Rotation.from_quat(q).as_matrix())), (4,)),
    "not_orthogonal": (lambda m: Rotation.from_matrix(np.eye(3) + m / 10).as_quat(), (3, 3)),
    "from_rotvec": (lambda v: views(Rotation.from_rotvec(100 * v, degrees=True)), (3,)),
    "small_angles": (lambda v: views(Rotation.from_rotvec(v * 1e-9)), (3,)),
    "from_mrp": (lambda p: views(Rotation.from_mrp(p)), (3,)),
    "one_angle": (lambda a: Rotation.from_euler("y", a, degrees=True).as_matrix(), (1,)),
    "davenport": (lambda a: Rotation.from_davenport(AXES, "e", a).as_davenport(AXES, "intrinsic"), (3,)),
    "apply": (lambda q, v: Rotation.from_quat(q).apply(v), (4,), (3,)),
    "apply_to_fixed": (lambda q: Rotation.from_quat(q).apply([1, 2, 3], inverse=True), (4,)),
    "apply_fixed": (lambda v: FIXED.apply(v), (3,)),
    "compose": (lambda p, q: (FIXED * Rotation.from_quat(p) * Rotation.from_quat(q).inv()).as_quat(), (4,), (4,)),
    "power": (lambda q: (Rotation.from_quat(q) ** 0.3).as_quat(), (4,)),
    "approx_equal": (lambda q: Rotation.from_quat(q).approx_equal(FIXED, atol=2), (4,)),
    "mean": (lambda q: Rotation.from_quat(q).mean().as_matrix(), (4,)),
    "concatenate": (lambda q: Rotation.concatenate([FIXED, Rotation.from_quat(q)])[1:].as_quat(), (4,)),
}


@needs_backends
@pytest.mark.parametrize("name", CALLS)
def test_one_rotation_and_a_stack(name):
    function, *shapes = CALLS[name]
    assert_like_scipy(function, *shapes, dtype="float32", tolerance=1e-6 if name == "from_rotvec" else 1e-11)
    assert_like_scipy(function, *[("n", *shape) for shape in shapes], sizes=[5, 1, 30])


@needs_backends
@pytest.mark.parametrize("sequence", [*SEQUENCES[::2], *map(str.upper, SEQUENCES[1::2])])
def test_euler_angles_with_gimbal_lock(sequence):
    angles = noise((7, 3))
    angles[:2, 1] = (0, np.pi) if sequence[0] == sequence[2] else (np.pi / 2, -np.pi / 2)
    Traced(lambda a: Rotation.from_euler(sequence, a).as_euler(sequence), [float], [("n", 3)]).check(angles)


@needs_backends
@pytest.mark.parametrize("sequence", ["xyz", "ZYX", "zxz", "YXY"])
def test_quarter_and_half_turns(sequence):
    def function(matrices):
        r = Rotation.from_matrix(matrices)
        return *views(r), r.as_euler(sequence, degrees=True), r.as_davenport(np.eye(3), "ie"[sequence.islower()])

    matrices = Rotation.create_group("O").as_matrix().round()
    Traced(function, [float], [("n", 3, 3)]).check(matrices)


@needs_backends
def test_matrices_that_are_far_from_orthogonal():
    matrices = noise((20, 3, 3)) * np.logspace(-3, 3, 3)
    matrices *= np.sign(np.linalg.det(matrices))[:, None, None]
    traced = Traced(lambda m: Rotation.from_matrix(m).as_quat(), [float], [("n", 3, 3)])
    traced.check(matrices, tolerance=1e-9)
    traced.check(matrices[:0])
    with pytest.raises(Exception, match="determinant"):
        traced(-matrices)


@needs_backends
def test_align_vectors_and_slerp():
    def aligned(a, b):
        rotation, error = Rotation.align_vectors(a, b)
        return rotation.as_matrix(), error

    slerp = Slerp([-9, 0, 9], Rotation.from_rotvec(noise((3, 3))))
    assert_like_scipy(aligned, (6, 3), (6, 3))
    assert_like_scipy(lambda times: slerp(times).as_matrix(), ("n",), sizes=[4, 9])


@needs_backends
def test_a_quaternion_of_zeros_fails_the_run():
    traced = Traced(lambda q: Rotation.from_quat(q).as_matrix(), [float], [("n", 4)])
    with pytest.raises(Exception, match=r"zero.norm"):
        traced(np.zeros((2, 4)))


@needs_backends
@pytest.mark.parametrize("scale", [1, 0])
def test_gradients_and_batches(scale):
    assert_transforms(lambda v, p: Rotation.from_rotvec(v).apply(p), scale * noise((4, 3)), noise((4, 3), seed=1))
    assert_transforms(lambda m: Rotation.from_matrix(np.eye(3) + m).as_rotvec(), scale * noise((4, 3, 3)) / 9)
    assert_transforms(lambda v: (Rotation.from_rotvec(v) * Rotation.from_mrp(v)).as_rotvec(), scale * noise((4, 3)))
    assert_transforms(
        lambda v: Rotation.from_matrix(Rotation.from_mrp(v).as_matrix()).as_euler("xyz"), scale * noise((4, 3))
    )


@pytest.mark.skipif(not is_compiled_class, reason="it needs an older SciPy")
def test_a_compiled_class_is_refused_by_name():
    with pytest.raises(gb.UnsupportedError, match="from_quat"):
        Traced(lambda q: Rotation.from_quat(q).as_matrix(), [float], [(4,)])
