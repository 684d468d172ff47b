package main

import (
	"bytes"
	"os"
	"os/exec"
	"sync"
	"testing"

	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/safereconcile/safereconcile/examples/internal/expect"
)

// asOperator makes the test binary run main, so that tests can signal and kill
// the real program without building it again.
const asOperator = "IPAM_TEST_RUN_MAIN"

func TestMain(m *testing.M) {
	if os.Getenv(asOperator) != "" {
		// Standard input closes when the test does, however it ends.
		go func() {
			_, _ = os.Stdin.Read(make([]byte, 1))
			os.Exit(3)
		}()
		main()
		return
	}
	ctrl.SetLogger(klog.Background())
	os.Exit(m.Run())
}

// operator is the program in a process of its own.
type operator struct {
	*exec.Cmd
	output lockedBuffer
	wait   func() error
}

func startOperator(t *testing.T, env []string, args ...string) *operator {
	t.Helper()
	op := &operator{Cmd: exec.Command(os.Args[0], args...)}
	op.Env = append(append(os.Environ(), asOperator+"=1"), env...)
	op.Stdout, op.Stderr = &op.output, &op.output
	op.wait = sync.OnceValue(op.Wait)
	_, err := op.StdinPipe()
	expect.NoError(t, err)
	expect.NoError(t, op.Start())
	t.Cleanup(func() {
		op.kill()
		if t.Failed() {
			output := op.output.String()
			t.Logf("the operator's output ends:\n%s", output[max(0, len(output)-4000):])
		}
	})
	return op
}

func (op *operator) kill() {
	_ = op.Process.Kill() // It may have ended already.
	_ = op.wait()
}

type lockedBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}
