"""The doubly linked list that holds a graph's nodes.

A removed link keeps its pointers, so an iterator that is at it continues from where the node was.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from graph_builder.ir.node import Node

_GAP = 2**32  # the rank step between appended links


class Link:
    __slots__ = ("next", "node", "previous", "rank")
    previous: Link
    next: Link
    node: Node | None  # None for the sentinel, and after removal
    rank: int  # increases along the list, for O(1) order queries; set once the list `is_ranked`


class NodeList:
    __slots__ = ("end", "is_ranked", "length", "removals")

    def __init__(self) -> None:
        self.end = end = Link()
        end.previous = end.next = end
        end.node, end.rank = None, 0
        self.length = self.removals = 0
        self.is_ranked = False  # most graphs are never asked about their order, and ranks take memory

    def assign_ranks(self) -> None:
        """Ranks every link. From then on, `insert` keeps the ranks in order."""
        link = self.end.next
        while link is not self.end:
            link.rank, link = link.previous.rank + _GAP, link.next
        self.is_ranked = True

    def insert(self, node: Node, previous: Link) -> Link:
        link, following = Link(), previous.next
        link.node, link.previous, link.next = node, previous, following
        previous.next = following.previous = link
        self.length += 1
        if self.is_ranked:
            if following is self.end:
                link.rank = previous.rank + _GAP
            else:
                self._spread(link)
        return link

    def _spread(self, first: Link) -> None:
        """Ranks a new link, relabelling as few successors as possible, as in Dietz and Sleator's order maintenance."""
        base, crowd, link = first.previous.rank, [first], first.next
        while link is not self.end and link.rank - base < (len(crowd) + 1) ** 2:
            crowd.append(link)
            link = link.next
        step = _GAP if link is self.end else (link.rank - base) // (len(crowd) + 1)
        for count, each in enumerate(crowd, 1):
            each.rank = base + count * step

    def remove(self, link: Link) -> None:
        link.previous.next, link.next.previous = link.next, link.previous
        link.node = None
        self.length -= 1
        self.removals += 1

    def forward(self, after: Link) -> Iterator[Node]:
        end, link = self.end, after.next
        while link is not end:
            if link.node is not None:
                yield link.node
            link = link.next

    def backward(self) -> Iterator[Node]:
        end, link = self.end, self.end.previous
        while link is not end:
            if link.node is not None:
                yield link.node
            link = link.previous
