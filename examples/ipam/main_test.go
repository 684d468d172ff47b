package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/safereconcile/safereconcile/examples/internal/crd"
	"github.com/safereconcile/safereconcile/examples/internal/embedded"
	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/examples/ipam/controller"
	"github.com/safereconcile/safereconcile/examples/ipam/crds"
	"github.com/safereconcile/safereconcile/examples/ipam/samples"
)

// usersOwnCluster returns an environment whose default kubeconfig leads to a
// server that fails the test if anything calls it.
func usersOwnCluster(t *testing.T) []string {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		t.Errorf("the user's own cluster got %s %s", r.Method, r.URL)
	}))
	t.Cleanup(server.Close)
	path := filepath.Join(t.TempDir(), "config")
	expect.NoError(t, clientcmd.WriteToFile(api.Config{
		Clusters:       map[string]*api.Cluster{"own": {Server: server.URL}},
		Contexts:       map[string]*api.Context{"own": {Cluster: "own"}},
		CurrentContext: "own",
	}, path))
	return []string{"KUBECONFIG=" + path}
}

func TestOperatorOnAnEmbeddedServer(t *testing.T) {
	server, err := embedded.Start(t.Context())
	expect.NoError(t, err)
	t.Cleanup(func() { expect.NoError(t, server.Close()) })
	cfg := server.Config()
	expect.NoError(t, crd.Install(t.Context(), cfg, crds.FS))
	op := startOperator(t, usersOwnCluster(t), "-kubeconfig", server.Kubeconfig())
	c := newClient(t, cfg)

	t.Run("the sample tree gets ranges and gives them back", func(t *testing.T) {
		s := newFixture(t, c, "default")
		for decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(samples.Tree)); ; {
			obj := &unstructured.Unstructured{}
			if err := decoder.Decode(obj); errors.Is(err, io.EOF) {
				break
			}
			obj.SetNamespace(s.namespace)
			expect.NoError(t, c.Create(t.Context(), obj))
		}
		s.awaitReserved(9)
		s.deleteAll()
		s.checkDrained()
	})

	t.Run("a returned range goes to a Subnet that waits", func(t *testing.T) {
		s := newFixture(t, c, "reuse")
		s.createTree(shape{fanOut: []int{16}})
		expect.NoError(t, c.Create(t.Context(), s.subnet("waiting", "s", 4096)))
		s.awaitCondition("waiting", controller.ConditionReady, "Exhausted", "no free range of 4096")
		returned := s.now()["s-7"]
		s.delete(returned.Object)
		s.awaitCondition("waiting", controller.ConditionReady, "Reserved", "")
		if got := s.now()["waiting"].reserved; got != returned.reserved {
			t.Errorf("got %s, want the returned %s", got, returned.reserved)
		}
		s.deleteAll()
		s.checkDrained()
	})

	t.Run("a child may be created before its parent", func(t *testing.T) {
		s := newFixture(t, c, "early")
		expect.NoError(t, c.Create(t.Context(), s.subnet("early", "later", 4)))
		s.createTree(shape{})
		s.awaitCondition("early", controller.ConditionBlocked, "ParentMissing", "early/later")
		expect.NoError(t, c.Create(t.Context(), s.subnet("later", "s", 16)))
		s.awaitReserved(3)
		s.deleteAll()
		s.checkDrained()
	})

	t.Run("a cycle is reported and can be broken", func(t *testing.T) {
		s := newFixture(t, c, "cycle")
		a := s.subnet("a", "b", 4)
		expect.NoError(t, errors.Join(c.Create(t.Context(), a), c.Create(t.Context(), s.subnet("b", "a", 4))))
		s.awaitCondition("a", controller.ConditionReady, "WaitingForParent", "")
		s.awaitCondition("b", controller.ConditionReady, "WaitingForParent", "")
		s.deleteAll()
		s.awaitCondition("a", controller.ConditionBlocked, "ReferenceCycle", "cycle/a -> cycle/b -> cycle/a")
		expect.NoError(t, c.Patch(t.Context(), a, mergePatch(t, "metadata", "annotations", map[string]string{controller.SkipAnnotation: "true"})))
		s.checkDrained()
	})

	expect.NoError(t, op.Process.Signal(os.Interrupt))
	expect.NoError(t, op.wait())
}

func TestMistakesAreNamed(t *testing.T) {
	bare, err := embedded.Start(t.Context())
	expect.NoError(t, err)
	t.Cleanup(func() { expect.NoError(t, bare.Close()) })
	empty := filepath.Join(t.TempDir(), "empty")
	expect.NoError(t, os.WriteFile(empty, nil, 0o600))

	for want, args := range map[string][]string{
		"no such file":                    {"-kubeconfig", empty + ".missing"},
		"-kubeconfig " + empty:            {"-kubeconfig", empty},
		"apply the folder crds":           {"-kubeconfig", bare.Kubeconfig()},
		"name a cluster with -kubeconfig": {bare.Kubeconfig()},
	} {
		op := startOperator(t, usersOwnCluster(t), args...)
		if err := op.wait(); err == nil || !strings.Contains(op.output.String(), want) {
			t.Errorf("ipam %v: %v, with output %q; want a failure with %q", args, err, op.output.String(), want)
		}
	}
}

// listeningPorts reads Linux's socket tables for the sockets of one process.
func listeningPorts(t *testing.T, pid int) int {
	fds, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	expect.NoError(t, err)
	if len(fds) == 0 {
		t.Skip("needs Linux's /proc")
	}
	own := map[string]bool{}
	for _, fd := range fds {
		target, _ := os.Readlink(fd) // It may have been closed since.
		own[target] = true
	}
	ports := 0
	for _, table := range []string{"tcp", "tcp6"} {
		rows, _ := os.ReadFile(fmt.Sprintf("/proc/%d/net/%s", pid, table)) // There may be no IPv6.
		for row := range strings.Lines(string(rows)) {
			const state, inode, listening = 3, 9, "0A"
			if columns := strings.Fields(row); columns[state] == listening && own["socket:["+columns[inode]+"]"] {
				ports++
			}
		}
	}
	return ports
}
