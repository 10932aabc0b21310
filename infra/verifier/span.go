package main

import "golang.org/x/mod/sumdb/tlog"

// A span checks the range of a complete bundle, which is bundle step 4. For a selection it checks nothing.
type span struct {
	*manifest
	treeSize int64
	seen     int64
	tree     frontier // of all the leaves before the next entry of the range
	time     string
}

func (s *span) strictlyInside(seq int64) bool { return s.complete && s.first < seq && seq < s.last }

// expect fails if an entry of the range should have come before seq.
func (s *span) expect(seq int64) error {
	if due := s.first + s.seen; s.complete && due <= s.last && due < seq {
		return tamperedAt(due, "entry %d is missing from the range", due)
	}
	return nil
}

func (s *span) finish() error { return s.expect(s.last + 1) }

// add takes the expected entry, whose proof has been checked if it is at either end.
func (s *span) add(e *entry, leaf tlog.Hash, proof tlog.RecordProof) error {
	if !s.complete || e.seq < s.first || e.seq > s.last {
		return nil
	}
	if e.time < s.time {
		return tamperedAt(e.seq, "entry %d has an earlier time than the entry before it", e.seq)
	}
	if e.seq == s.first {
		if e.seq != 0 && (s.filter.since == "" || e.time >= s.filter.since) {
			return tamperedAt(nowhere, "the range begins at entry %d, which is neither 0 nor before since", e.seq)
		}
		s.tree = leftOf(proof, e.seq, s.treeSize)
	}
	if e.seq == s.last {
		if e.seq != s.asOfSeq && (s.filter.until == "" || e.time <= s.filter.until) {
			return tamperedAt(nowhere, "the range ends at entry %d, which is neither as_of_seq nor after until", e.seq)
		}
		if left := leftOf(proof, e.seq, s.treeSize); left.root() != s.tree.root() {
			return tamperedAt(nowhere, "the entries between %d and %d are not those that the checkpoint covers", s.first, s.last)
		}
	}
	s.tree.add(leaf)
	s.seen, s.time = s.seen+1, e.time
	return nil
}
