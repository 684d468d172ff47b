package crashtest

import (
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
		state = append(state, leaves(path, value, "home-1")...)
	}
	return state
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
		{name: "the namespace", first: "w/a: {host: a.home-1.svc}", got: "w/a: {host: a.crashtest-namespace.svc}"},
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
		{name: "an empty cloud and a nil one", first: "outside: {disks: []}", got: "outside: {disks: null}"},
		{name: "an object of one run only hides no other", first: "w/a: {size: 1}, w/b: {size: 1}", second: "w/a: {size: 1}",
			got: "w/a: {size: 1}, w/b: {size: 1}, w/c: {size: 1}", want: "w/c.size"},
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
			e.add(state(t, test.first))
			e.add(state(t, test.second))
			if got := strings.Join((&mismatch{e, state(t, test.got), test.early, true}).paths(), " "); got != test.want {
				t.Errorf("differences at %q, want %q", got, test.want)
			}
		})
	}
}
