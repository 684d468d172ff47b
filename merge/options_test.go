package merge_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/safereconcile/safereconcile/merge"
)

type cluster struct {
	Pools    []pool                 `json:"pools"`
	Spares   []pool                 `json:"spares"`
	ByZone   map[string]pool        `json:"byZone"`
	Ports    []corev1.ContainerPort `json:"ports" patchMergeKey:"containerPort"`
	Features []string               `json:"features" patchStrategy:"merge"`
	Limits   map[string]int         `json:"limits" patchStrategy:"replace"`
	Selector *metav1.LabelSelector  `json:"selector"`
	Backup   backup                 `json:"backup"`
}

type pool struct {
	Name  string             `json:"name"`
	Size  *resource.Quantity `json:"size"`
	Zones []string           `json:"zones"`
}

type backup struct {
	Kind     string  `json:"kind"`
	Schedule string  `json:"schedule"`
	S3       *string `json:"s3"`
	Disk     *string `json:"disk"`
}

func TestTags(t *testing.T) {
	checkOverlay[cluster](t,
		`{ports: [{containerPort: 53}], features: [a], limits: {a: 1}, pools: [{name: a}]}`,
		`{ports: [{containerPort: 53, protocol: UDP}], features: [b], limits: {b: 1}, pools: [{name: b}]}`,
		`{ports: [{containerPort: 53}, {containerPort: 53, protocol: UDP}], features: [a, b], limits: {b: 1}, pools: [{name: b}]}`)
}

func TestOptions(t *testing.T) {
	type options = []merge.Option
	byName := merge.WithKey("pools", "name")
	kinds := merge.WithDiscriminator("backup", "kind", map[string]string{"S3": "s3", "Disk": "disk"})
	for _, c := range []struct {
		name              string
		opts              options
		base, layer, want string
	}{
		{name: "a key holds at its path alone", opts: options{byName},
			base: `{pools: [{name: a}], spares: [{name: a}]}`, layer: `{pools: [{name: b}], spares: [{name: b}]}`,
			want: `{pools: [{name: a}, {name: b}], spares: [{name: b}]}`},
		{name: "a set within entries", opts: options{byName, merge.WithSet("pools[].zones")},
			base: `{pools: [{name: a, zones: [p]}]}`, layer: `{pools: [{name: a, zones: [q, p]}]}`, want: `{pools: [{name: a, zones: [p, q]}]}`},
		{name: "all entries of a map", opts: options{merge.WithSet("byZone.*.zones")},
			base: `{byZone: {k: {zones: [p]}}}`, layer: `{byZone: {k: {zones: [q]}}}`, want: `{byZone: {k: {zones: [p, q]}}}`},
		{name: "one entry of a map", opts: options{merge.WithSet(`byZone.a\.b.zones`)},
			base: `{byZone: {a.b: {zones: [p]}, k: {zones: [p]}}}`, layer: `{byZone: {a.b: {zones: [q]}, k: {zones: [q]}}}`,
			want: `{byZone: {a.b: {zones: [p, q]}, k: {zones: [q]}}}`},
		{name: "a named entry is still one of all", opts: options{merge.WithSet("byZone.*.zones"), merge.WithOneOf("byZone.k", "name", "size")},
			base: `{byZone: {k: {name: a, zones: [p]}}}`, layer: `{byZone: {k: {size: 1Gi, zones: [q]}}}`, want: `{byZone: {k: {size: 1Gi, zones: [p, q]}}}`},
		{name: "a name comes before *", opts: options{merge.WithSet("byZone.*.zones"), merge.WithReplace("byZone.k.zones")},
			base: `{byZone: {j: {zones: [p]}, k: {zones: [p]}}}`, layer: `{byZone: {j: {zones: [q]}, k: {zones: [q]}}}`,
			want: `{byZone: {j: {zones: [p, q]}, k: {zones: [q]}}}`},
		{name: "a key with a protocol", opts: options{merge.WithKey("ports", "containerPort", "protocol")},
			base: `{ports: [{containerPort: 1, protocol: TCP}]}`, layer: `{ports: [{containerPort: 1, name: a}, {containerPort: 1, protocol: UDP}]}`,
			want: `{ports: [{containerPort: 1, protocol: TCP, name: a}, {containerPort: 1, protocol: UDP}]}`},
		{name: "an option comes before a tag", opts: options{merge.WithReplace("features")},
			base: `{features: [a]}`, layer: `{features: [b]}`, want: `{features: [b]}`},
		{name: "an atomic struct", opts: options{merge.WithReplace("backup")},
			base: `{backup: {schedule: s}}`, layer: `{backup: {disk: d}}`, want: `{backup: {disk: d}}`},
		{name: "atomic entries", opts: options{byName, merge.WithReplace("pools[]")},
			base: `{pools: [{name: a, zones: [p]}, {name: b}]}`, layer: `{pools: [{name: a}]}`, want: `{pools: [{name: a}, {name: b}]}`},
		{name: "a one-of", opts: options{merge.WithOneOf("backup", "s3", "disk")},
			base: `{backup: {schedule: s, s3: b}}`, layer: `{backup: {disk: d}}`, want: `{backup: {schedule: s, disk: d}}`},
		{name: "a discriminator", opts: options{kinds},
			base: `{backup: {kind: S3, schedule: s, s3: b}}`, layer: `{backup: {kind: None}}`, want: `{backup: {kind: None, schedule: s}}`},
		{name: "a member corrects it", opts: options{kinds},
			base: `{backup: {kind: S3, s3: b}}`, layer: `{backup: {disk: d}}`, want: `{backup: {kind: Disk, disk: d}}`},
	} {
		t.Run(c.name, func(t *testing.T) {
			checks := []checker{checkOverlay[cluster], overlayUntyped, checkPatch[cluster], patchUntyped}
			for _, check := range checks {
				check(t, c.base, c.layer, c.want, c.opts...)
			}
		})
	}
}

