package merge_test

import (
	"encoding/json"
	"fmt"
	"math/big"
	"net"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/safereconcile/safereconcile/merge"
)

func assertIdentical[T any](t tester, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got  %+v\nwant %+v", got, want)
	}
}

// span has its own JSON form, and exported fields.
type span struct{ From, To int }

func (s span) MarshalJSON() ([]byte, error) { return json.Marshal([]int{s.From, s.To}) }

func (s *span) UnmarshalJSON(text []byte) error { return json.Unmarshal(text, &[]*int{&s.From, &s.To}) }

type token struct{ id int }

type copyable struct{ items []int }

func (c copyable) DeepCopy() copyable { return copyable{slices.Clone(c.items)} }

func TestWholeValuesAreCopiedAndNeverEntered(t *testing.T) {
	type values struct {
		Span     span
		Token    token
		Copyable copyable
		Big      *big.Int
		IP       net.IP
		Time     time.Time
		Quantity resource.Quantity
		Raw      runtime.RawExtension
		Any      any
	}
	base := values{Span: span{1, 2}, Token: token{1}, Big: big.NewInt(1), IP: net.IPv6loopback, Any: &span{1, 2}}
	overlay := values{
		span{To: 5}, token{2}, copyable{[]int{1}}, big.NewInt(1 << 40), net.IP{10, 0, 0, 1}, time.Now(),
		resource.MustParse("123456789012345678901234"), runtime.RawExtension{Raw: []byte("1")}, &span{To: 5},
	}
	for _, layers := range [][2]values{{base, overlay}, {overlay, {}}} {
		got, err := merge.Overlay(layers[0], layers[1])
		must(t, err)
		assertIdentical(t, got, overlay)
		assertDisjoint(t, got, base, overlay)
	}
}

// grade is an enum that is written as a letter.
type grade uint8

func (g grade) MarshalText() ([]byte, error) { return []byte{'a' + byte(g)}, nil }

func (g *grade) UnmarshalText(text []byte) error {
	*g = grade(text[0] - 'a')
	return nil
}

func TestBytesAreWhatJSONWritesAsBase64(t *testing.T) {
	type octet uint8
	type lists struct {
		Grades []grade `patchStrategy:"merge"`
		Octets []octet
	}
	for _, check := range []checker{checkOverlay[lists], checkPatch[lists]} {
		check(t, `{Grades: [c, a], Octets: YWFh}`, `{Grades: [b, a], Octets: YmI=}`, `{Grades: [c, a, b], Octets: YmI=}`)
	}
}

// words is a map that is written as one string.
type words map[string]bool

func (w *words) UnmarshalText(text []byte) error {
	*w = words{string(text): true}
	return nil
}

func TestPatchReplacesAMapThatDecodesItself(t *testing.T) {
	type holder struct{ Words words }
	got, err := merge.Patch(holder{words{"a": true}}, []byte("Words: b"))
	must(t, err)
	assertIdentical(t, got, holder{words{"b": true}})
}

func TestPointersInInterfacesAreFollowed(t *testing.T) {
	type holder struct {
		Exported fmt.Stringer
		private  fmt.Stringer
	}
	handle := big.NewInt(1)
	got, err := merge.Overlay(holder{handle, handle}, holder{})
	must(t, err)
	assertIdentical(t, got, holder{handle, handle})
	assertDisjoint(t, got.Exported, handle)
	if got.private != handle {
		t.Error("the private field lost its handle")
	}
}

func TestOwnJSONFormIsEnteredAtTheTopOrOnRequest(t *testing.T) {
	top, err := merge.Overlay(span{1, 2}, span{To: 5})
	must(t, err)
	assertIdentical(t, top, span{1, 5})

	type outer struct{ Span *span }
	asked, err := merge.Overlay(outer{&span{1, 2}}, outer{&span{To: 5}}, merge.WithEntered[span]())
	must(t, err)
	assertIdentical(t, asked, outer{&span{1, 5}})

	checkPatch[outer](t, `{Span: [1, 2]}`, `{Span: [3, 4]}`, `{Span: [3, 4]}`)
	checkPatch[outer](t, `{Span: [1, 2]}`, `{Span: {To: 4}}`, `{Span: [1, 4]}`, merge.WithEntered[span]())
}

type mixed struct {
	Name    string `json:"name"`
	Runtime string `json:"-"`
	note    *string
}

func TestPrivateFieldsAreTheBases(t *testing.T) {
	type holder struct {
		Value, Atomic mixed
		Pointer       *mixed
		Keyed         []mixed `patchMergeKey:"name"`
		Replaced      []mixed
		Map           map[string]mixed
		Any           any
	}
	ours, theirs := new(string), new(string)
	*theirs = "overlay"
	b, o := mixed{"a", "base", ours}, mixed{"b", "overlay", theirs}
	got, err := merge.Overlay(
		holder{Value: b, Atomic: b, Keyed: []mixed{b}},
		holder{o, o, &o, []mixed{o}, []mixed{o}, map[string]mixed{"k": o}, []any{o}},
		merge.WithReplace("Atomic"))
	must(t, err)
	both, bare := mixed{"b", "overlay", ours}, mixed{"b", "overlay", nil}
	assertIdentical(t, got, holder{both, both, &bare, []mixed{b, bare}, []mixed{bare}, map[string]mixed{"k": bare}, []any{bare}})
	if got.Value.note != ours {
		t.Error("the private field was not carried over by assignment")
	}
}

