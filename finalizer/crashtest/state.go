package crashtest

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/google/go-cmp/cmp"
)

// leaf is the way to one value: {"secrets", "/a", ".data", ".key", "=x"}. Names and
// values are alike, so that one rule finds those that vary. A state is a bag of leaves.
type leaf []string

const outsideRoot = "outside"

var timestamp = regexp.MustCompile(`\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?`)

// leaves takes decoded JSON, and makes times and the run's namespace the same in every run.
func leaves(path leaf, value any, home string) (state []leaf) {
	then := func(mark string, key any) leaf {
		return append(slices.Clip(path), mark+timestamp.ReplaceAllString(strings.ReplaceAll(fmt.Sprint(key), home, Namespace), "<time>"))
	}
	switch value := value.(type) {
	case nil:
	case map[string]any:
		for name, field := range value {
			state = append(state, leaves(then(".", name), field, home)...)
			if path[0] == outsideRoot {
				state = append(state, append(then(".", name), "=")) // A set of names has no values.
			}
		}
	case []any:
		for _, item := range value {
			// The name of a container or the type of a condition keeps its fields together.
			at := path
			if fields, _ := item.(map[string]any); fields["name"] != nil {
				at = then(".", fields["name"])
			} else if fields["type"] != nil {
				at = then(".", fields["type"])
			}
			state = append(state, leaves(at, item, home)...)
		}
	default:
		state = []leaf{then("=", value)}
	}
	return state
}

// fact is a leaf as it is compared. Values may trade places within a pool, which is the
// path without the names of objects: a fault changes which object comes first, and so
// which gets the first address or ID.
type fact struct{ path, pool, value string }

// expectation is the state at the end of a stage, less what differs among the runs without faults.
type expectation struct {
	ignored []*regexp.Regexp
	runs    [][]leaf
	// Each is a set of runs, as bits: those that have a path, and those that have a key
	// under it which another lacks. Where all have such keys, they count as *.
	has, odd map[string]int
	erratic  map[string]int // Paths that do not even have as many values in each run.
	facts    []fact
}

func (e *expectation) add(state []leaf) {
	e.runs, e.has, e.odd, e.erratic = append(e.runs, state), map[string]int{}, map[string]int{}, nil
	for depth, deeper := 0, true; deeper; depth++ {
		parents := map[string]string{}
		for i, run := range e.runs {
			for _, l := range run {
				if depth < len(l) {
					parent := strings.Join(e.masked(l[:depth]), "")
					parents[parent+l[depth]] = parent
					e.has[parent+l[depth]] |= 1 << i
				}
			}
		}
		for path, parent := range parents {
			if !e.inAll(e.has[path]) {
				e.odd[parent] |= e.has[path]
			}
		}
		deeper = len(parents) > 0
	}
	erratic := map[string]int{}
	for _, other := range e.runs {
		maps.Copy(erratic, surplus(e.read(state), e.read(other), func(f fact) string { return f.path }))
	}
	e.erratic = erratic
	e.facts = e.read(state)
}

func (e *expectation) inAll(runs int) bool { return runs > 0 && runs == 1<<len(e.runs)-1 }

func (e *expectation) masked(l leaf) (masked leaf) {
	path := ""
	for _, key := range l {
		if e.inAll(e.odd[path]) && !e.inAll(e.has[path+key]) {
			key = key[:1] + "*"
		}
		masked, path = append(masked, key), path+key
	}
	return masked
}

func (e *expectation) ignores(path string) bool {
	return e.erratic[path] != 0 || slices.ContainsFunc(e.ignored, func(p *regexp.Regexp) bool { return p.MatchString(path) })
}

func (e *expectation) read(state []leaf) (facts []fact) {
	isName := map[string]bool{}
	for _, l := range state {
		isName[l[1][1:]] = isName[l[1][1:]] || l[0] != outsideRoot
	}
	for _, l := range state {
		l = e.masked(l)
		f := fact{strings.Join(l[:len(l)-1], ""), l[0], l[len(l)-1][1:]}
		for _, key := range l[1 : len(l)-1] {
			if l[0] != outsideRoot && !isName[key[1:]] {
				f.pool += key
			}
		}
		if !e.ignores(f.path) {
			facts = append(facts, f)
		}
	}
	return facts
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
	pooled := surplus(want, got, func(f fact) fact { return fact{"", f.pool, f.value} })
	for f := range surplus(want, got, func(f fact) fact { return f }) {
		if pooled[fact{"", f.pool, f.value}] != 0 && !onlyExtra {
			paths[f.path]++
		}
	}
	return slices.Sorted(maps.Keys(paths))
}

// mismatch is a state that may not be the expected one. A run that went on early may
// have skipped work, so it must only finish its deletions, and end with nothing extra.
type mismatch struct {
	want        *expectation
	got         []leaf
	early, last bool
}

func (m *mismatch) paths() []string {
	return slices.DeleteFunc(differences(m.want.facts, m.want.read(m.got), m.early), func(path string) bool {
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
		len(shown), len(paths), cmp.Diff(table(m.want.facts), table(m.want.read(m.got))))
}
