"""A binary min-heap inside a table. It orders events, CPU cores and cache entries."""

from wayside.jit import Record, Table, helper, inline


class Entry(Record):
    key: float
    subject: int  # breaks ties


@inline
def _precedes(key: float, subject: int, other: Entry) -> bool:
    return key < other.key or (key == other.key and subject < other.subject)


@helper
def push(heap: Table[Entry], root: int, size: int, key: float, subject: int) -> None:
    """Add to the heap of `size` entries that starts at row `root`."""
    hole = size
    while hole > 0 and _precedes(key, subject, heap[root + ((hole - 1) >> 1)]):
        parent = (hole - 1) >> 1
        heap[root + hole].key = heap[root + parent].key
        heap[root + hole].subject = heap[root + parent].subject
        hole = parent
    heap[root + hole].key, heap[root + hole].subject = key, subject


@helper
def replace_least(heap: Table[Entry], root: int, size: int, key: float, subject: int) -> None:
    hole, child = 0, 1
    while child < size:
        least = heap[root + child]
        if child + 1 < size and not _precedes(least.key, least.subject, heap[root + child + 1]):
            child += 1
            least = heap[root + child]
        if _precedes(key, subject, least):
            break
        heap[root + hole].key, heap[root + hole].subject = least.key, least.subject
        hole, child = child, 2 * child + 1
    heap[root + hole].key, heap[root + hole].subject = key, subject


@inline
def pop(heap: Table[Entry], root: int, size: int) -> None:
    """Remove the least of `size` entries."""
    last = heap[root + size - 1]
    replace_least(heap, root, size - 1, last.key, last.subject)
