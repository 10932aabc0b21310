package main

import (
	"bytes"
	"crypto/ed25519"
	"errors"
	"fmt"
)

const (
	entryHead = `{"event":`
	sigHead   = `,"sig":"`
	entryTail = `"}`
	tailSize  = len(sigHead) + 88 + len(entryTail)

	logCreated = "log.created"
	keyRotated = "log.key_rotated"
)

type entry struct {
	event, sig, data             []byte
	version, seq                 int64
	log, prev, time, kind, keyID string
	actor, private               string // private is empty if the event has no private part
}

// splitEntry cuts a line into its event bytes and signature, neither of which shares memory with the line.
func splitEntry(line []byte) (*entry, error) {
	end := len(line) - tailSize
	if end < len(entryHead) || !bytes.HasPrefix(line, []byte(entryHead)) ||
		!bytes.HasPrefix(line[end:], []byte(sigHead)) || !bytes.HasSuffix(line, []byte(entryTail)) {
		return nil, errors.New(`it is not of the form {"event":{...},"sig":"..."}`)
	}
	sig, ok := decodeBase64(string(line[end+len(sigHead):len(line)-len(entryTail)]), ed25519.SignatureSize)
	if !ok {
		return nil, errors.New("its signature is not canonical base64")
	}
	return &entry{event: append([]byte(nil), line[len(entryHead):end]...), sig: sig, version: 1}, nil
}

func parseEntry(line []byte) (*entry, error) {
	e, err := splitEntry(line)
	if err != nil {
		return nil, err
	}
	o := parseObject(e.event)
	e.version, e.seq = o.integer("v"), o.integer("seq")
	e.log, e.prev, e.time = o.text("log"), o.text("prev"), o.text("time")
	e.kind, e.keyID, e.data = o.text("type"), o.text("key"), o.rawObject("data")
	e.actor = o.text("actor")
	o.require(e.seq >= 0, "seq", "an index")
	if o.has("private") {
		e.private = o.text("private")
		o.require(isHexHash(e.private), "private", "a hash in hex")
	}
	return e, o.err
}

func (e *entry) signedBy(k key) bool {
	return k.Verify(append(fmt.Appendf(nil, "counterfoil/event/v%d\n", e.version), e.event...), e.sig)
}

func (e *entry) namesKey() bool { return e.kind == logCreated || e.kind == keyRotated }

func (e *entry) namedKey() (key, error) {
	data := parseObject(e.data)
	k, err := parseKey(data.text("verifier_key"))
	if err = worst(data.err, err); err != nil {
		return key{}, tamperedAt(e.seq, "entry %d names no valid key: %v", e.seq, err)
	}
	return k, nil
}

// check makes those of steps 1.2 to 1.5 that need no neighbouring entry, and returns the key in force.
func (e *entry) check(keys *history) (key, error) {
	if e.seq == 0 && e.kind != logCreated {
		return key{}, tamperedAt(0, "entry 0 is not %s", logCreated)
	}
	if e.seq != 0 && e.kind == logCreated {
		return key{}, tamperedAt(e.seq, "entry %d is a second %s", e.seq, logCreated)
	}
	signer, err := keys.signerOf(e)
	switch {
	case err != nil:
	case e.version > 1 && e.signedBy(signer):
		err = cannotVerify("entry %d is in format %d, and this verifier knows only format 1", e.seq, e.version)
	case e.version != 1:
		err = tamperedAt(e.seq, "entry %d claims format %d, and is no validly signed entry of a later format", e.seq, e.version)
	case e.log != signer.Name() || e.keyID != signer.id:
		err = tamperedAt(e.seq, "entry %d does not carry the origin and id of the key in force, %s", e.seq, signer.id)
	case !isTime(e.time):
		err = tamperedAt(e.seq, "entry %d has no real time", e.seq)
	}
	return signer, err
}
