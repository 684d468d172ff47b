package mergocompat_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"maps"
	"sync"
	"testing"

	"dario.cat/mergo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/safereconcile/safereconcile/merge/mergocompat"
)

func TestMapIsUpdatedInPlace(t *testing.T) {
	labels := map[string]string{"a": "1", "b": "1"}
	alias := labels
	check(t, mergocompat.Merge(&alias, map[string]string{"b": "2", "c": "2"}, mergo.WithOverwriteWithEmptyValue))
	if want := map[string]string{"b": "2", "c": "2"}; !maps.Equal(labels, want) {
		t.Errorf("got %v, want %v", labels, want)
	}
	expect(t, nil, labels, labels)
}

func TestHandlesKeepTheirIdentity(t *testing.T) {
	type options struct {
		Context context.Context
		Out     io.Writer
		Stop    error
		Running *sync.WaitGroup
		Client  *guarded
	}
	fresh := func(stop error) options {
		ctx, cancel := context.WithCancel(context.Background())
		t.Cleanup(cancel)
		return options{ctx, &bytes.Buffer{}, stop, &sync.WaitGroup{}, &guarded{calls: 1}}
	}
	a, b := fresh(io.EOF), fresh(errors.New("other"))
	b.Client = a.Client
	for name, c := range map[string]struct {
		dst, src, want options
		override       bool
	}{
		"only in dst": {a, options{}, a, true},
		"only in src": {options{}, a, a, false},
		"fill":        {a, b, a, false},
		"override":    {a, b, b, true},
	} {
		check(t, mergocompat.Merge(&c.dst, c.src, func(config *mergo.Config) { config.Overwrite = c.override }))
		if c.dst != c.want {
			t.Errorf("%s: got %#v, want %#v", name, c.dst, c.want)
		}
	}
}

func TestHandlesAreNotWritten(t *testing.T) {
	used := &guarded{calls: 1}
	for _, opts := range [][]option{nil, {mergo.WithOverride}} {
		dst := hold(used)
		expectError(t, mergocompat.Merge(&dst, hold(&guarded{Name: "new"}), opts...), "each have a *mergocompat_test.guarded")
	}
	if used.Name != "" {
		t.Errorf("the handle was renamed to %q", used.Name)
	}

	type twice struct{ Public, private *guarded }
	expect(t, twice{used, used}, twice{nil, &guarded{}}, twice{used, used}, mergo.WithOverride)

	type counter struct{ n int }
	original := &counter{1}
	add := transform(func(dst *counter, src counter) error { dst.n += src.n; return nil })
	expect(t, hold(original), hold(&counter{2}), hold(&counter{3}), add)
	if original.n != 1 {
		t.Errorf("the transformer changed the original to %d", original.n)
	}
}

func TestUnusedStructWithLockMergesByField(t *testing.T) {
	expect(t, hold(&guarded{}), hold(&guarded{Name: "new"}), hold(&guarded{Name: "new"}))
}

func TestListsOfSmallEnumsAreAppended(t *testing.T) {
	type level uint8
	expect(t, hold([]level{1}), hold([]level{2}), hold([]level{1, 2}), mergo.WithAppendSlice)
}

func TestFillingAddsNoKeyForNilBytes(t *testing.T) {
	expect(t, map[string][]byte{}, map[string][]byte{"a": nil}, map[string][]byte{})
}

func TestEmbeddedUnexportedStructsMergeWhateverTheirTag(t *testing.T) {
	type named struct{ Name string }
	type hidden struct{ Labels map[string]string }
	type outer struct {
		named  `json:"named"`
		hidden `json:"-"`
	}
	before := map[string]string{}
	src := outer{named{"a"}, hidden{map[string]string{"a": "b"}}}
	expect(t, outer{hidden: hidden{before}}, src, src)
	if len(before) > 0 {
		t.Error("mergo wrote to the original, which an error would not have undone")
	}
}

// fake has no lock, but a copy of it would count calls that its owner never sees.
type fake struct {
	Name  string
	calls int
}

func (f *fake) Close() error { f.calls++; return nil }

func TestServicesKeepTheirIdentity(t *testing.T) {
	type options struct {
		Level  slog.Leveler
		Closer io.Closer
		Object runtime.Object
	}
	var dst options
	src := options{&slog.LevelVar{}, &fake{}, &corev1.Pod{}}
	check(t, mergocompat.Merge(&dst, src))
	if dst.Level != src.Level || dst.Closer != src.Closer || dst.Object == src.Object {
		t.Errorf("got %p, %p, %p; want the first two of %p, %p, %p and a copy",
			dst.Level, dst.Closer, dst.Object, src.Level, src.Closer, src.Object)
	}
}

type cached struct {
	Name  string
	cache map[string]int
}

func (c *cached) Clone() *cached               { return &cached{Name: c.Name} }
func (c *cached) MarshalText() ([]byte, error) { return []byte(c.Name), nil }

func TestDstIsNotCopiedByItsOwnMethods(t *testing.T) {
	cache := map[string]int{"a": 1}
	expect(t, cached{cache: cache}, cached{Name: "a"}, cached{"a", cache})
}
