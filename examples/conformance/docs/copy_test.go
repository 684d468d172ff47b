package docs

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/safereconcile/safereconcile/examples/internal/expect"
)

const (
	root    = "../../.."
	library = "github.com/safereconcile/safereconcile"
)

func TestExamplesBuildWhenCopiedIntoANewModule(t *testing.T) {
	checkout, err := filepath.Abs(root)
	expect.NoError(t, err)
	for _, folder := range []string{
		"ipam/controller", "templates/controller", "credentials/controller", "loadbalancer/provider", "secrethold/controller",
	} {
		t.Run(folder, func(t *testing.T) {
			module := t.TempDir()
			sources, err := filepath.Glob(filepath.Join(root, "examples", folder, "*.go"))
			expect.NoError(t, err)
			// The requirements come along so that no network is needed. Under its new
			// name the module cannot reach any package of the examples.
			for _, file := range append(sources, filepath.Join(root, "examples/go.mod"), filepath.Join(root, "examples/go.sum")) {
				if !strings.HasSuffix(file, "_test.go") {
					expect.NoError(t, os.WriteFile(filepath.Join(module, filepath.Base(file)), []byte(read(t, file)), 0o600))
				}
			}
			for _, args := range [][]string{
				{"mod", "edit", "-module=example.com/mine", "-replace=" + library + "=" + checkout},
				{"build", "-mod=readonly", "."},
			} {
				command := exec.CommandContext(t.Context(), "go", args...)
				command.Dir, command.Env = module, append(os.Environ(), "GOWORK=off", "GOPROXY=off")
				if output, err := command.CombinedOutput(); err != nil {
					t.Fatalf("go %v: %v\n%s", args, err, output)
				}
			}
		})
	}
}

func read(t *testing.T, file string) string {
	t.Helper()
	content, err := os.ReadFile(file)
	expect.NoError(t, err)
	return string(content)
}
