package mergocompat_test

import (
	"errors"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"dario.cat/mergo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/safereconcile/safereconcile/merge/mergocompat"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expect[T any](t *testing.T, dst, src, want T, opts ...option) {
	t.Helper()
	check(t, mergocompat.Merge(&dst, src, opts...))
	if !reflect.DeepEqual(dst, want) {
		t.Errorf("got %+v, want %+v", dst, want)
	}
}

func expectError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.HasPrefix(err.Error(), "mergocompat: ") || !strings.Contains(err.Error(), want) ||
		strings.Contains(err.Error(), "\n") || len(err.Error()) > 1000 {
		t.Errorf("got error %q, want one short line with %q", err, want)
	}
}

type transformers map[reflect.Type]func(dst, src reflect.Value) error

func (ts transformers) Transformer(t reflect.Type) func(dst, src reflect.Value) error { return ts[t] }

func transform[T any](fn func(dst *T, src T) error) option {
	return mergo.WithTransformers(transformers{reflect.TypeFor[T](): func(dst, src reflect.Value) error {
		return fn(dst.Addr().Interface().(*T), src.Interface().(T))
	}})
}

func TestTimesAreWhole(t *testing.T) {
	early, late := metav1.Unix(1, 0), metav1.Unix(2, 0)
	expect(t, hold(metav1.Time{}), hold(late), hold(late))
	expect(t, hold(early), hold(late), hold(early))
	expect(t, hold(early), hold(late), hold(late), mergo.WithOverride)
}

func TestBytesAreWhole(t *testing.T) {
	a, b := hold([]byte("a")), hold([]byte("b"))
	expect(t, a, b, a, mergo.WithAppendSlice)
	expect(t, a, b, b, mergo.WithAppendSlice, mergo.WithOverride)
	expect(t, a, hold([]byte{}), hold([]byte{}), mergo.WithOverride, mergo.WithOverrideEmptySlice)
}

func TestSliceDeepCopyTakesPointersToZero(t *testing.T) {
	expect(t, []*bool{ptr.To(true)}, []*bool{ptr.To(false)}, []*bool{ptr.To(false)}, mergo.WithSliceDeepCopy)

	both := []option{mergo.WithSliceDeepCopy, mergo.WithoutDereference}
	if panicked, _ := runMergo(&[]*int{ptr.To(1)}, []*int{ptr.To(2)}, both); panicked == nil {
		t.Error("mergo no longer panics here, so TestEqualsMergoOnPlainData need not skip")
	}
	expect(t, []*int{ptr.To(1)}, []*int{ptr.To(2)}, []*int{ptr.To(2)}, both...)
}

func TestSharedTimeZonesAreNotWritten(t *testing.T) {
	a, b := time.FixedZone("a", 1), time.FixedZone("b", 2)
	expect(t, hold(a), hold(b), hold(b), mergo.WithOverride)
	check(t, mergocompat.Merge(&[]*time.Location{a}, []*time.Location{b}, mergo.WithSliceDeepCopy))
	if a.String() != "a" {
		t.Errorf("zone a became %v", a)
	}
}

type encoded struct{ A, B int }

func (encoded) MarshalText() ([]byte, error) { return nil, nil }

func TestTopLevelTypes(t *testing.T) {
	expect(t, encoded{A: 1}, encoded{B: 2}, encoded{1, 2})
	expect(t, hold(encoded{A: 1}), hold(encoded{B: 2}), hold(encoded{A: 1}))
	expect(t, intstr.FromString("http"), intstr.FromInt32(80), intstr.FromInt32(80), mergo.WithOverride)

	type embedding struct{ encoded }
	expect(t, embedding{}, embedding{encoded{1, 2}}, embedding{encoded{1, 2}})

	object := func(m map[string]any) unstructured.Unstructured { return unstructured.Unstructured{Object: m} }
	expect(t, object(map[string]any{"a": "1"}), object(map[string]any{"b": "2"}), object(map[string]any{"a": "1", "b": "2"}))
}

func TestValuesInInterfacesFollowMergo(t *testing.T) {
	src := map[string]any{"bool": true, "int": 1, "pointer": ptr.To(true)}
	expect(t, map[string]any{"bool": false, "int": 0, "pointer": ptr.To(false)}, src, src)

	mixed := map[string]any{"a": ptr.To("text"), "b": ptr.To(1), "c": metav1.Unix(1, 0)}
	expect(t, map[string]any{"a": ptr.To(1), "b": map[string]*bool{}, "c": resource.MustParse("1")}, mixed, mixed, mergo.WithOverride)

	err := mergocompat.Merge(&map[string]any{"a": corev1.ResourceList{}}, map[string]any{"a": map[string]any{"cpu": 1}})
	expectError(t, err, "v1.ResourceList in dst")
}

