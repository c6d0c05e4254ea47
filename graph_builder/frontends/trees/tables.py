"""The nodes of many decision trees as one table, whose columns are arrays."""

from dataclasses import dataclass, fields, replace

import numpy as np

from graph_builder.types import Array


@dataclass(frozen=True)
class Trees:
    """A row goes left if `x[feature] <= threshold`. Each tree's nodes are adjacent, and its root comes first."""

    tree: Array
    left: Array  # a row of this table, or -1 at a leaf
    right: Array
    feature: Array
    threshold: Array
    nan_goes_left: Array
    cover: Array  # how much of the training data came this way
    values: Array  # a matrix; only the leaves' rows are read

    @property
    def count(self) -> int:
        return int(self.tree[-1]) + 1

    @property
    def roots(self) -> Array:
        return np.searchsorted(self.tree, np.arange(self.count))

    @property
    def is_leaf(self) -> Array:
        return self.left < 0

    @property
    def positions(self) -> Array:
        """Each node's number within its tree."""
        return np.arange(len(self.tree)) - self.roots[self.tree]

    @property
    def parent_counts(self) -> Array:
        return np.bincount(np.concatenate([self.left, self.right]) + 1, minlength=len(self.tree) + 1)[1:]

    def with_values(self, values: Array) -> "Trees":
        return replace(self, values=values.reshape(len(self.tree), -1))

    def linked(self) -> "Trees":
        """The table of trees whose children are given by their numbers within each tree."""
        first, is_leaf = self.roots[self.tree], self.is_leaf
        left, right = (np.where(is_leaf, -1, child + first) for child in (self.left, self.right))
        return replace(self, left=left, right=right, feature=np.where(is_leaf, 0, self.feature))

    def take(self, nodes: Array) -> "Trees":
        """These nodes in this order. Their children must be among them."""
        moved = np.full(len(self.tree) + 1, -1)
        moved[nodes] = np.arange(len(nodes))
        taken = Trees(*(getattr(self, field.name)[nodes] for field in fields(self)))
        return replace(taken, left=moved[taken.left], right=moved[taken.right])

    def reachable(self) -> "Trees":
        """Without the leaves that pruning has cut off."""
        is_kept = self.parent_counts > 0
        is_kept[self.roots] = True
        return self if is_kept.all() else self.take(np.flatnonzero(is_kept))


def tree_of_each_node(sizes: Array | list[int]) -> Array:
    return np.repeat(np.arange(len(sizes)), sizes)


def below(bounds: Array) -> Array:
    """The thresholds for which `x <= threshold` means `x < bound`, in float32 as in float64."""
    return np.nextafter(bounds.astype(np.float64), -np.inf)


def set_bits(words: Array) -> tuple[Array, Array]:
    """The word and the place in it of each bit that is set in an array of uint32."""
    return np.divmod(np.flatnonzero(np.unpackbits(words.astype("<u4").view(np.uint8), bitorder="little")), 32)


def with_category_splits(trees: Trees, splits: Array, owners: Array, members: Array, lowest: float = 0) -> Trees:
    """Makes the nodes `splits` send a row left if the whole part of its value is one of their categories.

    `members[i]` is a category of `splits[owners[i]]`. Category 0 starts at `lowest`.

    A set becomes a chain of comparisons with the ends of its runs, whose nodes share the two children. onnxruntime
    1.23 copies a subtree for each member of a BRANCH_MEMBER, and any mode but one slows down all the other nodes.
    """
    if not len(splits):
        return trees
    order = np.lexsort((members, owners))
    owners, members = owners[order], members[order]
    is_new = np.ones(len(members) + 1, bool)
    is_new[1:-1] = (np.diff(owners) != 0) | (np.diff(members) > 1)
    starts, stops = members[is_new[:-1]], members[is_new[1:]] + 1
    bounds = np.column_stack([np.where(starts == 0, lowest, starts), stops]).ravel()
    source = np.repeat(splits[owners[is_new[:-1]]], 2)
    is_stop = np.arange(len(source)) % 2 == 1

    # An empty set keeps its node, at which no number goes left. Any other gives its place to its chain's first node.
    size, is_first = len(trees.tree), np.diff(source, prepend=-1) != 0
    places = np.where(is_first, source, size + np.cumsum(~is_first) - 1)
    inside, outside = trees.left[source], trees.right[source]
    nodes = np.concatenate([np.arange(size), source[~is_first]])
    grown = Trees(*(getattr(trees, field.name)[nodes] for field in fields(trees)))
    grown.threshold[splits] = np.nan
    grown.threshold[places] = below(bounds)
    grown.left[places] = np.where(is_stop, inside, outside)
    grown.right[places] = np.where(np.roll(is_first, -1), outside, np.roll(places, -1))
    grown.nan_goes_left[places] &= is_stop
    return grown.take(np.argsort(grown.tree, kind="stable"))
