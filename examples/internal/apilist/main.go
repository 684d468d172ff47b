// Command apilist prints the exported API of the module in a directory, one name
// on a line, so that a change to it can be reviewed as a diff.
package main

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"log"
	"os"
	"os/exec"
	"slices"
	"strings"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: apilist DIRECTORY")
	}
	packages, err := load(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	var lines []string
	for _, pkg := range packages {
		lines = append(lines, list(pkg)...)
	}
	slices.Sort(lines)
	fmt.Println(strings.Join(lines, "\n"))
}

// load returns the packages in dir that another module may import.
func load(dir string) ([]*types.Package, error) {
	command := exec.Command("go", "list", "-export", "-f", "{{.ImportPath}}\t{{.Export}}", "./...")
	command.Dir, command.Stderr = dir, os.Stderr
	output, err := command.Output()
	if err != nil {
		return nil, fmt.Errorf("listing the packages in %s: %w", dir, err)
	}
	var packages []*types.Package
	for line := range strings.Lines(string(output)) {
		path, exportFile, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "\t")
		if isInternal(path) {
			continue
		}
		open := func(string) (io.ReadCloser, error) { return os.Open(exportFile) }
		pkg, err := importer.ForCompiler(token.NewFileSet(), "gc", open).Import(path)
		if err != nil {
			return nil, err
		}
		packages = append(packages, pkg)
	}
	return packages, nil
}

func isInternal(path string) bool { return slices.Contains(strings.Split(path, "/"), "internal") }
