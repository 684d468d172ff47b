package safe_test

import (
	"context"
	"flag"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"github.com/safereconcile/safereconcile/safe"
	"github.com/safereconcile/safereconcile/safe/internal/logtest"
)

var quiet = logtest.Quiet()

func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	m.Run()
}

// A recorder collects panics as an observer or as a panic handler.
type recorder struct {
	mu     sync.Mutex
	panics []*safe.PanicError
}

func (r *recorder) observe(_ context.Context, p *safe.PanicError) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.panics = append(r.panics, p)
}

func (r *recorder) option() safe.Option { return safe.WithObserver(r.observe) }

func (r *recorder) only(t *testing.T) *safe.PanicError {
	t.Helper()
	if len(r.panics) != 1 {
		t.Fatalf("got %d reports, want 1: %v", len(r.panics), r.panics)
	}
	return r.panics[0]
}

// recordHandled replaces apimachinery's PanicHandlers with first and a recorder.
func recordHandled(t *testing.T, first ...func(context.Context, any)) *recorder {
	safe.ResetRepeats(t)
	r, saved := &recorder{}, utilruntime.PanicHandlers
	utilruntime.PanicHandlers = append(first, func(ctx context.Context, value any) { r.observe(ctx, value.(*safe.PanicError)) })
	t.Cleanup(func() { utilruntime.PanicHandlers = saved })
	return r
}

func panicWith(value any) func(context.Context) error {
	return func(context.Context) error { panic(value) }
}

func asPanic(t *testing.T, err error) *safe.PanicError {
	t.Helper()
	p, ok := err.(*safe.PanicError)
	if !ok {
		t.Fatalf("got %T (%v), want a *safe.PanicError", err, err)
	}
	return p
}

func wantContains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("missing %q in:\n%s", part, text)
		}
	}
}

// escaping returns the value of the panic that leaves fn.
func escaping(fn func()) (value any) {
	defer func() { value = recover() }()
	fn()
	return nil
}

// inChild runs body in a new process and returns its output and exit error.
func inChild(t *testing.T, body func()) (string, error) {
	const marker = "SAFE_TEST_CHILD"
	if os.Getenv(marker) != "" {
		body()
		t.SkipNow()
	}
	cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=1m")
	cmd.Env = append(os.Environ(), marker+"=1", "GORACE=atexit_sleep_ms=0")
	output, err := cmd.CombinedOutput()
	return string(output), err
}