type guarded struct {
	sync.Mutex
	Name string
	hits int
}

func TestPrivateFieldsBesideALockComeOutZero(t *testing.T) {
	type holder struct {
		Pointer *guarded
		List    []guarded
	}
	base := &holder{&guarded{Name: "p", hits: 1}, []guarded{{Name: "l", hits: 1}}}
	base.List[0].Lock()
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Add(1)
	go func() { // for the race detector: neither lock nor counter may be read
		defer wg.Done()
		base.Pointer.Lock()
		base.Pointer.hits++
	}()

	want := &holder{&guarded{Name: "p"}, []guarded{{Name: "l"}}}
	for _, layers := range [][2]*holder{{base, nil}, {nil, base}, {base, base}} {
		got, err := merge.Overlay(layers[0], layers[1])
		must(t, err)
		assertIdentical(t, got, want)
	}
	got, err := merge.Patch(base.Pointer, []byte("Name: q"))
	must(t, err)
	assertIdentical(t, got, &guarded{Name: "q"})
}

type promoted struct{ Shown, Hidden string }

// Extra is exported so that it can be embedded by pointer.
type Extra struct{ Tags []string }

type embedding struct {
	promoted
	*Extra
	Hidden string
	Count  int64          `json:",string"`
	ByID   map[int]string `json:"byID"`
	Pair   [2]int
}

func TestFieldsAreThoseThatJSONSees(t *testing.T) {
	got, err := merge.Overlay(
		embedding{promoted: promoted{"base", "base"}, Extra: &Extra{[]string{"a"}}, Pair: [2]int{1, 2}},
		embedding{promoted: promoted{"overlay", "overlay"}, Extra: &Extra{[]string{"b"}}, Hidden: "overlay", Pair: [2]int{3}},
		merge.WithSet("Tags"))
	must(t, err)
	assertIdentical(t, got, embedding{promoted: promoted{"overlay", "base"}, Extra: &Extra{[]string{"a", "b"}}, Hidden: "overlay", Pair: [2]int{3}})

	got, err = merge.Patch(embedding{}, []byte(`{Shown: s, Hidden: h, Tags: [t], Count: "7", byID: {1: a}, Pair: [1]}`))
	must(t, err)
	assertIdentical(t, got, embedding{promoted{Shown: "s"}, &Extra{[]string{"t"}}, "h", 7, map[int]string{1: "a"}, [2]int{1}})

	_, err = merge.Patch(mixed{}, []byte(`Runtime: r`))
	assertError(t, err, "Runtime", "unknown field")
}

func TestUnlikeMapsInUntypedDataMerge(t *testing.T) {
	base := map[string]any{"labels": map[string]string{"a": "b"}, "count": 1}
	want := map[string]any{"labels": map[string]any{"a": "b", "c": "d"}, "count": 1}
	got, err := merge.Overlay(base, map[string]any{"labels": map[string]any{"c": "d"}})
	must(t, err)
	assertIdentical(t, got, want)
	got, err = merge.Patch(base, []byte("labels: {c: d}"))
	must(t, err)
	assertIdentical(t, got, want)
}

type tree struct {
	Name     string `json:"name"`
	Next     *tree  `json:"next,omitempty"`
	Children []tree `json:"children,omitempty" patchMergeKey:"name"`
}

func TestRecursiveTypes(t *testing.T) {
	for _, check := range []checker{checkOverlay[tree], checkPatch[tree]} {
		check(t, `{next: {name: a}, children: [{name: b, children: [{name: c}]}]}`,
			`{next: {next: {name: d}}, children: [{name: b, children: [{name: e}]}]}`,
			`{next: {name: a, next: {name: d}}, children: [{name: b, children: [{name: c}, {name: e}]}]}`)
	}
}

func TestRecursiveTypeWithAnAtomicField(t *testing.T) {
	type route struct {
		Host, Path string
		Fallback   *route `patchStrategy:"replace"`
	}
	checkOverlay[route](t, `{Host: a, Fallback: {Host: b}}`, `{Fallback: {Path: p, Fallback: {Host: c}}}`,
		`{Host: a, Fallback: {Path: p, Fallback: {Host: c}}}`)
	report, err := merge.Check[route]()
	must(t, err)
	assertIdentical(t, report.Atomic, []string{"Fallback"})
}

