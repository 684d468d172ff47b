package crashtest

import (
	"fmt"
	"maps"
	"math/bits"
	"regexp"
	"slices"
	"strings"
)

// leaf is the path to one value, followed by the value: {"secrets", "/a", ".data", ".key", "=x"}. Names and
// values have the same form, so that one rule finds those that vary. A state is an unordered list of leaves.
type leaf []string

const outsideRoot = "outside"

// leaves returns the leaves of decoded JSON. It passes each name and value through normalize.
func leaves(path leaf, value any, normalize func(string) string) (state []leaf) {
	then := func(mark string, key any) leaf { return append(slices.Clip(path), mark+normalize(fmt.Sprint(key))) }
	// Outside the cluster, a name or an item counts even if JSON shows nothing in it.
	add := func(at leaf, value any) {
		below := leaves(at, value, normalize)
		if below == nil && path[0] == outsideRoot {
			below = []leaf{append(slices.Clip(at), "=")}
		}
		state = append(state, below...)
	}
	switch value := value.(type) {
	case nil:
	case map[string]any:
		for name, field := range value {
			add(then(".", name), field)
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
			add(at, item)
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

// expectation is the state at the end of a stage, less the identifiers that differ among the baseline runs.
type expectation struct {
	ignored patterns
	runs    []outcome
	// These map a path to a set of runs, with one bit for each run. withPath has the runs that contain the path.
	// withIdentifier has the runs with an identifier just below it. If that is all runs, the identifiers count as *.
	withPath, withIdentifier map[string]int
	facts                    []fact
	confirmed                bool // sweep.confirm has already made its runs for this stage.
}

// manyDigits matches an address, a port or a time, which two runs may share by chance.
var manyDigits = regexp.MustCompile(`(\d.*){4}`)

// add takes in the outcome of a baseline run. An identifier is new in each run. So a value that
// some runs share and others lack is an outcome, and is not masked.
func (e *expectation) add(done outcome) {
	e.runs, e.withPath, e.withIdentifier = append(e.runs, done), map[string]int{}, map[string]int{}
	for depth, deeper := 0, true; deeper; depth++ {
		parents := map[string]string{}
		for i, run := range e.runs {
			for _, l := range run.state {
				if depth < len(l) {
					parent := strings.Join(e.masked(l[:depth]), "")
					parents[parent+l[depth]] = parent
					e.withPath[parent+l[depth]] |= 1 << i
				}
			}
		}
		for path, parent := range parents {
			runs := e.withPath[path]
			if !e.inAll(runs) && (bits.OnesCount(uint(runs)) == 1 || manyDigits.MatchString(path[len(parent):])) {
				e.withIdentifier[parent] |= runs
			}
		}
		deeper = len(parents) > 0
	}
	e.facts = e.read(done.state)
}

func (e *expectation) inAll(runs int) bool { return runs > 0 && runs == 1<<len(e.runs)-1 }

// masked replaces the identifiers in l with *.
func (e *expectation) masked(l leaf) (masked leaf) {
	path := ""
	for _, key := range l {
		if e.inAll(e.withIdentifier[path]) && !e.inAll(e.withPath[path+key]) {
			key = key[:1] + "*"
		}
		masked, path = append(masked, key), path+key
	}
	return masked
}

// read returns the facts of a state, with identifiers masked and without the ignored paths.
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
		if !e.ignored.match(f.path) {
			facts = append(facts, f)
		}
	}
	return facts
}

// surplus returns how many more items got has than want, for each key where that is not zero.
func surplus[T any, K comparable](want, got []T, key func(T) K) map[K]int {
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
