package ctrlruntime

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/safereconcile/safereconcile/examples/internal/controlplane"
)

// The library's module has the oldest controller-runtime and this one the newest. Only
// this one can start an API server, so it runs the adapter's server tests in both.
func TestAdapterOnARealServerAtBothVersions(t *testing.T) {
	kubeconfig := controlplane.StartAPIServer(t).Kubeconfig()
	for version, module := range map[string]string{"oldest": "../../../..", "newest": "../../.."} {
		t.Run(version, func(t *testing.T) {
			args := []string{"-C", module, "test", "-tags=apiserver", "-run=^TestServer", "-count=1", "-parallel=6", "-v"}
			if version == "oldest" && os.Getenv("CI") != "" {
				args = append(args, "-race") // CI compiles the oldest version only with the race detector.
			}
			cmd := exec.CommandContext(t.Context(), "go", append(args, "github.com/safereconcile/safereconcile/finalizer/ctrlruntime")...)
			cmd.Env = append(os.Environ(), "SAFERECONCILE_TEST_KUBECONFIG="+kubeconfig)
			if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS") {
				t.Errorf("%v\n%s", err, out)
			}
		})
	}
}