// Plans are cached, so each part of an option must be in the cache's key.
func TestOptionsThatDifferInOnePartShareNoPlan(t *testing.T) {
	const base, layer = `{backup: {kind: a, schedule: s, s3: b}}`, `{backup: {disk: d}}`
	checkOverlay[cluster](t, base, layer, `{backup: {kind: a, schedule: s, disk: d}}`, merge.WithOneOf("backup", "disk", "s3"))
	checkOverlay[cluster](t, base, layer, `{backup: {kind: a, s3: b, disk: d}}`, merge.WithOneOf("backup", "disk", "schedule"))
	for _, key := range []string{"name", "size"} {
		report, err := merge.Check[cluster](merge.WithKey("pools", key))
		must(t, err)
		assertIdentical(t, report.KeyedLists["pools"], []string{key})
	}
}

func TestOptionsReachIntoBuiltinTypes(t *testing.T) {
	overlayPod(t, `{containers: [{name: a, args: [p]}]}`, `{containers: [{name: a, args: [q]}]}`,
		`{containers: [{name: a, args: [p, q]}]}`, merge.WithSet("containers.args"))
}

func TestOneListOfAMapIsReplacedAndTheOthersKeyed(t *testing.T) {
	checkOverlay[map[string][]pool](t, `{j: [{name: a}], k: [{name: a}]}`, `{j: [{name: b}], k: [{name: b}]}`,
		`{j: [{name: a}, {name: b}], k: [{name: b}]}`, merge.WithKey("*", "name"), merge.WithSet("*.zones"), merge.WithReplace("k"))
}

func TestUnstructuredKeysByPath(t *testing.T) {
	opts := []merge.Option{merge.WithKey("spec.claims", "metadata.name"), merge.WithKey("spec.other", "name")}
	for _, check := range []checker{checkOverlay[*unstructured.Unstructured], checkPatch[*unstructured.Unstructured]} {
		check(t, `{kind: K, spec: {claims: [{metadata: {name: a}, p: 1}]}}`,
			`{kind: K, spec: {claims: [{metadata: {name: b}}, {metadata: {name: a}, q: 2}], other: {k: 1}}}`,
			`{kind: K, spec: {claims: [{metadata: {name: a}, p: 1, q: 2}, {metadata: {name: b}}], other: {k: 1}}}`, opts...)
	}
	_, err := merge.Overlay(nil, decode[*unstructured.Unstructured](t, `{kind: K, spec: {other: [{name: a}, {p: 1}]}}`), opts...)
	assertError(t, err, "spec.other[1]", `add "name"`)
}

