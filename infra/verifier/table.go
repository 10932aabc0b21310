package main

import (
	"bufio"
	"io"
	"strings"
)

// A table compares decisions.csv with the rows that it should have, and keeps the first difference.
type table struct {
	csv  csvReader
	rows int64
	err  error
}

func openTable(a *archive, columns []string) (*table, error) {
	content, err := a.open("decisions.csv")
	if err != nil {
		return nil, err
	}
	t := &table{csv: csvReader{in: bufio.NewReader(content)}}
	if header, err := t.csv.next(); err != nil || hashRow(header) != hashRow(columns) {
		t.err = tamperedAt(nowhere, "decisions.csv does not begin with the columns %s", strings.Join(columns, ", "))
	}
	return t, nil
}

func (t *table) expect(seq int64, want rowHash) {
	if t.rows++; t.err != nil {
		return
	}
	switch cells, err := t.csv.next(); {
	case err == io.EOF:
		t.err = tamperedAt(nowhere, "decisions.csv ends without a row for event %d", seq)
	case err != nil:
		t.err = tamperedAt(nowhere, "row %d of decisions.csv is malformed: %v", t.rows, err)
	case hashRow(cells) != want:
		t.err = tamperedAt(nowhere, "row %d of decisions.csv should state event %d, and does not", t.rows, seq)
	}
}

func (t *table) finish() error {
	if t.err != nil {
		return t.err
	}
	if _, err := t.csv.next(); err != io.EOF {
		return tamperedAt(nowhere, "decisions.csv has more than the %d rows that the entries give", t.rows)
	}
	return nil
}
