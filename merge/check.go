package merge

import (
	"reflect"
	"slices"

	"github.com/safereconcile/safereconcile/merge/internal/fieldpath"
	"github.com/safereconcile/safereconcile/merge/internal/schema"
)

// Report lists the fields of a type whose treatment by [Overlay] might surprise you.
// Its paths are sorted, and are written as an [Option] takes them.
//
// A recursive type is followed until it repeats. Nothing is listed inside a whole value
// or an interface. Inside a value that is replaced, only unexported fields are listed.
type Report struct {
	SkippedFields []string            // unexported fields, by their Go names
	WholeValues   []string            // replaced and copied as one, such as a Quantity
	ReplacedLists []string            // lists with no key
	Atomic        []string            // structs and maps that are replaced
	Sets          []string            // lists that merge as a union
	KeyedLists    map[string][]string // each list's key fields
}

// Check compiles T as [New] does, and reports how it merges. In a unit test, compare
// the report with the one that you expect. The test then fails when someone adds an
// unexported field or a list without a key.
func Check[T any](opts ...Option) (Report, error) {
	c, err := compile(reflect.TypeFor[T](), opts)
	if err != nil {
		return Report{}, publish(err)
	}
	r := Report{KeyedLists: map[string][]string{}}
	r.visit(c.schema, nil, nil, false)
	for _, paths := range [][]string{r.SkippedFields, r.WholeValues, r.ReplacedLists, r.Atomic, r.Sets} {
		slices.Sort(paths)
	}
	return r, nil
}

// visit records s and all below it. replaced says that something above it is replaced whole.
func (r *Report) visit(s *schema.Schema, path fieldpath.Path, enclosing []*schema.Schema, replaced bool) {
	switch at := path.String(); {
	case s.Kind == schema.Any:
		return
	case replaced:
	case s.Kind == schema.Leaf && s.Go.Whole:
		r.WholeValues = append(r.WholeValues, at)
	case s.IsSet():
		r.Sets = append(r.Sets, at)
	case s.Kind == schema.List && s.Keys == nil:
		r.ReplacedLists = append(r.ReplacedLists, at)
	case s.Kind == schema.List:
		for _, key := range s.Keys {
			r.KeyedLists[at] = append(r.KeyedLists[at], key.Name)
		}
	case s.Atomic && s.Kind != schema.Leaf:
		r.Atomic = append(r.Atomic, at)
	}
	if s.Kind == schema.Leaf || slices.Contains(enclosing, s) {
		return
	}
	enclosing, replaced = append(enclosing, s), replaced || s.Atomic || s.Kind == schema.List && s.Keys == nil
	for _, name := range s.Go.Skipped {
		r.SkippedFields = append(r.SkippedFields, append(path, fieldpath.Field(name)).String())
	}
	for name, f := range s.Fields {
		r.visit(f.Schema, append(path, fieldpath.Field(name)), enclosing, replaced)
	}
	r.visit(s.Values, append(path, fieldpath.Step{Kind: fieldpath.AllFields}), enclosing, replaced)
	if !s.IsSet() {
		r.visit(s.Elem, append(path, fieldpath.Step{Kind: fieldpath.AllEntries}), enclosing, replaced)
	}
}
