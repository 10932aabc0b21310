from functools import cache

import pytest

from counterfoil.ledger.errors import NotFound, Tampered
from counterfoil.ledger.format import merkle, tiles
from tests.support import forgery

ENTRIES = [b"entry %d" % number for number in range(70)]
LEAVES = [merkle.leaf_hash(entry) for entry in ENTRIES]


@cache
def read(height, index):
    return forgery.root(ENTRIES[index << height : (index + 1) << height])


def spoiled(proof):
    yield [*proof, LEAVES[0]]
    for index, value in enumerate(proof):
        yield [*proof[:index], bytes([value[0] ^ 1]) + value[1:], *proof[index + 1 :]]
        yield proof[:index] + proof[index + 1 :]


def test_every_inclusion_proof_holds_and_no_spoiled_one_does():
    for size in range(1, len(ENTRIES) + 1):
        root = forgery.root(ENTRIES[:size])
        assert merkle.root_of(LEAVES[:size]) == root
        for index in range(size):
            proof = merkle.prove_inclusion(index, size, read)
            merkle.check_inclusion(LEAVES[index], index, size, proof, root)
            for bad in spoiled(proof):
                with pytest.raises(Tampered):
                    merkle.check_inclusion(LEAVES[index], index, size, bad, root)


def test_every_consistency_proof_holds_and_no_spoiled_one_does():
    roots = [forgery.root(ENTRIES[:size]) for size in range(len(ENTRIES) + 1)]
    for size in range(1, len(roots)):
        for old in range(1, size + 1):
            proof = merkle.prove_consistency(old, size, read)
            merkle.check_consistency(old, roots[old], size, roots[size], proof)
            for bad in spoiled(proof):
                with pytest.raises(Tampered):
                    merkle.check_consistency(old, roots[old], size, roots[size], bad)


def test_proofs_read_a_few_tiles_of_a_three_level_tree():
    size, frontier, runs = 70_000, merkle.Frontier(), tiles.RunCollector()
    levels, roots = {}, {}
    for seq in range(size):
        runs.add(seq, frontier.append(merkle.leaf_hash(b"%d" % seq)))
        if seq % 97 == 0 or seq == size - 1:
            roots[seq + 1] = frontier.root()
            for run in runs.take():
                assert run.start % 256 + len(run.hashes) // 32 <= 256
                assert run.start * 32 == len(levels.setdefault(run.level, bytearray()))
                levels[run.level] += run.hashes
    assert [len(levels[level]) // 32 for level in range(3)] == [70_000, 273, 1]
    for old in list(roots)[::40]:
        fetched = []

        def fetch(tile, fetched=fetched):
            fetched.append(tile)
            return bytes(levels[tile.level][tile.start * 32 : (tile.start + tile.width) * 32])

        reader = tiles.subtree_reader(size, fetch)
        proof = merkle.prove_inclusion(old - 1, size, reader)
        merkle.check_inclusion(merkle.leaf_hash(b"%d" % (old - 1)), old - 1, size, proof, roots[size])
        merkle.check_consistency(old, roots[old], size, roots[size], merkle.prove_consistency(old, size, reader))
        assert len(fetched) <= 6


@pytest.mark.parametrize(
    ("path", "tile"),
    [("0/007", (0, 7, 256)), ("1/x045/012", (1, 45_012, 256)), ("entries/x001/x234/067.p/8", (None, 1_234_067, 8))],
)
def test_tile_paths(path, tile):
    assert tiles.parse_tile_path(path) == tile
    assert tiles.Tile(*tile).path == path


@pytest.mark.parametrize(
    "path", ["0/7", "00/000", "64/000", "0/x000/001", "0/000.p/0", "0/000.p/256", "0/000.p/01", ""]
)
def test_a_tile_has_only_one_path(path):
    with pytest.raises(NotFound):
        tiles.parse_tile_path(path)


@pytest.mark.parametrize("step", [1, 7, 256, 700, 66_000])
def test_adding_many_leaves_at_once_gives_what_adding_each_does(step):
    leaves = [number.to_bytes(32) for number in range(66_003 if step > 7 else 600)]
    each, many, each_runs, many_runs = merkle.Frontier(), merkle.Frontier(), tiles.RunCollector(), tiles.RunCollector()
    for start in range(0, len(leaves), step):
        for leaf in leaves[start : start + step]:
            each_runs.add(each.size, each.append(leaf))
        many_runs.extend(start, many.extend(leaves[start : start + step]))
        assert (many.size, many.roots, sorted(many_runs.take())) == (each.size, each.roots, sorted(each_runs.take()))
