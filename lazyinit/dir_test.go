package lazyinit

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func writeFiles(t *testing.T, dir string, files map[string]string) {
	t.Helper()
	must(t, os.MkdirAll(dir, 0o700))
	for name, content := range files {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
}

// project updates a volume in the kubelet's order: write a generation, swap the
// link, link the visible names, delete the old generation.
func project(t *testing.T, dir string, n int, files map[string]string) {
	t.Helper()
	if runtime.GOOS == "windows" {
		t.Skip("needs symbolic links that can be swapped")
	}
	name := fmt.Sprintf("..gen%d", n)
	writeFiles(t, filepath.Join(dir, name), files)
	must(t, os.Symlink(name, filepath.Join(dir, "..data_tmp")))
	must(t, os.Rename(filepath.Join(dir, "..data_tmp"), filepath.Join(dir, "..data")))
	for key := range files {
		top, _, _ := strings.Cut(key, "/")
		if err := os.Symlink(filepath.Join("..data", top), filepath.Join(dir, top)); !os.IsExist(err) {
			must(t, err)
		}
	}
	must(t, os.RemoveAll(filepath.Join(dir, fmt.Sprintf("..gen%d", n-1))))
}

func TestDirFollowsTheSwap(t *testing.T) {
	var b backend
	dir := filepath.Join(t.TempDir(), "mount")
	g := closing(t, NewFrom(FromDir(dir, time.Millisecond), b.login))
	wantKind(t, getErr(g), ErrNoCredentials, "does not exist")
	for n, password := range []string{"first", "second"} {
		project(t, dir, n, map[string]string{"password": password + "\n"})
		eventually(t, "a client for "+password, func() bool {
			c, err := g.Get(background)
			return err == nil && c.password == password
		})
	}
	// This is what the kubelet makes of a deleted optional Secret.
	project(t, dir, 2, nil)
	eventually(t, "the value is dropped", func() bool { return getErr(g) != nil })
	wantKind(t, getErr(g), ErrNoCredentials)
	b.wantLogins(t, 2)
}

func TestDirKeys(t *testing.T) {
	want := map[string]string{"token": "a\n", ".dockerconfigjson": "{}", "tls/ca.crt": "b", "empty": ""}
	plain, mounted := t.TempDir(), t.TempDir()
	project(t, mounted, 0, want)
	writeFiles(t, plain, want)
	must(t, os.Symlink("nowhere", filepath.Join(plain, "dangling")))
	must(t, os.Symlink(".", filepath.Join(plain, "loop")))
	for _, dir := range []string{plain, mounted} {
		data, err := readGeneration(background, dir, os.ReadDir)
		must(t, err)
		if diff := cmp.Diff(want, NewCredentials(data).values()); diff != "" {
			t.Error(diff)
		}
	}
}

func TestDirNeverMixesGenerations(t *testing.T) {
	files := func(value string) map[string]string {
		return map[string]string{"a": value, "m/b": value, "z": value}
	}
	// The kubelet swaps just before or just after each listing of a directory.
	for swapAt := range 4 {
		dir := t.TempDir()
		project(t, dir, 0, files("old"))
		moment := 0
		tick := func() {
			if moment == swapAt {
				project(t, dir, 1, files("new"))
			}
			moment++
		}
		data, err := readGeneration(background, dir, func(name string) ([]os.DirEntry, error) {
			tick()
			defer tick()
			return os.ReadDir(name)
		})
		must(t, err)
		if diff := cmp.Diff(files("new"), NewCredentials(data).values()); diff != "" {
			t.Errorf("swap at moment %d: %s", swapAt, diff)
		}
	}
}

func TestDirRefusesWhatCannotBeCredentials(t *testing.T) {
	root := t.TempDir()
	files := map[string]string{"file": "x", "big/a": strings.Repeat("x", maxDirBytes), "big/b": "x", "broken/x": "x"}
	for n := range maxDirEntries + 1 {
		files["many/"+strconv.Itoa(n)] = ""
	}
	writeFiles(t, root, files)
	refusals := map[string]string{"file": "it is a file", "big": "more than 4 MiB", "many": "more than 1024 entries"}
	if os.Symlink("..gone", filepath.Join(root, "broken", "..data")) == nil {
		refusals["broken"] = "..data"
	}
	for name, says := range refusals {
		var b backend
		g := closing(t, NewFrom(FromDir(filepath.Join(root, name), time.Hour), b.login))
		wantKind(t, getErr(g), ErrSourceFailed, says)
	}
}

func TestDirReadsWhatIsMountedInsideAVolume(t *testing.T) {
	dir := t.TempDir()
	project(t, dir, 0, map[string]string{"token": "a"})
	project(t, filepath.Join(dir, "ca"), 0, map[string]string{"ca.crt": "old", "certs/root.crt": "old"})
	writeFiles(t, dir, map[string]string{"subpath.conf": "c"})
	swapped := false
	data, err := readGeneration(background, dir, func(name string) ([]os.DirEntry, error) {
		if filepath.Base(name) == "certs" && !swapped {
			swapped = true
			project(t, filepath.Join(dir, "ca"), 1, map[string]string{"ca.crt": "new", "certs/root.crt": "new"})
		}
		return os.ReadDir(name)
	})
	must(t, err)
	want := map[string]string{"token": "a", "ca/ca.crt": "new", "ca/certs/root.crt": "new", "subpath.conf": "c"}
	if diff := cmp.Diff(want, NewCredentials(data).values()); diff != "" {
		t.Error(diff)
	}
}
