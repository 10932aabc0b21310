package main

import (
	"bufio"
	"io"
	"reflect"
	"strings"
	"testing"
)

func readAllRows(text string) (rows [][]string, err error) {
	for r := (csvReader{in: bufio.NewReader(strings.NewReader(text))}); ; {
		row, err := r.next()
		if err == io.EOF {
			return rows, nil
		} else if err != nil {
			return nil, err
		}
		rows = append(rows, row)
	}
}

func TestReadingCSV(t *testing.T) {
	for text, want := range map[string][][]string{
		"a,b\r\nc,\r\n":               {{"a", "b"}, {"c", ""}},
		"a\nb,":                       {{"a"}, {"b", ""}},
		"a\r\n\r\n":                   {{"a"}, {""}},
		"\"a\r\nb\",\"\"\",\",\"\"":   {{"a\r\nb", `",`, ""}},
		`"a`:                          nil,
		`"a"b`:                        nil,
		`a"b`:                         nil,
		"a\rb":                        nil,
		strings.Repeat(",", maxRow+1): nil,
	} {
		if got, err := readAllRows(text); !reflect.DeepEqual(got, want) || (err == nil) != (want != nil) {
			t.Errorf("%.40q gives %q and %v", text, got, err)
		}
	}
}

func TestFormulasAreQuoted(t *testing.T) {
	for _, text := range []string{"=1", "-", "+", "@", " \u00a0=", "\x1c+", "\u0085\uff20", "\uff0d", "\uff1d", "\uff0b", "'", "\ta", "\ra", "\na"} {
		if asCell(text) != "'"+text {
			t.Errorf("%q is not quoted", text)
		}
	}
	for _, text := range []string{"", " ", " a", "a=", " 'a", "\u200b=", "\ufeff="} {
		if asCell(text) != text {
			t.Errorf("%q is changed", text)
		}
	}
}
