package main

import (
	"regexp"
	"strings"
)

// compilePattern reads a resource pattern of docs/reference/rules.md. Go's regular expressions never backtrack.
func compilePattern(pattern string) (*regexp.Regexp, error) {
	wildcards := strings.NewReplacer(`\*\*`, `.*`, `\*`, `[^/]*`, `\\`, `\\`)
	return regexp.Compile(`(?s)\A` + wildcards.Replace(regexp.QuoteMeta(pattern)) + `\z`)
}

func coversAction(wanted, action string) bool {
	if strings.HasSuffix(wanted, ".*") {
		return strings.HasPrefix(action, strings.TrimSuffix(wanted, "*"))
	}
	return action == wanted
}
