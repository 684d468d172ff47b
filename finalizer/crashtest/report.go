package crashtest

import (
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
	story string // The story of the first run that showed the failure.
	names string // All the faults or edits that lead to it, as arguments for WithSkip.
}

// cause returns what the failures of one bug have in common, whichever fault or edit shows it.
func (r *run) cause(err error) string {
	var m *mismatch
	if !errors.As(err, &m) {
		line, _, _ := strings.Cut(err.Error(), "\n")
		return normalize(line)
	}
	var paths []string
	for _, path := range m.paths {
		// A name that no baseline run has had may be an ID, which is new each time.
		// In Vary, each edit shows a bug at another path. In both cases only the resource counts.
		known := slices.ContainsFunc(r.expected, func(e *expectation) bool { return e.withPath[path] != 0 })
		if !known || r.varying || strings.Contains(path, "*") {
			path = path[:strings.IndexAny(path+".", "./")]
		}
		paths = append(paths, path)
	}
	return fmt.Sprint(sorted(paths), r.varying && m.onlyExtra) // In Vary, a leak after a deletion is another bug than an ignored edit.
}

// report records that the run, which tried the fault or edit with this name, has failed.
func (r *run) report(name, result, advice string) {
	cause := r.cause(r.err)
	if r.findings[cause] == nil {
		r.findings[cause] = &finding{order: len(r.findings), story: fmt.Sprintf("%s\n%sResult: %s%s\n%sTo run this alone, add crashtest.WithReplay(%[1]q)",
			name, r.numberedStory(), result, strings.TrimSpace(r.err.Error()), advice)}
	}
	line := fmt.Sprintf("\n\t%q,", name)
	if m := (*mismatch)(nil); r.varying && errors.As(r.err, &m) {
		line += " // " + strings.Join(m.paths[:min(len(m.paths), 2)], ", ")
	}
	if f := r.findings[cause]; !strings.Contains(f.names, line) { // Both runs of an edit may fail alike.
		f.names += line
	}
}

// finish fails the test if there are findings or an error. It does so once, after everything
// has been logged, since Ginkgo stops at the first failure and a reader starts at the end.
func (s *sweep) finish(err error) {
	s.t.Helper()
	var parts []string
	for _, f := range slices.SortedFunc(maps.Values(s.findings), func(a, b *finding) int { return a.order - b.order }) {
		parts = append(parts, fmt.Sprintf("%s\nTo skip all that leads to it, add crashtest.WithSkip(%s\n)", f.story, f.names))
	}
	if err != nil {
		parts = append(parts, err.Error())
	}
	if parts != nil {
		s.t.Errorf("crashtest: %s", strings.Join(parts, "\n\ncrashtest: "))
	}
}

// progress logs a line every ten seconds. A line for each run would make the failures hard to find.
func (s *sweep) progress(left int, next any) {
	if time.Since(s.loggedAt) > 10*time.Second {
		s.t.Logf("crashtest: %d to go, %d failures so far; next is %v", left, len(s.findings), next)
		s.loggedAt = time.Now()
	}
}
