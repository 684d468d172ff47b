package crashtest

import (
	"errors"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

// state reads YAML whose keys are "outside" or the labels of objects.
func state(t *testing.T, document string) (state []leaf) {
	var parts map[string]any
	if err := yaml.Unmarshal([]byte("{"+document+"}"), &parts); err != nil {
		t.Fatal(err)
	}
	for label, value := range parts {
		path := leaf{label}
		if kind, name, ok := strings.Cut(label, "/"); ok {
			path = leaf{kind, "/" + name}
		}
		state = append(state, leaves(path, value, normalize)...)
	}
	return state
}

func differingPaths(c comparison, state []leaf) string {
	m := &mismatch{}
	errors.As(c.check(state), &m)
	return strings.Join(m.paths, " ")
}

func TestComparison(t *testing.T) {
	for _, test := range []struct {
		name, first, second, got, want string // second defaults to first.
		ignore                         string
		early                          bool
	}{
		{name: "a changed value", first: "w/a: {size: 1}", got: "w/a: {size: 2}", want: "w/a.size"},
		{name: "a missing object", first: "w/a: {size: 1}, w/b: {size: 1}", got: "w/a: {size: 1}", want: "w/b.size"},
		{name: "an extra kind", first: "w/a: {size: 1}", got: "w/a: {size: 1}, s/a: {size: 1}", want: "s/a.size"},
		{name: "times", first: "w/a: {m: 'since 2024-01-01T10:00:00Z'}", got: "w/a: {m: 'since 2025-02-02T11:11:11.5Z'}"},
		{name: "the namespace", first: "w/a: {host: a.crashtest-x7k2p9qzb.svc}", got: "w/a: {host: a.crashtest-namespace.svc}"},
		{name: "the order of a list", first: "w/a: {f: [p, q]}", got: "w/a: {f: [q, p]}"},
		{name: "a repeat in a list", first: "w/a: {f: [p]}", got: "w/a: {f: [p, p]}", want: "w/a.f"},
		{name: "conditions that swap their status", first: "w/a: {c: [{type: R, s: 1}, {type: D, s: 0}]}",
			got: "w/a: {c: [{type: R, s: 0}, {type: D, s: 1}]}", want: "w/a.c.D.s w/a.c.R.s"},
		{name: "objects that swap addresses", first: "w/a: {ip: 1}, w/b: {ip: 2}, outside: {vm1: a, vm2: b}",
			got: "w/a: {ip: 2}, w/b: {ip: 1}, outside: {vm1: b, vm2: a}"},
		{name: "objects with one address", first: "w/a: {ip: 1}, w/b: {ip: 2}", got: "w/a: {ip: 1}, w/b: {ip: 1}", want: "w/b.ip"},
		{name: "a value that varies", first: "w/a: {id: 1}", second: "w/a: {id: 2}", got: "w/a: {id: 3}"},
		{name: "a value that varies is missing", first: "w/a: {id: 1}", second: "w/a: {id: 2}", got: "w/a: {}", want: "w/a.id"},
		{name: "generated names", first: "w/p: {size: 1}", second: "w/q: {size: 1}", got: "w/r: {size: 1}"},
		{name: "a wrong value under a generated name", first: "w/p: {size: 1}", second: "w/q: {size: 1}", got: "w/r: {size: 2}", want: "w/*.size"},
		{name: "a generated namespace", first: "w in p/a: {size: 1}", second: "w in q/a: {size: 1}", got: "w in r/a: {size: 1}"},
		{name: "a leak in a set of random IDs", first: "outside: {p: {}}", second: "outside: {q: {}}", got: "outside: {r: {}, s: {}}", want: "outside.*"},
		{name: "a leak in a list of items with no exported field", first: "outside: [{}]", got: "outside: [{}, {}]", want: "outside"},
		{name: "an empty cloud and a nil one", first: "outside: {disks: []}", got: "outside: {disks: null}"},
		{name: "UIDs", first: "w/a: {of: 0a1b2c3d-0000-4000-8000-000000000001}", got: "w/a: {of: 0a1b2c3d-0000-4000-8000-000000000002}"},
		{name: "an ignored field", ignore: "status.try", first: "w/a: {status: {try: 1, trying: 1}}", got: "w/a: {status: {try: 2, trying: 2}}", want: "w/a.status.trying"},
		{name: "an ignored pattern", ignore: " w/*.size ", first: "w/a: {size: 1}, s/a: {size: 1}", got: "w/a: {size: 2}, s/a: {size: 2}", want: "s/a.size"},
		{name: "skipped work", early: true, first: "outside: {a: 2, b: 2}", got: "outside: {a: 1}"},
		{name: "a leak beside skipped work", early: true, first: "outside: {a: 2}", got: "outside: {b: 1}", want: "outside.b"},
	} {
		t.Run(test.name, func(t *testing.T) {
			var s settings
			if test.ignore != "" {
				WithIgnore(test.ignore).apply(&s)
			}
			if test.second == "" {
				test.second = test.first
			}
			e := &expectation{ignored: s.ignored}
			e.add(outcome{state: state(t, test.first)})
			e.add(outcome{state: state(t, test.second)})
			if got := differingPaths(comparison{want: e, onlyExtra: test.early}, state(t, test.got)); got != test.want {
				t.Errorf("differences at %q, want %q", got, test.want)
			}
		})
	}
}

func TestIdentifiersAreToldFromOutcomes(t *testing.T) {
	for _, test := range []struct {
		name string
		runs []string
		want string // The paths at which the first run differs from the last.
	}{
		{"a counter of IDs", []string{"w/a: {id: 1}", "w/a: {id: 2}", "w/a: {id: 3}"}, ""},
		{"random letters", []string{"w/a: {key: xq}", "w/a: {key: pz}", "w/a: {key: mm}"}, ""},
		{"an address that comes twice", []string{"w/a: {ip: 10.0.0.7}", "w/a: {ip: 10.0.0.7}", "w/a: {ip: 10.0.0.9}"}, ""},
		{"values that trade places", []string{"w/a: {n: 1}, w/b: {n: 2}", "w/a: {n: 1}, w/b: {n: 2}", "w/a: {n: 2}, w/b: {n: 1}"}, ""},
		{"a phase", []string{"w/a: {phase: Failed}", "w/a: {phase: Ready}", "w/a: {phase: Ready}"}, "w/a.phase"},
		{"a number", []string{"w/a: {ready: 3}", "w/a: {ready: 3}", "w/a: {ready: 0}"}, "w/a.ready"},
		{"a field of one run", []string{"w/a: {size: 1, error: x}", "w/a: {size: 1}"}, "w/a.error"},
		{"an object of one run", []string{"w/a: {size: 1}, w/b: {size: 1}", "w/a: {size: 1}"}, "w/b.size"},
		{"one more generated name", []string{"w/p: {size: 1}, w/q: {size: 1}", "w/r: {size: 1}"}, "w/*.size"},
	} {
		e := &expectation{}
		for _, run := range test.runs {
			e.add(outcome{state: state(t, run)})
		}
		if got := differingPaths(comparison{want: e}, e.runs[0].state); got != test.want {
			t.Errorf("%s: differences at %q, want %q", test.name, got, test.want)
		}
	}
}
