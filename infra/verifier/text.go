package main

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"unicode/utf16"
	"unicode/utf8"
)

const maxLine = 65535

var errLongLine = errors.New("it is too long")

// A lineReader yields the lines that are not empty, whatever a Windows shell or editor did to their encoding.
type lineReader struct {
	in    *bufio.Reader
	limit int
}

func newLineReader(source io.Reader, limit int) lineReader {
	return lineReader{bufio.NewReaderSize(asUTF8(source), limit+len("\r\n")), limit}
}

// next returns io.EOF after the last line. The result is valid until the following call.
func (r lineReader) next() ([]byte, error) {
	for {
		line, err := r.in.ReadSlice('\n')
		line = bytes.TrimSuffix(bytes.TrimSuffix(line, []byte("\n")), []byte("\r"))
		switch {
		case len(line) > r.limit:
			return nil, errLongLine
		case err != nil && (err != io.EOF || len(line) == 0):
			return nil, err
		case len(line) > 0:
			return line, nil
		}
	}
}

// readText reads a small file as UTF-8 with \n for line endings.
func readText(path string, limit int64) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	raw, err := io.ReadAll(io.LimitReader(asUTF8(file), limit+1))
	if err != nil {
		return "", err
	}
	if int64(len(raw)) > limit {
		return "", fmt.Errorf("%s is over the limit of %d MiB", path, limit>>20)
	}
	return string(bytes.ReplaceAll(raw, []byte("\r\n"), []byte("\n"))), nil
}

// asUTF8 drops a byte-order mark, and decodes the UTF-16 that one announces.
func asUTF8(source io.Reader) io.Reader {
	in := bufio.NewReader(source)
	skip := func(mark string) bool {
		if start, _ := in.Peek(len(mark)); string(start) != mark {
			return false
		}
		in.Discard(len(mark))
		return true
	}
	switch {
	case skip("\xff\xfe"):
		return &utf16Reader{in: in, order: binary.LittleEndian}
	case skip("\xfe\xff"):
		return &utf16Reader{in: in, order: binary.BigEndian}
	}
	skip("\xef\xbb\xbf")
	return in
}

type utf16Reader struct {
	in      *bufio.Reader
	order   binary.ByteOrder
	decoded bytes.Buffer
}

func (r *utf16Reader) Read(p []byte) (int, error) {
	for r.decoded.Len() < len(p) {
		units, err := r.in.Peek(4)
		if err != nil && err != io.EOF {
			return 0, err
		}
		if len(units) == 0 {
			break
		}
		r.in.Discard(r.decode(units))
	}
	return r.decoded.Read(p)
}

// decode converts one character and returns its length. Broken UTF-16 becomes broken UTF-8, which no entry has.
func (r *utf16Reader) decode(units []byte) int {
	if len(units) >= 2 {
		first := rune(r.order.Uint16(units))
		if !utf16.IsSurrogate(first) {
			r.decoded.WriteRune(first)
			return 2
		}
		if len(units) == 4 {
			if pair := utf16.DecodeRune(first, rune(r.order.Uint16(units[2:]))); pair != utf8.RuneError {
				r.decoded.WriteRune(pair)
				return 4
			}
		}
	}
	r.decoded.WriteByte(0xff)
	return 2
}
