"""The bytes of a log: entries, the chain, the Merkle tree, tiles, notes and checkpoints. No I/O."""
