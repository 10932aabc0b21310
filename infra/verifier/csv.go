package main

import (
	"bufio"
	"errors"
	"io"
)

// maxRow is well above any true row, whose cells come from at most three entries.
const maxRow = 1 << 20

// A csvReader reads RFC 4180 and changes no cell. encoding/csv would drop the CR of a CRLF inside quotes, pass over
// empty lines, and hold a row of any length.
type csvReader struct {
	in   *bufio.Reader
	left int // how many more bytes the row may have
}

// next returns io.EOF after the last row.
func (r *csvReader) next() (cells []string, err error) {
	if _, err := r.in.Peek(1); err != nil {
		return nil, err
	}
	r.left = maxRow
	for more := true; more; {
		var cell []byte
		if cell, more, err = r.cell(); err != nil {
			return nil, err
		}
		cells = append(cells, string(cell))
	}
	return cells, nil
}

// cell reads one cell and what ends it, and reports whether the row has more.
func (r *csvReader) cell() (text []byte, more bool, err error) {
	quoted := r.skip('"')
	for open := quoted; ; {
		c, err := r.in.ReadByte()
		r.left--
		switch {
		case r.left < 0:
			return nil, false, errors.New("it is longer than 1 MiB")
		case err == io.EOF && open:
			return nil, false, errors.New("a quote is never closed")
		case err == io.EOF:
			return text, false, nil
		case err != nil:
			return nil, false, err
		case open && c == '"' && !r.skip('"'):
			open = false
		case open:
			text = append(text, c)
		case c == ',':
			return text, true, nil
		case c == '\n' || c == '\r' && r.skip('\n'):
			return text, false, nil
		case quoted || c == '"' || c == '\r':
			return nil, false, errors.New("a quote or a CR is out of place")
		default:
			text = append(text, c)
		}
	}
}

func (r *csvReader) skip(c byte) bool {
	if next, _ := r.in.Peek(1); len(next) == 0 || next[0] != c {
		return false
	}
	r.in.Discard(1)
	return true
}
