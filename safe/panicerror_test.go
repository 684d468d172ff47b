package safe_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"reflect"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"github.com/safereconcile/safereconcile/safe"
	"github.com/safereconcile/safereconcile/safe/internal/logtest"
)

const secret = "hunter2"

type (
	credentials struct{ Token string }
	token       string
	stringer    struct{}
	// requestError has a harmless message and a field that is not.
	requestError struct{ Token string }
	brokenError  struct{}
	// impostor claims to be a runtime.Error and unwraps to NotFound.
	impostor struct{}
)

func (stringer) String() string { return secret }
func (e *requestError) Error() string {
	return fmt.Sprintf("a token of %d bytes was refused", len(e.Token))
}
func (e brokenError) Error() string { panic(e) }
func (impostor) Error() string      { return "impostor" }
func (impostor) RuntimeError()      {}
func (impostor) Unwrap() error      { return errNotFound }

// mark stores the caller's line in *line and returns value.
func mark[T any](line *int, value T) T {
	_, _, *line, _ = runtime.Caller(1)
	return value
}

// opaque hides a value's type, so that a call goes through a generated method.
//
//go:noinline
func opaque(s fmt.Stringer) fmt.Stringer { return s }

func explode(line *int) { panic(mark(line, "boom")) }

func TestErrorLine(t *testing.T) {
	var line int
	err := safe.Do(quiet, func(context.Context) error { explode(&line); return nil },
		safe.WithOperation("replaced"), safe.WithOperation("sync"), safe.WithKey("default", "web"))
	want := fmt.Sprintf(`safe: panic in sync for default/web: "boom" at safe_test.explode (panicerror_test.go:%d); see the log for the stack`, line)
	if err.Error() != want {
		t.Errorf("got  %s\nwant %s", err, want)
	}
}

func TestErrorLineIsBoundedWhenEveryPartIsLong(t *testing.T) {
	long := strings.Repeat("é\n", 1000)
	err := func() (err error) {
		defer safe.Recover(quiet, &err, safe.WithOperation(long), safe.WithKey(long, long))
		err = errors.New(long)
		panic(long)
	}()
	const roomForALongerSite = 240
	if text := err.Error(); len(text)+roomForALongerSite >= 1024 || strings.Count(text, "...") != 4 {
		t.Errorf("got %d bytes, want four parts cut short: %s", len(text), text)
	}
}

func TestSiteIsTheUsersLine(t *testing.T) {
	var line int
	for name, fn := range map[string]func(){
		"nil pointer":    func() { mark(&line, (*credentials)(nil)).Token = "" },
		"nil map":        func() { mark(&line, map[string]int(nil))["a"] = 1 },
		"unhashable key": func() { map[any]int{}[mark(&line, any([]int{}))] = 1 },
		"index":          func() { mark(&line, []int{})[1] = 1 },
		"type assertion": func() { _ = mark(&line, any(1)).(string) },
		"closed channel": func() { close(mark(&line, (chan int)(nil))) },
		"reflect":        func() { reflect.ValueOf(mark(&line, credentials{})).Field(0).SetString("") },
		"deferred call":  func() { defer explode(&line) },
		"nil mutex":      func() { mark(&line, (*sync.Mutex)(nil)).Lock() },
		"nil atomic":     func() { mark(&line, (*atomic.Int64)(nil)).Add(1) },
		"sync.OnceFunc":  func() { sync.OnceFunc(func() { explode(&line) })() },
		"value method":   func() { _ = mark(&line, opaque((*stringer)(nil))).String() },
		"embedded nil":   func() { _ = mark(&line, opaque(&struct{ fmt.Stringer }{})).String() },
		"sync.OnceFunc again": func() {
			once := sync.OnceFunc(func() { panic("boom") })
			escaping(once)
			mark(&line, once)()
		},
		"deferred call during another panic": func() {
			defer explode(&line)
			panic("first")
		},
		"passed on by HandleCrash": func() {
			defer utilruntime.HandleCrashWithContext(quiet)
			explode(&line)
		},
	} {
		for wrapper, wrap := range wrappers {
			p := asPanic(t, wrap(quiet, func(context.Context) error { fn(); return nil }))
			site := fmt.Sprintf("(panicerror_test.go:%d)", line)
			if !strings.Contains(p.Error(), site) || p.Frames()[0].Line != line {
				t.Errorf("%s in %s: want %s, got %+v", name, wrapper, site, p)
			}
		}
	}
}

type unsetReconciler struct {
	*safe.ReconcilerFunc[request, int]
}

func TestSiteIsAGeneratedMethodIfOnlyThisPackageCalledIt(t *testing.T) {
	_, err := safe.Reconciler(&unsetReconciler{}).Reconcile(quiet, request{})
	wantContains(t, asPanic(t, err).Error(), "unsetReconciler).Reconcile")
}

