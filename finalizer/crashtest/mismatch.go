package crashtest

import (
	"fmt"
	"slices"
	"strings"
)

// comparison says what a state must be.
type comparison struct {
	want *expectation
	// onlyExtra allows the state to lack things and to have other values.
	onlyExtra bool
	// excused, if set, says which paths may differ.
	excused func(path string) bool
	// heading opens the failure's message, and names the two states.
	heading string
}

// mismatch is the error for a state that is not the expected one.
type mismatch struct {
	error
	paths     []string
	onlyExtra bool
}

// check returns a *mismatch if the state differs from the wanted one.
func (c comparison) check(state []leaf) error {
	got := c.want.read(state)
	paths := differences(c.want.facts, got, c.onlyExtra)
	if c.excused != nil {
		paths = slices.DeleteFunc(paths, c.excused)
	}
	if len(paths) == 0 {
		return nil
	}
	shown, lines := paths[:min(len(paths), 12)], ""
	for _, path := range shown {
		lines += line("-", c.want.facts, path) + line("+", got, path)
	}
	return &mismatch{fmt.Errorf("%s; %d of %d paths):\n%s", c.heading, len(shown), len(paths), lines), paths, c.onlyExtra}
}

// line prints the values at a path, if there are any.
func line(sign string, facts []fact, path string) string {
	var values []string
	for _, f := range facts {
		if f.path == path {
			values = append(values, f.value)
		}
	}
	if values == nil {
		return ""
	}
	slices.Sort(values)
	return fmt.Sprintf("%s %s: %.200q\n", sign, path, values)
}

// marksDeletion reports whether a path exists only while its object is terminating.
func marksDeletion(path string) bool { return strings.HasSuffix(path, ".metadata.deletionTimestamp") }
