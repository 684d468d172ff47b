package crashtest

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// finding is one distinct failure.
type finding struct {
	order int
	story string   // Of the first run that showed it.
	names []string // The faults or edits that lead to it.
}

// cause returns what the failures of one bug have in common, whichever fault or edit shows it.
func (r *run) cause(err error) string {
	var m *mismatch
	if !errors.As(err, &m) {
		line, _, _ := strings.Cut(err.Error(), "\n")
		return r.normalize(line)
	}
	paths := m.paths()
	for i, path := range paths {
		// A name that no run without faults has had may be an ID, which is new each time.
		known := slices.ContainsFunc(r.expected, func(e *expectation) bool { return e.has[path] != 0 })
		if !known || strings.Contains(path, "*") {
			paths[i] = path[:strings.IndexAny(path+".", "./")]
		}
	}
	return strings.Join(slices.Compact(paths), " ")
}

// report records that the run, which tried the fault or edit with this name, has failed.
func (r *run) report(name, result, advice string) {
	cause := r.cause(r.err)
	if r.findings[cause] == nil {
		r.findings[cause] = &finding{order: len(r.findings), story: fmt.Sprintf("%s\n%sResult: %s%s\n%s",
			name, r.numberedStory(), result, strings.TrimSpace(r.err.Error()), advice)}
	}
	r.findings[cause].names = append(r.findings[cause].names, name)
}

// finish fails the test if there are findings or an error. It does so once, after everything
// has been logged, since Ginkgo stops at the first failure and a reader starts at the end.
func (s *sweep) finish(err error) {
	s.t.Helper()
	var parts []string
	for _, f := range slices.SortedFunc(maps.Values(s.findings), func(a, b *finding) int { return cmp.Compare(a.order, b.order) }) {
		skip := ""
		for _, name := range f.names {
			skip += fmt.Sprintf("\n\t%q,", name)
		}
		parts = append(parts, fmt.Sprintf("%sTo run this alone, add crashtest.WithReplay(%q)\nTo skip all that leads to it, add crashtest.WithSkip(%s\n)",
			f.story, f.names[0], skip))
	}
	if err != nil {
		parts = append(parts, err.Error())
	}
	if parts != nil {
		s.t.Errorf("crashtest: %s", strings.Join(parts, "\n\ncrashtest: "))
	}
}

// progress logs a line now and then. One for each run would bury the failures.
func (s *sweep) progress(left int, next any) {
	s.t.Helper()
	if time.Since(s.loggedAt) > 10*time.Second {
		s.t.Logf("crashtest: %d to go, %d failures so far; next is %v", left, len(s.findings), next)
		s.loggedAt = time.Now()
	}
}
