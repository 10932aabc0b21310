package main

import (
	"crypto/sha256"
	"encoding/hex"
)

const saltSize = 32

type privatePart struct{ salt, text string }

// readPrivatePart returns what a line of proofs.jsonl discloses, or nil.
func readPrivatePart(line *object) *privatePart {
	salt, text := line.optionalText("salt"), line.optionalText("private")
	if salt == nil && text == nil {
		return nil
	}
	return &privatePart{orEmpty(salt), orEmpty(text)}
}

// hasHash insists on the salt's size, or the start of the part could be hidden in the salt.
func (p *privatePart) hasHash(want string) bool {
	salt, ok := decodeBase64(p.salt, saltSize)
	hash := sha256.Sum256(append(salt, p.text...))
	return ok && hex.EncodeToString(hash[:]) == want
}

// A privateCount checks the disclosed private parts, which is the end of bundle step 3.
type privateCount int64

func (c *privateCount) add(e *entry, part *privatePart) error {
	if part == nil {
		return nil
	}
	if *c++; !part.hasHash(e.private) {
		return tamperedAt(e.seq, "the private part given for entry %d is not the one that was signed", e.seq)
	}
	return nil
}

func (c privateCount) finish(stated int64) error {
	if int64(c) != stated {
		return tamperedAt(nowhere, "the manifest counts %d private parts, but the bundle discloses %d", stated, c)
	}
	return nil
}
