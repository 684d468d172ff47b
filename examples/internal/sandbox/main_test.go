package main

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/safereconcile/safereconcile/examples/internal/crd"
	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/examples/internal/kubeconfig"
)

const library = "github.com/safereconcile/safereconcile"

// shown is what the last of each example's commands comes to print.
var shown = map[string]string{
	"ipam":         `rack-c1 +zone-c +[\d.]+/30 +Reserved`,
	"provider":     `(?s)photos +True .*photos-gateway`,
	"templates":    `statefulset\.apps/`,
	"credentials":  `: available`,
	"loadbalancer": `panic in \w+LoadBalancer`,
}

func TestExamplesCopiedIntoANewModuleRunInTheSandbox(t *testing.T) {
	t.Chdir("../..")
	programs := map[string]string{}
	for example := range shown {
		programs[example] = buildCopy(t, example)
	}
	if os.Getenv("KUBEBUILDER_ASSETS") == "" && os.Getenv("CI") == "" {
		t.Skip("the copies build; running them needs KUBEBUILDER_ASSETS")
	}
	instructions, kubeconfigFile := start(t)
	for example, want := range shown {
		t.Run(example, func(t *testing.T) {
			section := regexp.MustCompile(`(?m)^` + example + `:\n((?:  .*\n)+)`).FindStringSubmatch(instructions)
			expect.NoError(t, expect.That(section != nil, "no commands in\n%s", instructions))
			commands := strings.Split(strings.TrimSpace(strings.ReplaceAll(section[1], "$KUBECONFIG", kubeconfigFile)), "\n")

			env, args, _ := strings.Cut(commands[0], "go -C examples run ./"+example)
			program := exec.Command(programs[example], strings.Fields(args)...)
			program.Env, program.Stderr = strings.Fields(env), t.Output()
			expect.NoError(t, program.Start())
			defer func() { expect.NoError(t, errors.Join(program.Process.Signal(os.Interrupt), program.Wait())) }()

			for _, command := range commands[1:] {
				kubectl(t, kubeconfigFile, command)
			}
			expect.Eventually(t, func() error {
				got := kubectl(t, kubeconfigFile, commands[len(commands)-1])
				return expect.That(regexp.MustCompile(want).MatchString(got), "got\n%s\nwant %s", got, want)
			})
		})
	}
}

func TestWithOnlyGoTheSandboxServesCustomResources(t *testing.T) {
	t.Chdir("../..")
	t.Setenv("KUBEBUILDER_ASSETS", "")
	instructions, kubeconfigFile := start(t)
	if !strings.Contains(instructions, "./ipam") || strings.Contains(instructions, "./provider") {
		t.Errorf("want commands for ipam alone, got\n%s", instructions)
	}
	cfg, err := kubeconfig.Load(kubeconfigFile)
	expect.NoError(t, err)
	expect.NoError(t, crd.Install(t.Context(), cfg, os.DirFS("templates/crds")))
}

// start runs the sandbox until the test ends, and then checks that it has deleted its data.
func start(t *testing.T) (instructions, kubeconfigFile string) {
	tmp := t.TempDir()
	t.Setenv("TMPDIR", tmp)
	printed, out := io.Pipe()
	ctx, stop := context.WithCancel(t.Context())
	stopped := make(chan error)
	go func() {
		err := run(ctx, out)
		_ = out.CloseWithError(err)
		stopped <- err
	}()
	t.Cleanup(func() {
		stop()
		expect.NoError(t, <-stopped)
		if left, err := os.ReadDir(tmp); err != nil || len(left) > 0 {
			t.Errorf("after Ctrl-C the temporary directory holds %v (%v)", left, err)
		}
	})
	buffer := make([]byte, 8192)
	length, err := printed.Read(buffer)
	expect.NoError(t, err)
	instructions = string(buffer[:length])
	return instructions, regexp.MustCompile(`export KUBECONFIG=(.+)`).FindStringSubmatch(instructions)[1]
}

// kubectl runs a printed command from the repository's root.
func kubectl(t *testing.T, kubeconfigFile, line string) string {
	t.Helper()
	args := append(strings.Fields(line)[1:], "--kubeconfig", kubeconfigFile, "--cache-dir", filepath.Join(filepath.Dir(kubeconfigFile), "cache"))
	command := exec.CommandContext(t.Context(), filepath.Join(os.Getenv("KUBEBUILDER_ASSETS"), "kubectl"), args...)
	command.Dir = ".."
	output, err := command.CombinedOutput()
	expect.NoError(t, expect.That(err == nil, "%s: %v\n%s", line, err, output))
	return string(output)
}

// buildCopy copies an example's folder into a new module, changes only its import paths, and returns the program.
func buildCopy(t *testing.T, example string) string {
	checkout, err := filepath.Abs("..")
	expect.NoError(t, err)
	module := t.TempDir()
	expect.NoError(t, os.CopyFS(module, os.DirFS(example)))
	copyFile := func(from, to string) error {
		content, err := os.ReadFile(from)
		return errors.Join(err, os.WriteFile(to, []byte(strings.ReplaceAll(string(content), library+"/examples/"+example, "example.com/mine")), 0o600))
	}
	expect.NoError(t, filepath.WalkDir(module, func(file string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(file) != ".go" {
			return err
		}
		return copyFile(file, file)
	}))
	// The requirements come along so that no network is needed. Under its new
	// name the module cannot reach any other package of the examples.
	for _, file := range []string{"go.mod", "go.sum"} {
		expect.NoError(t, copyFile(file, filepath.Join(module, file)))
	}
	for _, args := range [][]string{
		{"mod", "edit", "-module=example.com/mine", "-replace=" + library + "=" + checkout},
		{"build", "-mod=readonly", "-o", "program", "."},
	} {
		command := exec.CommandContext(t.Context(), "go", args...)
		command.Dir, command.Env = module, append(os.Environ(), "GOWORK=off", "GOPROXY=off")
		if output, err := command.CombinedOutput(); err != nil {
			t.Fatalf("%s: go %v: %v\n%s", example, args, err, output)
		}
	}
	return filepath.Join(module, "program")
}
