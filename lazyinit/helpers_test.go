package lazyinit

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"
)

// patience is how long a test waits for something that should happen at once.
const patience = 30 * time.Second

var (
	background = context.Background()
	errBoom    = errors.New("boom")
	logged     logBuffer
)

type logBuffer struct {
	mu   sync.Mutex
	text []byte
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.text = append(l.text, p...)
	return len(p), nil
}

// take returns what was logged since the last call.
func (l *logBuffer) take() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	text := string(l.text)
	l.text = nil
	return text
}

func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	flag.Parse()
	klog.SetLogger(textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(&logged))))
	code := m.Run()
	if leaked := leakedGoroutines(); code == 0 && leaked != "" {
		fmt.Printf("goroutines outlived their guards:\n%s\n", leaked)
		code = 1
	}
	os.Exit(code)
}

// leakedGoroutines returns the stacks of those that the library started and
// that do not end.
func leakedGoroutines() (stacks string) {
	buf := make([]byte, 1<<20)
	holds(func() bool {
		stacks = ""
		for _, stack := range strings.Split(string(buf[:runtime.Stack(buf, true)]), "\n\n") {
			if strings.Contains(stack, "created by github.com/safereconcile/safereconcile/") {
				stacks += stack + "\n\n"
			}
		}
		return stacks == ""
	})
	return stacks
}

// tester is what testing.T and rapid.T share.
type tester interface {
	Helper()
	Fatalf(string, ...any)
}

func holds(condition func() bool) bool {
	for range 100 {
		if condition() {
			return true
		}
		runtime.Gosched()
	}
	return wait.PollUntilContextTimeout(background, time.Millisecond, patience, true,
		func(context.Context) (bool, error) { return condition(), nil }) == nil
}

func eventually(t tester, what string, condition func() bool) {
	t.Helper()
	if !holds(condition) {
		t.Fatalf("never happened: %s", what)
	}
}

func receive[T any](t tester, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(patience):
		t.Fatalf("received no %T", value)
	}
	return value
}

// wantKind also checks that err is none of the other kinds, and says all of texts.
func wantKind(t tester, err, want error, texts ...string) {
	t.Helper()
	for _, kind := range []error{ErrNotSynced, ErrNoCredentials, ErrSourceFailed, ErrBuildFailed, ErrClosed, errMisuse, errGaveUp, errCloseFailed} {
		if errors.Is(err, kind) != (kind == want) {
			t.Fatalf("got error %q, want only %q", err, want)
		}
	}
	for _, text := range texts {
		if !strings.Contains(err.Error(), text) {
			t.Fatalf("error %q does not say %q", err, text)
		}
	}
}

func mustGet[T any](t tester, g *Guard[T]) T {
	t.Helper()
	ctx, cancel := context.WithTimeout(background, patience)
	defer cancel()
	value, err := g.Get(ctx)
	if err != nil {
		t.Fatalf("Get: %v", err)
	}
	return value
}

func getErr[T any](g *Guard[T]) error {
	ctx, cancel := context.WithTimeout(background, patience)
	defer cancel()
	_, err := g.Get(ctx)
	return err
}

func closing[C io.Closer](t *testing.T, c C) C {
	t.Cleanup(func() {
		if err := c.Close(); err != nil {
			t.Errorf("Close: %v", err)
		}
	})
	return c
}

func cancelled() context.Context {
	ctx, cancel := context.WithCancel(background)
	cancel()
	return ctx
}

func concurrently(n int, fn func()) {
	var wg sync.WaitGroup
	for range n {
		wg.Add(1)
		go func() {
			defer wg.Done()
			fn()
		}()
	}
	wg.Wait()
}
