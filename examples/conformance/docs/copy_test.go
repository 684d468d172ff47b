package docs

import (
	"io/fs"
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
		"provider", "ipam/controller", "templates/controller", "credentials/controller", "loadbalancer/provider", "secrethold/controller",
	} {
		t.Run(folder, func(t *testing.T) {
			module := t.TempDir()
			expect.NoError(t, os.CopyFS(module, os.DirFS(filepath.Join(root, "examples", folder))))
			expect.NoError(t, filepath.WalkDir(module, func(file string, entry fs.DirEntry, err error) error {
				switch {
				case err != nil || entry.IsDir():
					return err
				case strings.HasSuffix(file, "_test.go") || file == filepath.Join(module, "main.go"):
					return os.Remove(file)
				}
				return os.WriteFile(file, []byte(strings.ReplaceAll(read(t, file), library+"/examples/"+folder, "example.com/mine")), 0o600)
			}))
			// The requirements come along so that no network is needed. Under its new
			// name the module cannot reach any package of the examples.
			for _, file := range []string{"go.mod", "go.sum"} {
				expect.NoError(t, os.WriteFile(filepath.Join(module, file), []byte(read(t, filepath.Join(root, "examples", file))), 0o600))
			}
			for _, args := range [][]string{
				{"mod", "edit", "-module=example.com/mine", "-replace=" + library + "=" + checkout},
				{"build", "-mod=readonly", "./..."},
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