func TestOnlyStringsAndErrorsAreQuoted(t *testing.T) {
	for _, tt := range []struct {
		value any
		want  string
	}{
		{"two\nlines", `"two\nlines"`},
		{&requestError{secret}, `"a token of 7 bytes was refused"`},
		{credentials{secret}, "value of type safe_test.credentials"},
		{&credentials{secret}, "value of type *safe_test.credentials"},
		{token(secret), "value of type safe_test.token"},
		{stringer{}, "value of type safe_test.stringer"},
		{map[string]string{"token": secret}, "value of type map[string]string"},
		{brokenError{}, "error of type safe_test.brokenError whose Error method panics"},
		{(*requestError)(nil), "error of type *safe_test.requestError whose Error method panics"},
		{(*safe.PanicError)(nil), "error of type *safe.PanicError whose Error method panics"},
	} {
		safe.ResetRepeats(t)
		ctx, log := logtest.New()
		p := asPanic(t, safe.Do(ctx, panicWith(tt.value)))
		wantContains(t, p.Error(), ": "+tt.want+" at ")
		wantContains(t, log.String(), "Observed a panic")

		var slogged bytes.Buffer
		slog.New(slog.NewJSONHandler(&slogged, nil)).Error("failed", "err", p)
		shown := fmt.Sprintf("%v %+v %#v %s %q %d %s %s", p, p, p, p, p, p, log, &slogged)
		if strings.Contains(shown, secret) {
			t.Errorf("the value of a %T leaked:\n%s", tt.value, shown)
		}
	}
}

func TestStackIsShownOnlyOnRequest(t *testing.T) {
	p := asPanic(t, safe.Do(quiet, panicWith("boom")))
	caller := t.Name()
	wantContains(t, p.Stack(), "main_test.go:", caller)
	wantContains(t, fmt.Sprintf("%+v", p), p.Error(), p.Stack())

	var slogged bytes.Buffer
	slog.New(slog.NewTextHandler(&slogged, nil)).Error("failed", "err", p)
	wantContains(t, slogged.String(), "err.message=", "err.fingerprint="+p.Fingerprint(), "err.stack=", "testing.tRunner")

	if short := fmt.Sprintf("%v %s %q %#v", p, p, p, p); strings.Contains(short, "testing.tRunner") || strings.Contains(short, "\n") {
		t.Errorf("a short form shows the stack: %s", short)
	}
}

func TestUnwrapsOnlyToGosOwnRuntimeErrors(t *testing.T) {
	err := safe.Do(quiet, func(context.Context) error { return any(1).(error) })
	if target := new(runtime.TypeAssertionError); !errors.As(err, &target) {
		t.Errorf("%v does not unwrap to its runtime.Error", err)
	}
	for _, value := range []error{errNotFound, context.Canceled, impostor{}, &impostor{}} {
		if err := safe.Do(quiet, panicWith(value)); errors.Unwrap(err) != nil || apierrors.IsNotFound(err) {
			t.Errorf("panic(%T) unwraps to %v", value, errors.Unwrap(err))
		}
	}
}

func recurse(depth int, value any) {
	if depth == 0 {
		panic(value)
	}
	recurse(depth-1, value)
}

func TestFingerprint(t *testing.T) {
	of := func(fn func(), opts ...safe.Option) string {
		return asPanic(t, safe.Do(quiet, func(context.Context) error { fn(); return nil }, opts...)).Fingerprint()
	}
	fault := of(func() { recurse(0, "a") })
	if repeat := of(func() { recurse(500, "b") }, safe.WithKey("other", "object")); repeat != fault {
		t.Error("the message, the key or the depth changed the fingerprint")
	}
	seen := map[string]bool{fault: true}
	for i, other := range []string{
		of(func() { recurse(0, 1) }),
		of(func() { panic("a") }),
		of(func() { panic("a") }),
		of(func() { resource.MustParse("x") }),
		of(func() { resource.MustParse("x") }),
	} {
		if seen[other] {
			t.Errorf("fault %d shares its fingerprint with another", i)
		}
		seen[other] = true
	}
}

func TestFingerprintIsTheSameInAnotherProcess(t *testing.T) {
	fingerprint := asPanic(t, safe.Do(quiet, panicWith("boom"))).Fingerprint()
	output, err := inChild(t, func() { fmt.Println(fingerprint) })
	if err != nil {
		t.Fatal(err, output)
	}
	wantContains(t, output, fingerprint)
}

func TestZeroPanicErrorPrints(t *testing.T) {
	p := &safe.PanicError{}
	if got := fmt.Sprintf("%+v", p); !strings.HasPrefix(got, "safe: panic") || p.Unwrap() != nil || len(p.Frames()) != 0 {
		t.Errorf("got %q", got)
	}
}

func countRequest(requests *prometheus.CounterVec) { requests.WithLabelValues("only one").Inc() }

func TestPanicInADependencyNamesTheProgramsOwnFunctionToo(t *testing.T) {
	requests := prometheus.NewCounterVec(prometheus.CounterOpts{Name: "requests"}, []string{"verb", "code"})
	for says, fn := range map[string]func(){
		`at prometheus\.\(\*CounterVec\)\.WithLabelValues \(counter\.go:\d+\), reached from safe_test\.countRequest \(panicerror_test\.go:\d+\);`: func() {
			countRequest(requests)
		},
		// The panic lies two packages deep.
		`at bytes\.\S+ \S+, reached from safe_test\.TestPanicInADependency`: func() { _, _ = io.WriteString((*bytes.Buffer)(nil), "x") },
	} {
		for name, wrap := range wrappers {
			err := wrap(quiet, func(context.Context) error { fn(); return nil })
			if !regexp.MustCompile(says).MatchString(err.Error()) {
				t.Errorf("%s: %v does not match %s", name, err, says)
			}
		}
	}
}
