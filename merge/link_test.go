// The program that this test builds does not use the race detector.
//go:build !race || lint

package merge_test

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// Looking up a method by a name that is no constant makes the linker keep every
// exported method in the program, which is megabytes of Kubernetes' types.
func TestTheLinkerPrunesUnusedMethods(t *testing.T) {
	program := filepath.Join(t.TempDir(), "pruned")
	if output, err := exec.Command("go", "build", "-o", program, "./testdata/pruned").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	binary, err := os.ReadFile(program)
	must(t, err)
	assertIdentical(t, bytes.Contains(binary, []byte("text of a method that is called")), true)
	assertIdentical(t, bytes.Contains(binary, []byte("text of a method that is never called")), false)
}
