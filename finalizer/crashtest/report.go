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
	story string // Of the first run that showed it.
	first string // The fault or edit of that run.
	names string // All that lead to it, as arguments for WithSkip.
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
		// Each edit shows a bug at another path, so there only the resource counts.
		known := slices.ContainsFunc(r.expected, func(e *expectation) bool { return e.has[path] != 0 })
		if !known || r.varying || strings.Contains(path, "*") {
			paths[i] = path[:strings.IndexAny(path+".", "./")]
		}
	}
	return fmt.Sprint(slices.Compact(paths), r.varying && m.onlyExtra) // What a deletion leaves is another bug than what an edit does.
}

// report records that the run, which tried the fault or edit with this name, has failed.
func (r *run) report(name, result, advice string) {
	cause := r.cause(r.err)
	if r.findings[cause] == nil {
		r.findings[cause] = &finding{order: len(r.findings), first: name, story: fmt.Sprintf("%s\n%sResult: %s%s\n%s",
			name, r.numberedStory(), result, strings.TrimSpace(r.err.Error()), advice)}
	}
	r.findings[cause].names += fmt.Sprintf("\n\t%q,", name)
	if m := (*mismatch)(nil); r.varying && errors.As(r.err, &m) {
		r.findings[cause].names += " // " + strings.Join(m.paths()[:min(len(m.paths()), 2)], ", ")
	}
}

// finish fails the test if there are findings or an error. It does so once, after everything
// has been logged, since Ginkgo stops at the first failure and a reader starts at the end.
func (s *sweep) finish(err error) {
	s.t.Helper()
	var parts []string
	for _, f := range slices.SortedFunc(maps.Values(s.findings), func(a, b *finding) int { return cmp.Compare(a.order, b.order) }) {
		parts = append(parts, fmt.Sprintf("%sTo run this alone, add crashtest.WithReplay(%q)\nTo skip all that leads to it, add crashtest.WithSkip(%s\n)",
			f.story, f.first, f.names))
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
