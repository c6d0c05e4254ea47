# mypy: ignore-errors
"""Points, rotations and meshes."""

import math
from collections import namedtuple

import numpy as np

from routines.registry import routine


@routine(("float", ("n", 4)))
def quaternion_matrices(q):
    w, x, y, z = (q / np.linalg.norm(q, axis=-1, keepdims=True)).T
    m = np.empty((*q.shape[:-1], 3, 3), dtype=q.dtype)
    m[:, 0, 0], m[:, 0, 1], m[:, 0, 2] = 1 - 2 * (y * y + z * z), 2 * (x * y - z * w), 2 * (x * z + y * w)
    m[:, 1, 0], m[:, 1, 1], m[:, 1, 2] = 2 * (x * y + z * w), 1 - 2 * (x * x + z * z), 2 * (y * z - x * w)
    m[:, 2, 0], m[:, 2, 1], m[:, 2, 2] = 2 * (x * z - y * w), 2 * (y * z + x * w), 1 - 2 * (x * x + y * y)
    return m


@routine(("float", ("n", 3)), ("float", (3,)), ("float", (3,)))
def project(points, rotation, shift):
    angle = math.sqrt(np.dot(rotation, rotation))
    x, y, z = rotation / angle
    k = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    pose = np.identity(4)
    pose[:3, :3] += math.sin(angle) * k + (1 - math.cos(angle)) * k @ k
    pose[:3, 3] = shift + [0, 0, 20]  # noqa: RUF005
    moved = np.append(points, np.ones((len(points), 1)), axis=1) @ pose.T
    moved[:, :2] /= moved[:, 2:3]
    return moved[:, :2]


@routine(("float", ("n", 3)), ("float", ("n", 3)))
def align(a, b):
    u, _, vt = np.linalg.svd((a - a.mean(0)).T @ (b - b.mean(0)))
    vt[-1, :] *= np.sign(np.linalg.det(vt.T @ u.T))
    return vt.T @ u.T


Polygon = namedtuple("Polygon", "area perimeter")


@routine(("float", ("n", 2)))
def polygon(corners):
    x, y = corners[:, 0], corners[:, 1]
    sides = np.diff(np.vstack([corners, corners[0]]), axis=0)
    return Polygon(0.5 * abs(np.dot(x, np.roll(y, 1)) - np.dot(y, np.roll(x, 1))), np.hypot(*sides.T).sum())


@routine(("float", ("n", 2)), size=1000)
def haversine(places):
    lat, lon = map(np.radians, (places[:, 0] * 20, places[:, 1] * 40))
    a = (
        np.sin((lat[:, None] - lat) / 2) ** 2
        + np.outer(np.cos(lat), np.cos(lat)) * np.sin((lon[:, None] - lon) / 2) ** 2
    )
    return (2 * np.arcsin(np.sqrt(a.clip(0, 1))))[np.triu_indices(len(places), k=1)]


@routine(("float", (50, 3)), ("token", ("n", 3)))
def vertex_normals(vertices, faces):
    corners = vertices[faces]
    normals, face_normals = (
        np.zeros(vertices.shape),
        np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]),
    )
    for column in faces.T:
        np.add.at(normals, column, face_normals)
    lengths = np.linalg.norm(normals, axis=1)
    lengths[lengths < 1e-3] = 1
    return normals / lengths[:, None]


@routine(("float", ("n", 3)))
def height_map(points):
    inside = np.logical_and.reduce([np.abs(points[:, axis]) < 2 for axis in range(2)])
    cells = np.floor((points[inside, :2] + 2) * 4).astype(np.int32)
    heights = np.full((16, 16), -np.inf, np.float32)
    np.maximum.at(heights, tuple(cells.T), points[inside, 2])
    occupied = np.zeros((16, 16), bool)
    occupied[cells[:, 0], cells[:, 1]] = True
    return np.nan_to_num(heights, copy=False, neginf=0.0), occupied


@routine(("float", ("n", 3)), size=20_000)
def farthest_points(points, count=6):
    chosen, distance = np.zeros(count, dtype=np.int64), np.ones(len(points)) * 1e10
    for i in range(1, count):
        new = np.sum((points - points[chosen[i - 1], :]) ** 2, -1)
        closer = new < distance
        distance[closer] = new[closer]
        chosen[i] = distance.argmax()
    return points[chosen]


@routine(("positive", ("n", 320)), size=480)
def point_cloud(depth):
    h, w = depth.shape
    u, v = np.meshgrid(np.arange(w), np.arange(h))
    cloud = np.dstack(((u - w / 2) * depth / 500, (v - h / 2) * depth / 500, depth)).reshape(-1, 3)
    return cloud[cloud[:, 2] < 2]
