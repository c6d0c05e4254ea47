"""The doubly linked list that holds a graph's nodes.

A removed link keeps its pointers, so an iterator that stands on it carries on from where the node was.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from graph_builder.ir.node import Node


class Link:
    __slots__ = ("next", "node", "previous", "rank")
    previous: Link
    next: Link
    node: Node | None  # None in the list's end, and once removed
    rank: float  # grows along the list


class NodeList:
    __slots__ = ("_ranked", "end", "length", "removals")

    def __init__(self) -> None:
        self.end = end = Link()
        end.previous = end.next = end
        end.node, end.rank = None, 0.0
        self.length = self.removals = 0
        self._ranked = True

    def insert(self, node: Node, previous: Link) -> Link:
        link, following = Link(), previous.next
        link.node, link.previous, link.next = node, previous, following
        previous.next = following.previous = link
        self.length += 1
        if following is self.end:
            link.rank = previous.rank + 1.0
        else:
            link.rank = (previous.rank + following.rank) / 2
            self._ranked &= previous.rank < link.rank < following.rank
        return link

    def remove(self, link: Link) -> None:
        link.previous.next, link.next.previous = link.next, link.previous
        link.node = None
        self.length -= 1
        self.removals += 1

    def precedes(self, first: Link, second: Link) -> bool:
        if not self._ranked:
            link = self.end.next
            while link is not self.end:
                link.rank = link.previous.rank + 1.0
                link = link.next
            self._ranked = True
        return first.rank < second.rank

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
