package controlplane

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/examples/internal/kubeconfig"
)

func TestCluster(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	expect.NoError(t, err)
	original := freeAddr
	t.Cleanup(func() { freeAddr = original; _ = taken.Close() })
	freeAddr = func() (*net.TCPAddr, error) {
		freeAddr = original
		return taken.Addr().(*net.TCPAddr), nil
	}
	cluster := Start(t, os.DirFS("../embedded/testdata"))
	core := corev1client.NewForConfigOrDie(cluster.Config())

	t.Run("authorizes by RBAC", func(t *testing.T) {
		cfg := cluster.Config()
		cfg.Impersonate.UserName = "nobody"
		_, err := corev1client.NewForConfigOrDie(cfg).Secrets("default").List(t.Context(), metav1.ListOptions{})
		if !apierrors.IsForbidden(err) {
			t.Errorf("listing Secrets as nobody: %v, want Forbidden", err)
		}
	})
	t.Run("KubeconfigFor has the role's rights at once, and no others", func(t *testing.T) {
		role := t.TempDir() + "/role.yaml"
		expect.NoError(t, os.WriteFile(role, []byte("metadata: {name: reader}\nrules: [{apiGroups: [''], resources: [pods], verbs: [list]}]"), 0o600))
		cfg, err := kubeconfig.Load(cluster.KubeconfigFor(t, role))
		expect.NoError(t, err)
		reader := corev1client.NewForConfigOrDie(cfg)
		_, err = reader.Pods("default").List(t.Context(), metav1.ListOptions{})
		expect.NoError(t, err)
		if _, err := reader.Secrets("default").List(t.Context(), metav1.ListOptions{}); !apierrors.IsForbidden(err) {
			t.Errorf("listing Secrets: %v, want Forbidden", err)
		}
	})
	t.Run("admits a Pod without a ServiceAccount", func(t *testing.T) {
		_, err := core.Pods("default").Create(t.Context(), &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: "a"},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "a", Image: "a"}}},
		}, metav1.CreateOptions{})
		expect.NoError(t, err)
	})
	t.Run("collects custom resources before the first discovery resync", func(t *testing.T) {
		widgets := dynamic.NewForConfigOrDie(cluster.Config()).
			Resource(schema.GroupVersionResource{Group: "test.example.com", Version: "v1", Resource: "widgets"}).Namespace("default")
		widget := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "test.example.com/v1", "kind": "Widget"}}
		widget.SetName("a")
		widget.SetOwnerReferences([]metav1.OwnerReference{{APIVersion: "test.example.com/v1", Kind: "Widget", Name: "gone", UID: uuid.NewUUID()}})
		_, err := widgets.Create(t.Context(), widget, metav1.CreateOptions{})
		expect.NoError(t, err)
		expect.NoError(t, wait.PollUntilContextTimeout(t.Context(), 50*time.Millisecond, 20*time.Second, true, func(ctx context.Context) (bool, error) {
			_, err := widgets.Get(ctx, "a", metav1.GetOptions{})
			return apierrors.IsNotFound(err), nil
		}))
	})
}

func TestEarlyExitShowsTheLog(t *testing.T) {
	p, err := startProcess(t, "/bin/sh", "-c", "echo bad flag >&2; exit 3")
	expect.NoError(t, err)
	err = p.await(t.Context(), func(context.Context) error { return errors.New("not ready") })
	if err == nil || !strings.Contains(err.Error(), "exit status 3") || !strings.Contains(err.Error(), "bad flag") {
		t.Errorf("got %v, want the exit status and the log", err)
	}
}

func TestChildrenDieWithTheTestProcess(t *testing.T) {
	if fifo := os.Getenv("CONTROLPLANE_TEST_FIFO"); fifo != "" {
		_, err := startProcess(t, "/bin/sh", "-c", `exec sleep 120 >"$1"`, "sh", fifo)
		expect.NoError(t, err)
		fmt.Println("started")
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}
	// The grandchild holds the FIFO open for as long as it lives.
	dir := t.TempDir()
	fifo := dir + "/fifo"
	expect.NoError(t, exec.Command("mkfifo", fifo).Run())
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), "CONTROLPLANE_TEST_FIFO="+fifo, "TMPDIR="+dir)
	_, err := cmd.StdinPipe()
	expect.NoError(t, err)
	stdout, err := cmd.StdoutPipe()
	expect.NoError(t, err)
	expect.NoError(t, cmd.Start())
	if line, err := bufio.NewReader(stdout).ReadString('\n'); line != "started\n" {
		t.Fatalf("child said %q: %v", line, err)
	}
	alive, err := os.Open(fifo)
	expect.NoError(t, err)
	defer func() { _ = alive.Close() }()

	expect.NoError(t, cmd.Process.Kill())
	_ = cmd.Wait()
	died := make(chan struct{})
	go func() { _, _ = io.Copy(io.Discard, alive); close(died) }()
	select {
	case <-died:
	case <-time.After(30 * time.Second):
		t.Error("the process outlived the test that started it")
	}
}

func TestMissingBinaries(t *testing.T) {
	for ci, want := range map[string]string{"": "--- SKIP", "true": "--- FAIL"} {
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^TestCluster$")
		cmd.Env = append(os.Environ(), "KUBEBUILDER_ASSETS=", "CI="+ci)
		out, _ := cmd.CombinedOutput()
		if !strings.Contains(string(out), want) || !strings.Contains(string(out), "kubernetes-server") {
			t.Errorf("with CI=%q, want %q and advice in:\n%s", ci, want, out)
		}
	}
}
