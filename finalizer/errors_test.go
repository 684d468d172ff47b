package finalizer

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"testing"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// wantFailure checks what every error promises, and that it mentions text.
func wantFailure(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil {
		t.Fatalf("got no error, want one with %q", text)
	}
	message := err.Error()
	if !strings.HasPrefix(message, "finalizer: ") || !strings.Contains(message, text) {
		t.Errorf("got %q, want it to mention %q", message, text)
	}
	if strings.ContainsAny(message, "\r\n") || len(message) > 1024 || !utf8.ValidString(message) {
		t.Errorf("not one bounded line: %q", message)
	}
	if apierrors.IsNotFound(err) {
		t.Errorf("IgnoreNotFound would hide %q", message)
	}
}

func TestStepErrorKeepsItsMeaningButNotItsStatus(t *testing.T) {
	r := newFixture(t)
	notFound := apierrors.NewNotFound(schema.GroupResource{Resource: "secrets"}, "credentials")
	sdkErr := &fs.PathError{Op: "open", Path: "key", Err: errBoom}
	_, err := r.try(r.finalizer(r.step("s", errors.Join(notFound, sdkErr))), r.terminating("a"))
	wantFailure(t, err, `"credentials" not found`)

	var pathErr *fs.PathError
	var statusErr *apierrors.StatusError
	if !errors.Is(err, errBoom) || !errors.As(err, &pathErr) || pathErr != sdkErr || errors.As(err, &statusErr) {
		t.Errorf("Is and As reach %v and %v", pathErr, statusErr)
	}
}

type matchesAnything struct{ text string }

func (e *matchesAnything) Error() string { return e.text }
func (*matchesAnything) Is(error) bool   { return true }

func TestOddStepErrorsAreOrdinaryFailures(t *testing.T) {
	for text, cause := range map[string]error{
		"<nil>":       (*matchesAnything)(nil),
		"nil pointer": (*fs.PathError)(nil),
		"anything":    &matchesAnything{"anything"},
		"a  b é":      errors.New("a\r\nb\x00" + strings.Repeat("é", 5000)),
	} {
		r := newFixture(t)
		_, err := r.try(r.finalizer(r.step("s", cause)), r.terminating("a"))
		wantFailure(t, err, text)
		r.hasFinalizers("a", ours)
	}
}

func TestNewNamesEachMisuse(t *testing.T) {
	r := newFixture(t)
	build := func(name string, store *Store[node], opts ...Option[node]) error {
		_, err := New(name, store, opts...)
		return err
	}
	with := func(opts ...Option[node]) error { return build(ours, r.store, opts...) }
	relate := func(edit func(*Link[node])) *Relation[node, node] {
		link := fieldLink(Block)
		edit(&link)
		return Relate(r.store, r.store, link)
	}
	valid := func() *Relation[node, node] { return relate(func(*Link[node]) {}) }
	never := func(node) bool { return false }
	_, dynamicErr := New(ours, DynamicStore(nil))
	_, metadataErr := New(ours, MetadataStore(nil))

	for text, err := range map[string]error{
		`"plain" needs a domain prefix`:      build("plain", r.store),
		`"Example.com/x" is invalid`:         build("Example.com/x", r.store),
		`"a/b/c" is invalid`:                 build("a/b/c", r.store),
		"no more than 63":                    build("example.com/"+strings.Repeat("x", 64), r.store),
		"store is unusable: it is nil":       build(ours, nil),
		"not made by a constructor":          build(ours, &Store[node]{}),
		"DynamicStore was given a nil":       dynamicErr,
		"MetadataStore was given a nil":      metadataErr,
		"option 2 is the zero Option":        with(r.step("s"), Option[node]{}),
		`step name "" must be`:               with(r.step("")),
		`step name "a b" must be one line`:   with(r.step("a\nb")),
		`step "s" is given twice`:            with(r.step("s"), r.step("s")),
		`step "s" has a nil function`:        with(Step[node]("s", nil)),
		"belongs to the garbage collector":   with(WithFormerNames[node]("orphan")),
		`former name "example.com/cleanup"`:  with(WithFormerNames[node](ours)),
		"WithSkip was given a nil":           with(WithSkip[node](nil)),
		"WithSkip is given twice":            with(WithSkip(never), WithSkip(never)),
		"WithObserver was given a nil":       with(WithObserver[node](nil)),
		"Link.Policy must be":                with(relate(func(l *Link[node]) { l.Policy = 0 }).WaitForChildren()),
		"exactly one of":                     with(relate(func(l *Link[node]) { l.Owner.Kind = "Node" }).Admit()),
		"Link.ParentName and Link.Owner":     with(relate(func(l *Link[node]) { l.ParentName = nil }).Admit()),
		"must not contain a version":         with(relate(func(l *Link[node]) { l.ParentName, l.Owner = nil, schema.GroupKind{Group: "apps/v1", Kind: "X"} }).Admit()),
		`Link.Annotation "" needs`:           with(relate(func(l *Link[node]) { l.Annotation = "" }).Admit()),
		`Link.ParentFinalizer "" needs`:      with(relate(func(l *Link[node]) { l.ParentFinalizer = "" }).Admit()),
		"WaitForChildren belongs to":         build(theirs, r.store, valid().WaitForChildren()),
		"two relations or holds":             with(valid().Admit(), valid().Admit()),
		`"release:parent" has a nil`:         with(valid().Release(nil)),
		"Relate's child store is unusable":   with(Relate(r.store, nil, fieldLink(Block)).WaitForChildren()),
		"this Relation was not made by":      with((*Relation[node, node])(nil).WaitForChildren()),
		"Relation was not made by Relate":    with(new(Relation[node, node]).Admit()),
		"Relate's parent store is unusable:": with(Relate[node](nil, r.store, fieldLink(Block)).Admit()),
	} {
		t.Run(text, func(t *testing.T) { wantFailure(t, err, text) })
	}
}

func TestCallsNameEachMisuse(t *testing.T) {
	r := newTreeFixture(t, fieldLink(Block))
	obj := r.create("a")
	last := func(_ node, _ Result, err error) error { return err }
	_, _, parentErr := r.relation.Parent(background, nil)
	for i, tt := range []struct {
		err  error
		text string
	}{
		{last(r.fin.Reconcile(background, nil)), "obj is nil"},
		{last(r.fin.Reconcile(background, &corev1.ConfigMap{})), "obj has no name"},
		{parentErr, "obj is nil"},
		{Remove(background, nil, obj, ours), "store is unusable"},
		{Remove(background, r.store, obj, "foregroundDeletion"), "garbage collector"},
	} {
		t.Run(fmt.Sprint(i), func(t *testing.T) { wantFailure(t, tt.err, tt.text) })
	}
	r.sent()
}