func TestOptionsThatCannotWork(t *testing.T) {
	for _, c := range []struct {
		opt          merge.Option
		path, reason string
	}{
		{merge.WithKey("pool", "name"), "pool", `did you mean "pools"?`},
		{merge.WithKey("pools", "Name"), "pools[].Name", `did you mean "name"?`},
		{merge.WithKey("pools", "zones"), "pools[].zones", "cannot be a key"},
		{merge.WithKey("pools"), "", "no key is given"},
		{merge.WithKey("backup", "kind"), "backup", "as a list"},
		{merge.WithKey("features", "name"), "features[]", "use WithSet"},
		{merge.WithKey("pools[0]", "name"), "", "only WithLocked"},
		{merge.WithKey("pools[", "name"), "", "malformed"},
		{merge.WithSet("pools"), "pools", "cannot be a set"},
		{merge.WithSet("pools.zones"), "pools", "give the list a key"},
		{merge.WithReplace("backup.kind.more"), "backup.kind", "does not have"},
		{merge.WithReplace("byZone.*.size.Format"), "byZone.*.size", "whole value"},
		{merge.WithReplace("byZone.*.missing"), "byZone.*.missing", "no such field"},
		{merge.WithReplace("spares"), "spares", "another option"},
		{merge.WithOneOf("backup", "s3", "disc"), "backup.disc", `did you mean "disk"?`},
		{merge.WithOneOf("backup", "s3"), "", "at least two"},
		{merge.WithDiscriminator("", "backup", map[string]string{"A": "pools"}), "backup", "cannot be a discriminator"},
		{merge.WithGranular("pools"), "pools", "use WithKey or WithSet"},
		{merge.WithOverlayOrder("pools"), "pools", "replaced whole"},
		{merge.WithOverlayOrder("backup"), "backup", "as a list"},
		{merge.WithSchema[pool]("backup"), "backup", "has a type already"},
		{merge.WithSchema[int]("limits"), "", "no exported fields"},
		{merge.WithEntered[token](), "", "no exported fields"},
	} {
		_, err := merge.New[cluster](merge.WithKey("spares", "name"), c.opt)
		assertError(t, err, c.path, c.reason)
	}
}

func TestTypesThatCannotWork(t *testing.T) {
	type endless []endless
	errorOf := func(_ merge.Report, err error) error { return err }
	assertError(t, errorOf(merge.Check[[]pool]()), "", "use a struct, a map or a pointer")
	assertError(t, errorOf(merge.Check[any]()), "", "use a struct, a map or a pointer")
	assertError(t, errorOf(merge.Check[struct{ *promoted }]()), "", "export that type")
	must(t, errorOf(merge.Check[struct{ E endless }]()))

	type mistagged struct {
		Pools []pool `patchMergeKey:"id"`
	}
	assertError(t, errorOf(merge.Check[mistagged]()), "Pools[].id", "no such field")
	must(t, errorOf(merge.Check[mistagged](merge.WithKey("Pools", "name"))))
}

func TestCheck(t *testing.T) {
	type annotated struct {
		cluster
		Notes []mixed `json:"notes"`
		First mixed   `json:"first"`
	}
	got, err := merge.Check[*annotated](merge.WithKey("pools", "name"))
	must(t, err)
	assertIdentical(t, got, merge.Report{
		SkippedFields: []string{"first.note", "notes[].note"},
		WholeValues:   []string{"byZone.*.size", "pools[].size"},
		ReplacedLists: []string{"byZone.*.zones", "notes", "pools[].zones", "spares"},
		Atomic:        []string{"limits", "selector"},
		Sets:          []string{"features"},
		KeyedLists:    map[string][]string{"pools": {"name"}, "ports": {"containerPort", "protocol"}},
	})
	got, err = merge.Check[tree]()
	must(t, err)
	assertIdentical(t, got, merge.Report{KeyedLists: map[string][]string{"children": {"name"}}})
}

func TestKeysOfEveryType(t *testing.T) {
	type entry struct {
		Port   intstr.IntOrString `json:"port"`
		Weight float32            `json:"weight"`
		Shard  *uint8             `json:"shard"`
		Note   string             `json:"note"`
	}
	type lists struct {
		Entries []*entry            `json:"entries" patchMergeKey:"port,weight,shard"`
		Sizes   []resource.Quantity `json:"sizes" patchStrategy:"merge"`
	}
	for _, check := range []checker{checkOverlay[lists], checkPatch[lists]} {
		check(t, `{entries: [{port: 1, weight: 0.5, shard: 1}, {port: 1, weight: 2}], sizes: [500m]}`,
			`{entries: [{port: "1", weight: 2}, {port: 1, weight: 2, note: a}, {port: 1, weight: 0.5, shard: 1, note: b}], sizes: [0.5, 2]}`,
			`{entries: [{port: 1, weight: 0.5, shard: 1, note: b}, {port: 1, weight: 2, note: a}, {port: "1", weight: 2}], sizes: [500m, 2]}`)
	}
}

func TestOptionalDiscriminator(t *testing.T) {
	type source struct{ Kind, S3, Disk *string }
	checkOverlay[source](t, `{Kind: S3, S3: b}`, `{Disk: d}`, `{Kind: Disk, Disk: d}`,
		merge.WithDiscriminator("", "Kind", map[string]string{"S3": "S3", "Disk": "Disk"}))
}
