package main

import "testing"

func TestPatterns(t *testing.T) {
	for _, c := range []struct {
		pattern, text string
		want          bool
	}{
		{"file:docs/*", "file:docs/a.md", true},
		{"file:docs/*", "file:docs/old/a.md", false},
		{"file:docs/**", "file:docs/old/a.md", true},
		{"file:docs/**", "file:docs", false},
		{"file:a/**/b", "file:a/b", false},
		{"file:*.md", "file:.md", true},
		{"file:a?.[ch]", "file:ab.c", false},
		{"file:a?.[ch]", "file:a?.[ch]", true},
		{"file:A", "file:a", false},
		{"a", "a\n", false},
		{"**", "a\n/é", true},
		{"***", "a/b", true},
		{`a\*`, `a\b`, true},
		{`a\*`, `a*`, false},
	} {
		if got := must(compilePattern(c.pattern)).MatchString(c.text); got != c.want {
			t.Errorf("%q on %q gives %v", c.pattern, c.text, got)
		}
	}
}

func TestActions(t *testing.T) {
	for pair, want := range map[[2]string]bool{
		{"repo.read", "repo.read"}: true, {"repo.*", "repo.branch.delete"}: true,
		{"repo.*", "repo"}: false, {"repo.*", "repos.read"}: false, {"repo*", "repos"}: false, {"*", "repo"}: false,
	} {
		if coversAction(pair[0], pair[1]) != want {
			t.Errorf("%q should give %v", pair, want)
		}
	}
}
