package mergocompat_test

import (
	"flag"
	"os"
	"reflect"
	"testing"

	"dario.cat/mergo"
	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
	"pgregory.net/rapid"

	"github.com/safereconcile/safereconcile/merge/internal/testkit"
	"github.com/safereconcile/safereconcile/merge/internal/tree"
	"github.com/safereconcile/safereconcile/merge/mergocompat"
)

func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "500"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

type option = func(*mergo.Config)

var anyOptions = rapid.SliceOfN(rapid.SampledFrom([]option{
	mergo.WithOverride, mergo.WithOverwriteWithEmptyValue, mergo.WithOverrideEmptySlice,
	mergo.WithAppendSlice, mergo.WithTypeCheck, mergo.WithSliceDeepCopy, mergo.WithoutDereference,
}), 0, 3)

// plain has no whole value, and its generator makes no pointer to a zero.
type plain struct {
	Name     string
	Count    int
	On       bool
	Limit    *int
	Limits   map[string]*int
	Pointers []*int
	Args     []string
	Labels   map[string]string
	Groups   map[string][]string
	Values   map[string]any
	Child    *plain
	Items    []plain
	ByName   map[string]plain
	ByRef    map[string]*plain
	private  int
}

var (
	words    = rapid.SampledFrom([]string{"", "a", "b"})
	positive = rapid.Ptr(rapid.IntRange(1, 3), true)
)

func orNil[T any](g *rapid.Generator[T]) *rapid.Generator[T] {
	var zero T
	return rapid.OneOf(rapid.Just(zero), g)
}

func listOf[T any](g *rapid.Generator[T]) *rapid.Generator[[]T] {
	return orNil(rapid.SliceOfN(g, 0, 2))
}

func mapOf[T any](g *rapid.Generator[T]) *rapid.Generator[map[string]T] {
	return orNil(rapid.MapOfN(words, g, 0, 2))
}

func documents(depth int) *rapid.Generator[map[string]any] {
	values := []*rapid.Generator[any]{rapid.Just[any](nil), words.AsAny(), rapid.Bool().AsAny(), listOf(words.AsAny()).AsAny()}
	if depth > 0 {
		values = append(values, documents(depth-1).AsAny())
	}
	return mapOf(rapid.OneOf(values...))
}

func plains(depth int) *rapid.Generator[plain] {
	return rapid.Custom(func(t *rapid.T) plain {
		p := plain{
			Name: words.Draw(t, "name"), Count: rapid.IntRange(0, 2).Draw(t, "count"), On: rapid.Bool().Draw(t, "on"),
			Limit: positive.Draw(t, "limit"), Limits: mapOf(positive).Draw(t, "limits"), Pointers: listOf(positive).Draw(t, "pointers"),
			Args: listOf(words).Draw(t, "args"), Labels: mapOf(words).Draw(t, "labels"), Groups: mapOf(listOf(words)).Draw(t, "groups"),
			Values: documents(1).Draw(t, "values"), private: rapid.IntRange(0, 2).Draw(t, "private"),
		}
		if depth > 0 {
			inner := plains(depth - 1)
			p.Child, p.Items = rapid.Ptr(inner, true).Draw(t, "child"), listOf(inner).Draw(t, "items")
			p.ByName, p.ByRef = mapOf(inner).Draw(t, "byName"), mapOf(rapid.Ptr(inner, true)).Draw(t, "byRef")
		}
		return p
	})
}

func copyOf[T any](v T) T {
	out, err := tree.Copy(reflect.ValueOf(&v).Elem(), nil, nil)
	if err != nil {
		panic(err)
	}
	return out.Interface().(T)
}

func runMergo(dst, src any, opts []option) (panicked any, err error) {
	defer func() { panicked = recover() }()
	return nil, mergo.Merge(dst, src, opts...)
}

