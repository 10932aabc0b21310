"""The Merkle tree of RFC 6962, section 2.1, with the proof checks of RFC 9162, section 2.1.

Nothing here touches storage. A prover supplies a ``SubtreeReader``; a writer keeps a ``Frontier``.
"""

from collections.abc import Callable, Iterable, Sequence
from hashlib import sha256

from counterfoil.ledger.errors import Tampered

HASH_BYTES = 32
EMPTY_ROOT = sha256().digest()

# (height, index) -> root of the 2**height leaves that begin at index * 2**height
SubtreeReader = Callable[[int, int], bytes]


def leaf_hash(entry: bytes) -> bytes:
    return sha256(b"\x00" + entry).digest()


def leaf_hashes(entries: Iterable[bytes]) -> list[bytes]:
    return [sha256(b"\x00" + entry).digest() for entry in entries]


def node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\x01" + left + right).digest()


class Frontier:
    """The right edge of a tree: one root for each set bit of its size, largest subtree first."""

    __slots__ = ("roots", "size")

    def __init__(self, size: int = 0, roots: Iterable[bytes] = ()) -> None:
        self.size = size
        self.roots = list(roots)
        if len(self.roots) != size.bit_count():
            raise ValueError(f"a tree of {size} leaves has {size.bit_count()} roots on its edge")

    def append(self, leaf: bytes) -> list[bytes]:
        """Add a leaf hash. Returns the roots of the subtrees it completes, indexed by height."""
        completed = [leaf]
        carry = self.size
        while carry & 1:
            leaf = node_hash(self.roots.pop(), leaf)
            completed.append(leaf)
            carry >>= 1
        self.roots.append(leaf)
        self.size += 1
        return completed

    def extend(self, nodes: list[bytes], height: int = 0) -> list[list[bytes]]:
        """Add many leaves, or roots of subtrees of a ``height`` that fits. Returns all they complete, by height."""
        position, completed, edge = self.size >> height, [], []
        self.size += len(nodes) << height
        while nodes:
            completed.append(nodes)
            if position & 1:
                nodes = [self.roots.pop(), *nodes]
            if len(nodes) & 1:
                edge.append(nodes[-1])
            pairs = iter(nodes)
            nodes = [sha256(b"\x01" + left + right).digest() for left, right in zip(pairs, pairs, strict=False)]
            position >>= 1
        self.roots += reversed(edge)
        return completed

    def root(self) -> bytes:
        return _join(self.roots)


def root_of(leaves: Iterable[bytes]) -> bytes:
    frontier = Frontier()
    frontier.extend(list(leaves))
    return frontier.root()


def range_root(start: int, end: int, read: SubtreeReader) -> bytes:
    """The root of leaves [start, end), which must be a node of some RFC 6962 tree."""
    return _join(subtree_roots(start, end, read))


def subtree_roots(start: int, end: int, read: SubtreeReader) -> list[bytes]:
    roots = []
    while start < end:
        height = (end - start).bit_length() - 1
        roots.append(read(height, start >> height))
        start += 1 << height
    return roots


def prove_inclusion(index: int, size: int, read: SubtreeReader) -> list[bytes]:
    """RFC 6962, section 2.1.1."""
    if not 0 <= index < size:
        raise ValueError(f"a tree of {size} leaves has no leaf {index}")
    proof = []
    start, end = 0, size
    while end - start > 1:
        middle = _split(start, end)
        if index < middle:
            proof.append(range_root(middle, end, read))
            end = middle
        else:
            proof.append(range_root(start, middle, read))
            start = middle
    return proof[::-1]


def prove_consistency(old_size: int, size: int, read: SubtreeReader) -> list[bytes]:
    """RFC 6962, section 2.1.2."""
    if not 0 < old_size <= size:
        raise ValueError(f"there is no consistency proof from size {old_size} to size {size}")
    proof = []
    start, end = 0, size
    while old_size < end:
        middle = _split(start, end)
        if old_size <= middle:
            proof.append(range_root(middle, end, read))
            end = middle
        else:
            proof.append(range_root(start, middle, read))
            start = middle
    if start > 0:
        proof.append(range_root(start, end, read))
    return proof[::-1]


def check_inclusion(leaf: bytes, index: int, size: int, proof: Sequence[bytes], root: bytes) -> None:
    """RFC 9162, section 2.1.3.2. Take ``size`` and ``root`` from one signed checkpoint."""
    if not 0 <= index < size:
        raise Tampered(f"A tree of {size} entries has no entry {index}.", index)
    _require_hashes([leaf, *proof])
    if _climb(leaf, index, size - 1, proof)[1] != root:
        raise Tampered(f"Entry {index} and its proof do not lead to the checkpoint's root.", index)


def frontier_before(index: int, size: int, proof: Sequence[bytes]) -> Frontier:
    """The edge of the first ``index`` leaves: the hashes on the left in that leaf's checked inclusion proof."""
    roots, siblings = [], list(proof)
    start, end = 0, size
    while end - start > 1:
        middle, sibling = _split(start, end), siblings.pop()
        if index < middle:
            end = middle
        else:
            roots.append(sibling)
            start = middle
    return Frontier(index, roots)


def check_consistency(old_size: int, old_root: bytes, size: int, root: bytes, proof: Sequence[bytes]) -> None:
    """RFC 9162, section 2.1.4.2. Like Go's verifiers, it refuses an old size of 0."""
    if not 0 < old_size <= size:
        raise Tampered(f"A tree of {size} entries cannot be proved to extend one of {old_size}.")
    if old_size == size:
        if proof:
            raise Tampered("A consistency proof between equal sizes must be empty.")
        if old_root != root:
            raise Tampered(f"Two trees of {size} entries have different roots.")
        return
    if not proof:
        raise Tampered("The consistency proof is empty.")
    path = [old_root, *proof] if old_size.bit_count() == 1 else list(proof)
    _require_hashes(path)
    position, last = old_size - 1, size - 1
    while position & 1:
        position, last = position >> 1, last >> 1
    derived_old, derived_new = _climb(path[0], position, last, path[1:])
    if derived_old != old_root:
        raise Tampered("The consistency proof does not lead to the older root.")
    if derived_new != root:
        raise Tampered("The consistency proof does not lead to the newer root.")


def _climb(node: bytes, position: int, last: int, siblings: Sequence[bytes]) -> tuple[bytes, bytes]:
    """Hash up from ``node``. Returns the root of the tree that ends with it, and of the whole tree."""
    prefix = whole = node
    for sibling in siblings:
        if last == 0:
            raise Tampered("The proof has too many hashes.")
        if position & 1 or position == last:
            prefix, whole = node_hash(sibling, prefix), node_hash(sibling, whole)
            while position and not position & 1:
                position, last = position >> 1, last >> 1
        else:
            whole = node_hash(whole, sibling)
        position, last = position >> 1, last >> 1
    if last:
        raise Tampered("The proof has too few hashes.")
    return prefix, whole


def _split(start: int, end: int) -> int:
    """Where the range divides: after the greatest power of two strictly below its length."""
    return start + (1 << ((end - start - 1).bit_length() - 1))


def _join(roots: Sequence[bytes]) -> bytes:
    if not roots:
        return EMPTY_ROOT
    root = roots[-1]
    for left in reversed(roots[:-1]):
        root = node_hash(left, root)
    return root


def _require_hashes(hashes: Sequence[bytes]) -> None:
    if any(len(value) != HASH_BYTES for value in hashes):
        raise Tampered(f"The proof holds a hash that is not {HASH_BYTES} bytes long.")
