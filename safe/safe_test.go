package safe_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/safereconcile/safereconcile/safe"
)

var errNotFound = apierrors.NewNotFound(schema.GroupResource{Resource: "pods"}, "web")

func TestPanicNil(t *testing.T) {
	for _, setting := range []string{"panicnil=0", "panicnil=1"} {
		t.Run(setting, func(t *testing.T) {
			t.Setenv("GODEBUG", setting)
			if legacy := escaping(func() { panic(nil) }) == nil; legacy != (setting == "panicnil=1") {
				t.Fatal("the setting had no effect")
			}
			for name, wrap := range wrappers {
				if name == "Recover" && setting == "panicnil=1" {
					continue // a documented limit
				}
				err := wrap(quiet, panicWith(nil))
				if target := new(runtime.PanicNilError); !errors.As(err, &target) {
					t.Errorf("%s: got %v, want a PanicNilError", name, err)
				}
			}
		})
	}
}

func TestAbortHandlerPassesThrough(t *testing.T) {
	handled := recordHandled(t)
	for _, name := range []string{"Do", "Call", "Recover", "Reconciler"} {
		got := escaping(func() { _ = wrappers[name](quiet, panicWith(http.ErrAbortHandler)) })
		if got != http.ErrAbortHandler {
			t.Errorf("%s let %v through, want http.ErrAbortHandler", name, got)
		}
	}
	if len(handled.panics) != 0 {
		t.Errorf("reported %v", handled.panics)
	}
	// No server is above a new goroutine, so there it would end the process.
	for name, wrap := range wrappers {
		err := <-safe.Go(quiet, func(ctx context.Context) error { return wrap(ctx, panicWith(http.ErrAbortHandler)) })
		if !strings.Contains(asPanic(t, err).Error(), "(main_test.go:") {
			t.Errorf("through %s: got %v, want the line that panicked first", name, err)
		}
	}
}

func TestRecoverKeepsAnEarlierErrorAsText(t *testing.T) {
	inner := safe.Do(quiet, panicWith("inner"))
	for _, value := range []any{"boom", inner} {
		err := func() (err error) {
			defer safe.Recover(quiet, &err)
			err = errNotFound
			panic(value)
		}()
		wantContains(t, asPanic(t, err).Error(), `after error "pods \"web\" not found"`)
		if apierrors.IsNotFound(err) || errors.Is(err, errNotFound) {
			t.Errorf("%v reads as the earlier error", err)
		}
	}
	if strings.Contains(inner.Error(), "not found") {
		t.Errorf("the inner error was changed: %v", inner)
	}
}

func TestRecoverWithoutAnErrorStillReports(t *testing.T) {
	handled := recordHandled(t)
	func() {
		defer safe.Recover(quiet, nil)
		panic("boom")
	}()
	wantContains(t, handled.only(t).Error(), "boom")
}

func TestMisuseIsAnError(t *testing.T) {
	_, callErr := safe.Call[int](quiet, nil)
	_, reconcileErr := safe.Reconciler[string, int](nil).Reconcile(quiet, "web")
	for i, err := range []error{
		safe.Do(quiet, nil), callErr, reconcileErr,
		<-safe.Go(quiet, nil), safe.Func(quiet, nil)(), safe.Runnable(nil)(quiet),
	} {
		if err == nil || !strings.HasSuffix(err.Error(), " is nil") {
			t.Errorf("case %d: got %v, want an error that names the nil argument", i, err)
		}
	}

	handled := recordHandled(t)
	var noContext context.Context
	err := safe.Do(noContext, panicWith("boom"), safe.Option{}, safe.WithObserver(nil))
	if err != error(handled.only(t)) {
		t.Errorf("got %v, want the reported panic", err)
	}
}

type request struct{ types.NamespacedName }

func TestReconcilerNamesTheRequestAndEmptiesTheResult(t *testing.T) {
	r := safe.Reconciler(safe.ReconcilerFunc[request, int](func(_ context.Context, req request) (result int, _ error) {
		if result = 7; req.Name == "bad" {
			panic("boom")
		}
		return result, io.EOF
	}))
	result, err := r.Reconcile(quiet, request{types.NamespacedName{Namespace: "default", Name: "bad"}})
	if key := asPanic(t, err).Key(); result != 0 || key != "default/bad" {
		t.Errorf("got result %d and key %q, want 0 and default/bad", result, key)
	}
	if result, err := r.Reconcile(quiet, request{}); result != 7 || err != io.EOF {
		t.Errorf("got %d, %v, want 7, EOF", result, err)
	}
}

func TestNoAllocationWithoutAPanic(t *testing.T) {
	key := types.NamespacedName{Namespace: "default", Name: "web"}
	reconciler := safe.Reconciler(safe.ReconcilerFunc[request, int](func(context.Context, request) (int, error) { return 1, nil }), safe.WithCrash())
	predicate := safe.Callback(quiet, func(request) bool { return true }, true, safe.WithOperation("filter"))
	allocs := testing.AllocsPerRun(100, func() {
		calls := 0
		// Captures and a computed name: these stay on the stack only if no option escapes.
		opts := []safe.Option{
			safe.WithOperation("sync " + key.Name),
			safe.WithKey(key.Namespace, key.Name),
			safe.WithObserver(func(context.Context, *safe.PanicError) { calls++ }),
		}
		var err error
		defer safe.Recover(quiet, &err, opts...)
		err = safe.Do(quiet, func(context.Context) error { calls++; return nil }, opts...)
		_, err = safe.Call(quiet, func(context.Context) (int, error) { return calls, nil }, opts...)
		_, err = reconciler.Reconcile(quiet, request{key})
		predicate(request{key})
	})
	if allocs != 0 {
		t.Errorf("got %v allocations, want 0", allocs)
	}
}

func TestImportsNoClientGo(t *testing.T) {
	output, err := exec.Command("go", "list", "-deps", ".").Output()
	if err != nil {
		t.Fatal(err)
	}
	wantContains(t, string(output), "k8s.io/apimachinery/pkg/util/runtime")
	for _, pkg := range strings.Fields(string(output)) {
		if strings.HasPrefix(pkg, "k8s.io/client-go/") || strings.HasPrefix(pkg, "k8s.io/api/") {
			t.Errorf("safe compiles %s", pkg)
		}
	}
}
