package converge

import (
	"regexp"

	"github.com/safereconcile/safereconcile/internal/text"
	"github.com/safereconcile/safereconcile/merge/internal/applied"
)

// walker holds what is the same throughout one object. A result of its methods
// shares with their inputs all that is unchanged.
type walker struct {
	builtinKind bool  // desired is of one of Kubernetes' own kinds
	err         error // an option does not fit untyped data
}

// sides is one value in the cluster and in desired, with what desired sets of
// it now and what it set last time. Any of them may be nil.
type sides struct {
	live, want any
	now, last  *applied.Set
}

// paths lists where a value changes, relative to it. It is empty if nowhere.
type paths []string

var here = paths{""}

func (ps paths) under(step string) paths {
	out := make(paths, len(ps))
	for i, path := range ps {
		out[i] = step + path
	}
	return out
}

const maxStepBytes = 320 // The longest key of a label fits.

var plainName = regexp.MustCompile(`^[\w$/-]{1,80}$`)

func fieldStep(name string) string {
	if plainName.MatchString(name) {
		return "." + name
	}
	return `["` + text.Escaped(name, maxStepBytes) + `"]`
}

// value returns what s.live must become, or nil if it must go.
func (w *walker) value(p place, s sides) (any, paths) {
	if s.now == nil {
		return w.withdraw(p, s)
	}
	_, isObject := s.live.(map[string]any)
	_, isList := s.live.([]any)
	switch {
	case equal(s.live, s.want):
		return s.live, nil
	case s.last.Is(applied.Whole) && s.last.Shape != s.now.Shape:
		// What live has beyond want may be left from last time.
	case s.now.Kind == applied.Object && isObject:
		return w.object(p, s)
	case s.now.Kind == applied.List && isList:
		return w.list(p, s)
	case s.now.Kind == applied.Whole && s.last != nil && s.last.Kind != applied.Whole:
		// The same, after the options have changed.
	case w.covers(p, s.live, s.want, s.last != nil):
		return s.live, nil
	}
	return s.want, here
}

// withdraw removes what desired set last time, and no longer sets.
func (w *walker) withdraw(p place, s sides) (any, paths) {
	var left any
	var changed paths
	switch s.live.(type) {
	case nil:
		return nil, nil
	case map[string]any:
		if !s.last.Is(applied.Object) || p.goesWhole() {
			return nil, here
		}
		left, changed = w.object(p, s)
	case []any:
		if !s.last.Is(applied.List) {
			return nil, here
		}
		left, changed = w.list(p, s)
	}
	if !isZero(left) {
		return left, changed
	}
	if len(changed) == 0 {
		changed = here
	}
	return nil, changed
}

func (w *walker) object(p place, s sides) (map[string]any, paths) {
	live := s.live.(map[string]any)
	want, _ := s.want.(map[string]any)
	var changed paths
	edits := map[string]any{}
	visit := func(name string) {
		at, have := w.read(p, live, name)
		field := sides{live: have, now: s.now.Field(name), last: s.last.Field(name)}
		if field.now != nil {
			at, field.want = w.read(p, want, name)
		}
		if value, below := w.value(at, field); len(below) > 0 {
			edits[name], changed = value, append(changed, below.under(fieldStep(name))...)
		}
	}
	for name := range want {
		if s.now.Field(name) != nil {
			visit(name)
		}
	}
	for name := range live {
		if s.now.Field(name) == nil && s.last.Field(name) != nil {
			visit(name)
		}
	}
	if len(edits) == 0 {
		return live, nil
	}
	return edit(p, live, want, s.now, edits), changed
}
