package lock

import (
	"reflect"
	"regexp"
	"strings"

	"github.com/safereconcile/safereconcile/merge/internal/fault"
	"github.com/safereconcile/safereconcile/merge/internal/plan"
	"github.com/safereconcile/safereconcile/merge/internal/shape"
)

// step goes to a field or a map's entry, or else to entries of a list.
type step struct {
	name       string
	key, value string // which entries; all if key is empty
}

func (s step) isEntries() bool { return s.name == "" }

// stepPattern leaves out [name="app"] and [port=80,protocol=TCP], which would choose no entry.
var stepPattern = regexp.MustCompile(`^((?:\\\.|[^.\[\]])+)(\[(?:([^=\]]+)=([^\]="']*))?\])?(?:\.|$)`)

// Compile checks paths against the plan n.
func Compile(n *plan.Node, paths []string) (Set, error) {
	var locks Set
	for _, path := range paths {
		var steps []step
		for rest := path; rest != ""; {
			parts := stepPattern.FindStringSubmatch(rest)
			if parts == nil || parts[4] == "*" || strings.HasSuffix(path, ".") {
				return nil, fault.New("WithLocked: the path %q is malformed; write JSON names with dots, like containers[name=app].image or containers[].image", path)
			}
			steps, rest = append(steps, step{name: strings.ReplaceAll(parts[1], `\.`, ".")}), rest[len(parts[0]):]
			if parts[2] != "" {
				steps = append(steps, step{key: parts[3], value: parts[4]})
			}
		}
		if err := check(n, steps); err != nil {
			return nil, err
		}
		locks = append(locks, steps)
	}
	return locks, nil
}

// check refuses a path that names nothing, since it would lock nothing.
func check(n *plan.Node, steps []step) error {
	if n = n.Target(); n.Twin != nil {
		n = n.Twin
	}
	if len(steps) == 0 {
		return nil
	}
	s, rest := steps[0], steps[1:]
	switch n.Kind {
	case plan.Raw:
		return check(n.Elem, steps)
	case plan.Dynamic:
		holds := reflect.TypeFor[map[string]any]()
		if s.isEntries() {
			holds = reflect.TypeFor[[]any]()
		}
		held, err := n.Holding(holds)
		if err != nil {
			return err
		}
		return check(held, steps)
	case plan.List, plan.KeyedList, plan.Set:
		if !s.isEntries() {
			rest = steps
		} else if s.key != "" {
			var key []step
			for _, name := range strings.Split(s.key, ".") {
				key = append(key, step{name: name})
			}
			if err := check(n.Elem, key); err != nil {
				return fault.InEntries(err)
			}
		}
		if err := check(n.Elem, rest); err != nil {
			return fault.InEntries(err)
		}
		return nil
	case plan.Whole:
		return fault.New("WithLocked reaches into the whole value %s; lock all of it, or add WithSchema or WithGranular", n.Type)
	}
	var inner *plan.Node
	switch f := n.Field(s.name); {
	case n.Kind == plan.Map && !s.isEntries():
		inner = n.Entry(reflect.ValueOf(s.name))
	case n.Kind != plan.Struct || s.isEntries():
		return fault.New("WithLocked names a part that this %s does not have; correct the path", n.Type)
	case f == nil:
		return fault.InField(fault.New("WithLocked names this field, but %s has no such field; %s", n.Type, fault.Suggest(s.name, n.FieldNames())), s.name)
	case f.Access == shape.Inline:
		return check(f.Node, steps)
	default:
		inner = f.Node
	}
	if err := check(inner, rest); err != nil {
		return fault.InField(err, s.name)
	}
	return nil
}
