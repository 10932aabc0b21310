package main

import "golang.org/x/mod/sumdb/tlog"

const maxProofLine = 1_000_000

type proof struct {
	seq     int64
	path    tlog.RecordProof
	private *privatePart // nil if the line discloses none
}

// A proofReader keeps one line ahead in proofs.jsonl, because not every entry has a proof.
type proofReader struct {
	next  func() ([]byte, error)
	ahead *proof // nil after the last line
}

func openProofs(a *archive) (*proofReader, error) {
	next, err := a.lines("proofs.jsonl", maxProofLine)
	if err != nil {
		return nil, err
	}
	r := &proofReader{next: next}
	return r, r.advance()
}

func (r *proofReader) advance() error {
	line, err := r.next()
	if r.ahead = nil; line == nil {
		return err
	}
	var hashes []string
	o := parseObject(line)
	o.decode("hashes", "a list of strings", &hashes)
	r.ahead = &proof{seq: o.integer("seq"), private: readPrivatePart(o)}
	for _, text := range hashes {
		hash, ok := decodeHash(text)
		o.require(ok, "hashes", "a list of hashes in base64")
		r.ahead.path = append(r.ahead.path, hash)
	}
	if o.err != nil {
		return tamperedAt(nowhere, "a line of proofs.jsonl is malformed: %v", o.err)
	}
	return nil
}

// take returns the proof of the entry at seq, or nil if there is none. Calls come in rising order.
func (r *proofReader) take(seq int64) (*proof, error) {
	taken := r.ahead
	if taken == nil || taken.seq > seq {
		return nil, nil
	}
	if taken.seq < seq {
		return nil, r.finish()
	}
	return taken, r.advance()
}

func (r *proofReader) finish() error {
	if r.ahead == nil {
		return nil
	}
	return tamperedAt(nowhere, "the proof of entry %d is out of order, or its entry is missing", r.ahead.seq)
}