func TestEqualsMergoOnPlainData(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		dst, src, opts := plains(1).Draw(t, "dst"), plains(1).Draw(t, "src"), anyOptions.Draw(t, "options")
		want, got, srcBefore := copyOf(dst), copyOf(dst), copyOf(src)
		panicked, wantErr := runMergo(&want, copyOf(src), opts)
		err := mergocompat.Merge(&got, src, opts...)
		switch {
		case panicked != nil && err == nil:
			// mergo panics on a list of pointers under WithSliceDeepCopy and WithoutDereference.
			t.Skipf("mergo has no result to compare with: %v", panicked)
		case panicked == nil && (err == nil) != (wantErr == nil):
			t.Fatalf("got error %v, mergo %v", err, wantErr)
		case err != nil:
			want = dst
		}
		if diff := cmp.Diff([]plain{want, srcBefore}, []plain{got, src}, cmp.AllowUnexported(plain{})); diff != "" {
			t.Fatalf("dst and src (-want +got):\n%s", diff)
		}
		if path := testkit.Shared(got, src); path != "" {
			t.Fatalf("dst shares %s with src", path)
		}
	})
}

// holder puts a value in each place where mergo has its own code for it.
type holder[T any] struct {
	Field  T
	Nested *struct{ Field T }
	Map    map[string]T
	Deep   map[string]map[string]T
}

func hold[T any](v T) holder[T] {
	return holder[T]{v, &struct{ Field T }{v}, map[string]T{"k": v}, map[string]map[string]T{"k": {"k": v}}}
}

// actsAsInt checks that values, of which the first is unset, merge as 0, 1, 2... do in mergo.
func actsAsInt[T any](t *testing.T, values ...T) {
	rapid.Check(t, func(t *rapid.T) {
		index := rapid.IntRange(0, len(values)-1)
		d, s, opts := index.Draw(t, "dst"), index.Draw(t, "src"), anyOptions.Draw(t, "options")
		ints := hold(d)
		if err := mergo.Merge(&ints, hold(s), opts...); err != nil {
			t.Fatal(err)
		}
		want := hold(values[ints.Field])
		want.Nested.Field = values[ints.Nested.Field]
		want.Map["k"], want.Deep["k"]["k"] = values[ints.Map["k"]], values[ints.Deep["k"]["k"]]

		got, src := hold(values[d]), hold(values[s])
		if err := mergocompat.Merge(&got, src, opts...); err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Fatalf("(-want +got):\n%s", diff)
		}
		if path := testkit.Shared(got, src); path != "" {
			t.Fatalf("dst shares %s with src", path)
		}
	})
}

func TestWholeValuesMergeAsNumbersDo(t *testing.T) {
	t.Run("Quantity", func(t *testing.T) {
		actsAsInt(t, resource.Quantity{}, resource.MustParse("0"), resource.MustParse("1Gi"), resource.MustParse("1234567890123456789012.5"))
	})
	t.Run("IntOrString", func(t *testing.T) {
		actsAsInt(t, intstr.IntOrString{}, intstr.FromInt32(80), intstr.FromString("http"))
	})
}

func TestNonNilPointersAreSet(t *testing.T) {
	t.Run("bool", func(t *testing.T) { pointersAreSet(t, false, true) })
	t.Run("int", func(t *testing.T) { pointersAreSet(t, int32(0), 3) })
	t.Run("string", func(t *testing.T) { pointersAreSet(t, "", "fast") })
	t.Run("IntOrString", func(t *testing.T) { pointersAreSet(t, intstr.FromInt32(0), intstr.FromString("25%")) })
}

func pointersAreSet[T any](t *testing.T, zero, other T) {
	values := []*T{nil, ptr.To(zero), ptr.To(other)}
	for _, dst := range values {
		for _, src := range values {
			for _, override := range []bool{false, true} {
				want, got := dst, hold(dst)
				if dst == nil || override && src != nil {
					want = src
				}
				check(t, mergocompat.Merge(&got, hold(src), func(c *mergo.Config) { c.Overwrite = override }))
				if diff := cmp.Diff(hold(want), got); diff != "" {
					t.Errorf("override %v (-want +got):\n%s", override, diff)
				}
			}
		}
	}
}
