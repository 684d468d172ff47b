package merge

import (
	"reflect"
	"slices"
	"strings"

	"github.com/safereconcile/safereconcile/merge/internal/plan"
)

// Report says, by path, how [Overlay] treats the fields of a type where that
// might surprise. Paths are sorted, and are written as an [Option] takes them.
// A recursive type is followed until it recurs. Nothing is listed inside a whole
// value or an interface, and only private fields inside what is replaced.
type Report struct {
	SkippedFields []string            // private fields, by their Go names
	WholeValues   []string            // copied, never entered
	ReplacedLists []string            // lists with no key
	Atomic        []string            // structs and maps that are replaced
	Sets          []string            // lists that merge as a union
	KeyedLists    map[string][]string // each list's key fields
}

// Check compiles T as [New] does, and reports how it merges. Compare the report
// with a known one in a unit test, and a new private field or a list that lacks
// its key fails the test instead of surprising a user.
func Check[T any](opts ...Option) (Report, error) {
	n, err := planFor(reflect.TypeFor[T](), opts)
	if err != nil {
		return Report{}, publish(err)
	}
	c := reporter{Report: Report{KeyedLists: map[string][]string{}}, inside: map[*plan.Node]bool{}}
	c.visit(n, "", false)
	for _, paths := range [][]string{c.SkippedFields, c.WholeValues, c.ReplacedLists, c.Atomic, c.Sets} {
		slices.Sort(paths)
	}
	return c.Report, nil
}

type reporter struct {
	Report
	inside map[*plan.Node]bool
}

func (c *reporter) visit(n *plan.Node, path string, replaced bool) {
	if n = n.Target(); n.Twin != nil {
		n = n.Twin
	}
	if !replaced {
		c.record(n, path)
	}
	if c.inside[n] {
		return
	}
	c.inside[n] = true
	defer delete(c.inside, n)

	replaced = replaced || n.Atomic || n.Kind == plan.List
	switch n.Kind {
	case plan.List, plan.KeyedList:
		c.visit(n.Elem, path+"[]", replaced)
	case plan.Map:
		c.visit(n.Elem, join(path, "*"), replaced)
		for key, entry := range n.NamedEntries() {
			c.visit(entry, join(path, key), replaced)
		}
	case plan.Struct:
		for _, name := range n.Skipped {
			c.SkippedFields = append(c.SkippedFields, join(path, name))
		}
		for _, f := range n.Fields {
			c.visit(f.Node, join(path, f.Step()), replaced)
		}
	}
}

func (c *reporter) record(n *plan.Node, path string) {
	switch {
	case n.Atomic:
		c.Atomic = append(c.Atomic, path)
	case n.Kind == plan.Whole:
		c.WholeValues = append(c.WholeValues, path)
	case n.Kind == plan.List:
		c.ReplacedLists = append(c.ReplacedLists, path)
	case n.Kind == plan.Set:
		c.Sets = append(c.Sets, path)
	case n.Kind == plan.KeyedList:
		for _, key := range n.Keys {
			c.KeyedLists[path] = append(c.KeyedLists[path], key.Name)
		}
	}
}

func join(path, name string) string {
	name = strings.ReplaceAll(name, ".", `\.`)
	if path == "" || name == "" {
		return path + name
	}
	return path + "." + name
}
