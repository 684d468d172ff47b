package crashtest

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/google/go-cmp/cmp"
)

// node is a part of the state: a kind (" secrets"), an object ("/a"), a field (".data")
// or a value ("=x"). Names and values are alike so that one rule finds those that vary.
// Siblings have no order, and may repeat.
type node struct {
	key  string
	kids []node
}

const outsideKey = " outside"

var timestamp = regexp.MustCompile(`\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?`)

// toNodes converts decoded JSON, with times and the run's namespace made the same in every run.
func toNodes(value any, home string) (nodes []node) {
	plain := func(v any) string {
		return timestamp.ReplaceAllString(strings.ReplaceAll(fmt.Sprint(v), home, Namespace), "<time>")
	}
	switch value := value.(type) {
	case nil:
	case map[string]any:
		for name, field := range value {
			nodes = append(nodes, node{"." + plain(name), toNodes(field, home)})
		}
	case []any:
		for _, item := range value {
			// The name of a container or the type of a condition keeps its fields together.
			if fields, _ := item.(map[string]any); fields["name"] != nil {
				item = map[string]any{plain(fields["name"]): item}
			} else if fields["type"] != nil {
				item = map[string]any{plain(fields["type"]): item}
			}
			nodes = append(nodes, toNodes(item, home)...)
		}
	default:
		nodes = []node{{key: "=" + plain(value)}}
	}
	return nodes
}

// fact is one value in the state. Values may trade places within a pool, which is the
// path without the names of objects: a fault changes which object comes first, and so
// which gets the first address or ID.
type fact struct{ path, pool, value string }

// expectation is the state at the end of a stage, less what differs among the runs without faults.
type expectation struct {
	ignored []*regexp.Regexp
	runs    [][]node
	steady  map[string]map[string]bool // Under these paths, any other key counts as *.
	erratic map[string]int             // These paths do not even have as many values in each run.
	facts   []fact
}

func (e *expectation) add(state []node) {
	e.runs, e.steady, e.erratic = append(e.runs, state), map[string]map[string]bool{}, nil
	e.findSteady("", e.runs)
	erratic := map[string]int{}
	for _, other := range e.runs {
		maps.Copy(erratic, surplus(e.flatten(state), e.flatten(other), func(f fact) string { return f.path }))
	}
	e.erratic = erratic
	e.facts = e.flatten(state)
}

// findSteady takes the nodes that each run has under path.
func (e *expectation) findSteady(path string, runs [][]node) {
	steady := map[string]bool{}
	for _, n := range runs[0] {
		lacks := func(run []node) bool { return !slices.ContainsFunc(run, func(o node) bool { return o.key == n.key }) }
		steady[n.key] = !slices.ContainsFunc(runs, lacks)
	}
	allSteady := func(run []node) bool { return !slices.ContainsFunc(run, func(n node) bool { return !steady[n.key] }) }
	if !slices.ContainsFunc(runs, allSteady) {
		e.steady[path] = steady
	}
	kids := map[string][][]node{}
	for i, run := range runs {
		for _, n := range run {
			key := e.key(path, n)
			if kids[key] == nil {
				kids[key] = make([][]node, len(runs))
			}
			kids[key][i] = append(kids[key][i], n.kids...)
		}
	}
	for key, runs := range kids {
		e.findSteady(path+key, runs)
	}
}

func (e *expectation) key(path string, n node) string {
	if steady, varies := e.steady[path]; varies && !steady[n.key] {
		return n.key[:1] + "*"
	}
	return n.key
}

func (e *expectation) ignores(path string) bool {
	return e.erratic[path] != 0 || slices.ContainsFunc(e.ignored, func(p *regexp.Regexp) bool { return p.MatchString(path) })
}

func (e *expectation) flatten(state []node) (facts []fact) {
	var walk func(path, pool string, nodes []node)
	walk = func(path, pool string, nodes []node) {
		for _, n := range nodes {
			key := e.key(path, n)
			isObject := func(kind node) bool { return kind.key != outsideKey && kind.kids[0].key[1:] == key[1:] }
			switch {
			case key[0] == '=':
				facts = append(facts, fact{path[1:], pool, key[1:]})
			case pool == outsideKey:
				facts = append(facts, fact{path[1:] + key, path + key, ""}) // A set of names has no values.
				walk(path+key, pool, n.kids)
			case path != "" && slices.ContainsFunc(state, isObject):
				walk(path+key, pool+"*", n.kids)
			default:
				walk(path+key, pool+key, n.kids)
			}
		}
	}
	walk("", "", state)
	return slices.DeleteFunc(facts, func(f fact) bool { return e.ignores(f.path) })
}

// surplus returns how many more facts got has than want, for each key where that is not zero.
func surplus[K comparable](want, got []fact, key func(fact) K) map[K]int {
	count := map[K]int{}
	for _, f := range got {
		count[key(f)]++
	}
	for _, f := range want {
		count[key(f)]--
	}
	maps.DeleteFunc(count, func(_ K, n int) bool { return n == 0 })
	return count
}

// differences returns the paths at which got is not as wanted. With onlyExtra, got may
// lack things and have other values.
func differences(want, got []fact, onlyExtra bool) []string {
	paths := surplus(want, got, func(f fact) string { return f.path })
	maps.DeleteFunc(paths, func(_ string, n int) bool { return onlyExtra && n < 0 })
	pooled := func(f fact) fact { return fact{pool: f.pool, value: f.value} }
	values := surplus(want, got, pooled)
	for f := range surplus(want, got, func(f fact) fact { return f }) {
		if values[pooled(f)] != 0 && !onlyExtra {
			paths[f.path]++
		}
	}
	return slices.Sorted(maps.Keys(paths))
}

// mismatch is a state that may not be the expected one. A run that went on early may
// have skipped work, so it must only finish its deletions, and end with nothing extra.
type mismatch struct {
	want        *expectation
	got         []node
	early, last bool
}

func (m *mismatch) paths() []string {
	return slices.DeleteFunc(differences(m.want.facts, m.want.flatten(m.got), m.early), func(path string) bool {
		return m.early && !m.last && !strings.HasSuffix(path, ".metadata.deletionTimestamp")
	})
}

func (m *mismatch) Error() string {
	paths := m.paths()
	shown := paths[:min(len(paths), 12)]
	table := func(facts []fact) map[string]string {
		rows := map[string]string{}
		for _, f := range slices.SortedFunc(slices.Values(facts), func(a, b fact) int { return strings.Compare(a.value, b.value) }) {
			if slices.Contains(shown, f.path) {
				rows[f.path] = strings.TrimPrefix(rows[f.path]+", "+f.value, ", ")
			}
		}
		return rows
	}
	return fmt.Sprintf("the state differs (-without faults +with; %d of %d paths):\n%s",
		len(shown), len(paths), cmp.Diff(table(m.want.facts), table(m.want.flatten(m.got))))
}