func TestUsersTransformersComeFirst(t *testing.T) {
	add := transform(func(dst *intstr.IntOrString, src intstr.IntOrString) error { dst.IntVal += src.IntVal; return nil })
	one, two, three := intstr.FromInt32(1), intstr.FromInt32(2), intstr.FromInt32(3)
	expect(t, hold(one), hold(two), hold(three), add, mergo.WithOverride)
	expect(t, hold(&one), hold(&two), hold(&three), add)
	expect(t, hold[*intstr.IntOrString](nil), hold(&two), hold(&two), add)
	expect(t, hold(ptr.To(true)), hold(ptr.To(false)), hold(ptr.To(false)), add, mergo.WithOverride)
}

func TestFailureLeavesDstUnchanged(t *testing.T) {
	type value struct {
		Labels map[string]string
		Last   int
	}
	refused := errors.New("refused")
	for name, fail := range map[string]func() error{
		"error": func() error { return refused },
		"panic": func() error { panic("out of\nrange" + strings.Repeat("!", 5000)) },
	} {
		dst := value{Labels: map[string]string{}}
		err := mergocompat.Merge(&dst, value{map[string]string{"a": "b"}, 1}, transform(func(*int, int) error { return fail() }))
		if name == "panic" {
			expectError(t, err, "out of range")
		} else if err != refused {
			t.Errorf("got %v, want the transformer's own error", err)
		}
		if len(dst.Labels) > 0 {
			t.Errorf("after the %s, dst is %v", name, dst)
		}
	}
	expectError(t, mergocompat.Merge(&value{}, value{}, nil), "an option")
}

func TestCyclesAreErrors(t *testing.T) {
	loop := map[string]any{}
	loop["self"] = loop
	dst := map[string]any{}
	expectError(t, mergocompat.Merge(&dst, loop), "src: self: the value contains itself")
	expectError(t, mergocompat.Merge(&loop, map[string]any{"a": 1}), "dst: self: the value contains itself")
	if len(dst) != 0 || len(loop) != 1 {
		t.Error("an argument changed")
	}
}

func TestBadArgumentsGetMergosErrors(t *testing.T) {
	for _, args := range [][2]any{
		{nil, plain{}}, {&plain{}, nil}, {plain{}, plain{}}, {plain{}, nil}, {new(int), 1},
		{&plain{}, encoded{}}, {(*plain)(nil), plain{}}, {new(*plain), &plain{}},
	} {
		if got, want := mergocompat.Merge(args[0], args[1]), mergo.Merge(args[0], args[1]); got != want || got == nil {
			t.Errorf("Merge(%T, %T): %v, want %v", args[0], args[1], got, want)
		}
	}
	if err := mergocompat.Merge(&plain{}, (*plain)(nil)); err != mergo.ErrNilArguments {
		t.Errorf("nil pointer as src: %v", err)
	}
}

func TestPrivateFieldsStay(t *testing.T) {
	type value struct {
		flag  *bool
		flags map[string]*bool
		size  resource.Quantity
	}
	type outer struct {
		Name string
		value
	}
	with := func(name string, on bool, size string) outer {
		return outer{name, value{&on, map[string]*bool{"a": &on}, resource.MustParse(size)}}
	}
	expect(t, with("a", true, "1"), with("b", false, "2"), with("b", true, "1"), mergo.WithOverwriteWithEmptyValue)
}

type guarded struct {
	mu    sync.Mutex
	calls int
	Name  string
}

type message struct {
	mu        sync.Mutex
	sizeCache int
	Name      string
}

func (m *message) ProtoReflect() sync.Locker { return &m.mu }

func TestLocks(t *testing.T) {
	type server struct {
		guarded
		Pair  [2]guarded
		Idle  *guarded
		Proto *message
	}
	dst := &server{Idle: &guarded{Name: "idle"}, Proto: &message{sizeCache: 1, Name: "proto"}}
	dst.calls, dst.Pair[1].calls = 1, 2
	src := &server{guarded: guarded{Name: "new", calls: 9}}

	dst.mu.Lock()
	check(t, mergocompat.Merge(dst, src))
	if dst.mu.TryLock() || dst.calls != 1 || dst.Pair[1].calls != 2 || dst.Name != "new" || dst.Idle.Name != "idle" || dst.Proto.Name != "proto" {
		t.Errorf("dst lost its lock or a field: %+v", dst)
	}

	expectError(t, mergocompat.Merge(&map[string]any{}, map[string]any{"a": []guarded{{calls: 1}}}),
		"src: a[0].calls: mergocompat_test.guarded holds a lock")
}

func TestEmbeddedUnexportedPointerIsRefused(t *testing.T) {
	type outer struct{ *plain }
	dst := outer{&plain{}}
	expectError(t, mergocompat.Merge(&dst, outer{&plain{Name: "a"}}), "is unexported and cannot be copied")
	if dst.Name != "" {
		t.Error("dst changed")
	}
}