func TestCyclesAreErrors(t *testing.T) {
	loop := &tree{}
	loop.Next = loop
	selfList := &tree{Children: make([]tree, 1)}
	selfList.Children[0].Children = selfList.Children
	for path, cyclic := range map[string]*tree{"next.next": loop, "children[0].children": selfList} {
		for _, layers := range [][2]*tree{{cyclic, nil}, {nil, cyclic}} {
			got, err := merge.Overlay(layers[0], layers[1])
			assertError(t, err, path, "break the cycle")
			assertIdentical(t, got, nil)
		}
		_, err := merge.Patch(cyclic, nil)
		assertError(t, err, path, "break the cycle")
	}
	selfMap := map[string]any{}
	selfMap["self"] = selfMap
	_, err := merge.Overlay(selfMap, selfMap)
	assertError(t, err, "self", "break the cycle")
}

func TestSharedMemoryIsNoCycle(t *testing.T) {
	leaf := &tree{Name: "leaf"}
	overlay := &tree{Next: leaf, Children: []tree{{Next: leaf}}}
	got, err := merge.Overlay(&tree{Next: &tree{Next: leaf}}, overlay)
	must(t, err)
	assertIdentical(t, got, &tree{Next: &tree{Name: "leaf", Next: leaf}, Children: overlay.Children})
}

func TestNestingLimit(t *testing.T) {
	atLimit := &tree{}
	for range 10_000 {
		atLimit = &tree{Next: atLimit}
	}
	_, err := merge.Overlay(atLimit, atLimit)
	must(t, err)
	_, err = merge.Overlay(nil, &tree{Next: atLimit})
	assertError(t, err, strings.Repeat(".next", 32)[1:]+"...", "limit of 10000")
}

type faulty struct{ items []int }

func (f *faulty) DeepCopyInto(*faulty)       { panic(f.items) }
func (f *faulty) UnmarshalJSON([]byte) error { panic(f.items) }

func TestPanicsInATypesMethodsAreErrors(t *testing.T) {
	type holder struct{ Field *faulty }
	_, err := merge.Overlay(holder{}, holder{&faulty{}})
	assertError(t, err, "Field", "DeepCopyInto method")
	_, err = merge.Patch(holder{}, []byte("Field: 1"))
	assertError(t, err, "Field", "unmarshal method")
}

func TestConcurrentFirstUse(t *testing.T) {
	type fresh struct {
		Tree *tree
		Any  any
	}
	layer := fresh{&tree{Name: "a"}, map[string]any{"k": []any{&mixed{Name: "m"}}, "t": tree{}}}
	var wg sync.WaitGroup
	for range 8 {
		wg.Add(1)
		go func() {
			defer wg.Done()
			if got, err := merge.Overlay(layer, layer); err != nil || !reflect.DeepEqual(got, layer) {
				t.Errorf("got %+v, %v", got, err)
			}
		}()
	}
	wg.Wait()
}

func TestOneMergerServesManyGoroutines(t *testing.T) {
	m, err := merge.New[*corev1.PodSpec](merge.WithLocked("containers[].securityContext"))
	must(t, err)
	const doc = `{tolerations: [{operator: Exists}], containers: [{name: app, env: [{name: A, value: $(B)}, {name: B}], ports: [{name: a, containerPort: 80}]}]}`
	base, overlay := decode[*corev1.PodSpec](t, hardenedPod), decode[*corev1.PodSpec](t, doc)
	want, err := merge.Overlay(base, overlay)
	must(t, err)
	var wg sync.WaitGroup
	for range 8 {
		wg.Add(1)
		go func() {
			defer wg.Done()
			overlaid, overlayErr := m.Overlay(base, overlay)
			patched, patchErr := m.Patch(base, []byte(doc))
			if !reflect.DeepEqual(overlaid, want) || !reflect.DeepEqual(patched, want) {
				t.Errorf("got %v, %v from Overlay and %v, %v from Patch", overlaid, overlayErr, patched, patchErr)
			}
		}()
	}
	wg.Wait()
}

func TestDocumentsThatDoNotFitTheType(t *testing.T) {
	type odd struct {
		Count    uint8
		Hook     func()
		Stringer fmt.Stringer
		Token    token
		Span     span
		Pair     [2]int
		ByID     map[int]string
		ByAddr   map[netip.Addr]string
	}
	for doc, want := range map[string][2]string{
		"Count: -1":       {"Count", "uint8"},
		"Hook: 1":         {"Hook", "set it in the base"},
		"Stringer: a":     {"Stringer", "set it in the base"},
		"Token: {}":       {"Token", "UnmarshalJSON"},
		"Span: a":         {"Span", "JSON form"},
		"Pair: [1, 2, 3]": {"Pair", "at most 2"},
		"ByID: {a: b}":    {"ByID.a", "valid int"},
		"ByAddr: {a: b}":  {"ByAddr.a", "valid netip.Addr"},
	} {
		_, err := merge.Patch(odd{}, []byte(doc))
		assertError(t, err, want[0], want[1])
	}
}
