package embedded_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/safereconcile/safereconcile/examples/internal/crd"
	"github.com/safereconcile/safereconcile/examples/internal/embedded"
	"github.com/safereconcile/safereconcile/examples/internal/expect"
)

var widgets = schema.GroupVersionResource{Group: "test.example.com", Version: "v1", Resource: "widgets"}

func start(t *testing.T) *embedded.Server {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel() // The server must outlive the context of its start.
	server, err := embedded.Start(ctx)
	expect.NoError(t, err)
	t.Cleanup(func() { expect.NoError(t, server.Close()) })
	expect.NoError(t, crd.Install(ctx, server.Config(), os.DirFS("testdata")))
	return server
}

// watchTempDir redirects temporary files and returns a function that lists them.
func watchTempDir(t *testing.T) func() []string {
	dir, err := os.MkdirTemp("", "") // Shorter than t.TempDir, for the sake of etcd's socket.
	expect.NoError(t, err)
	t.Cleanup(func() { expect.NoError(t, os.RemoveAll(dir)) })
	t.Setenv("TMPDIR", dir)
	return func() []string {
		names, _ := filepath.Glob(filepath.Join(dir, "*"))
		return names
	}
}

func TestServer(t *testing.T) {
	tempFiles := watchTempDir(t)
	server := start(t)

	t.Run("admits only the holder of the kubeconfig", func(t *testing.T) {
		for _, token := range []string{"", "wrong"} {
			cfg := rest.AnonymousClientConfig(server.Config())
			cfg.BearerToken = token
			for _, path := range []string{"/apis", "/apis/test.example.com/v1/widgets"} {
				err := discovery.NewDiscoveryClientForConfigOrDie(cfg).RESTClient().Get().AbsPath(path).Do(t.Context()).Error()
				if !apierrors.IsUnauthorized(err) {
					t.Errorf("GET %s with token %q: %v, want Unauthorized", path, token, err)
				}
			}
		}
		info, err := os.Stat(server.Kubeconfig())
		expect.NoError(t, err)
		if info.Mode().Perm() != 0o600 {
			t.Errorf("kubeconfig has mode %v", info.Mode())
		}
	})
	t.Run("has no client rate limit", func(t *testing.T) {
		server.Config().QPS = 1 // Changes a copy.
		if limiter := discovery.NewDiscoveryClientForConfigOrDie(server.Config()).RESTClient().GetRateLimiter(); limiter != nil {
			t.Errorf("client is limited to %v requests a second", limiter.QPS())
		}
	})
	t.Run("CRDs install twice and bad files are named", func(t *testing.T) {
		expect.NoError(t, crd.Install(t.Context(), server.Config(), os.DirFS(".")))
		for content, want := range map[string]string{"a: [": "crds/a.yaml", "kind: Role": "no *.yaml file holds"} {
			err := crd.Install(t.Context(), server.Config(), fstest.MapFS{"crds/a.yaml": {Data: []byte(content)}})
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("installing %q: %v, want an error with %q", content, err, want)
			}
		}
	})
	t.Run("controller-runtime", func(t *testing.T) { testControllerRuntime(t, server) })
	t.Run("kubectl", func(t *testing.T) { testKubectl(t, server) })
	t.Run("Close ends watches and leaves nothing", func(t *testing.T) {
		watch, err := dynamic.NewForConfigOrDie(server.Config()).Resource(widgets).Watch(t.Context(), metav1.ListOptions{})
		expect.NoError(t, err)
		if len(tempFiles()) == 0 {
			t.Fatal("the server's files are not where this test looks")
		}
		expect.NoError(t, server.Close())
		for range watch.ResultChan() {
		}
		if left := tempFiles(); len(left) > 0 {
			t.Errorf("left behind: %v", left)
		}
		host, err := url.Parse(server.Config().Host)
		expect.NoError(t, err)
		if !net.ParseIP(host.Hostname()).IsLoopback() {
			t.Errorf("served on %s", host)
		}
	})
}

func testControllerRuntime(t *testing.T, server *embedded.Server) {
	ctrl.SetLogger(logr.Discard())
	mgr, err := ctrl.NewManager(server.Config(), ctrl.Options{Metrics: metricsserver.Options{BindAddress: "0"}})
	expect.NoError(t, err)
	widget := &unstructured.Unstructured{}
	widget.SetGroupVersionKind(widgets.GroupVersion().WithKind("Widget"))
	seen := make(chan string, 10)
	expect.NoError(t, ctrl.NewControllerManagedBy(mgr).Named(fmt.Sprint("widgets", time.Now().UnixNano())).For(widget.DeepCopy()).
		Complete(reconcile.Func(func(_ context.Context, req ctrl.Request) (ctrl.Result, error) {
			seen <- req.String()
			return ctrl.Result{}, nil
		})))

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	stopped := make(chan error, 1)
	go func() { stopped <- mgr.Start(ctx) }()
	defer func() { cancel(); expect.NoError(t, <-stopped) }()

	widget.SetNamespace("anywhere")
	widget.SetName("a")
	expect.NoError(t, mgr.GetClient().Create(ctx, widget))
	select {
	case key := <-seen:
		if key != "anywhere/a" {
			t.Errorf("reconciled %s", key)
		}
	case <-ctx.Done():
		t.Error("the widget was not reconciled")
	}
}

func testKubectl(t *testing.T, server *embedded.Server) {
	path := "kubectl"
	if assets := os.Getenv("KUBEBUILDER_ASSETS"); assets != "" {
		if found, err := exec.LookPath(filepath.Join(assets, path)); err == nil {
			path = found
		}
	}
	if _, err := exec.LookPath(path); err != nil {
		if os.Getenv("CI") != "" {
			t.Fatal(err)
		}
		t.Skip("kubectl is neither in KUBEBUILDER_ASSETS nor on PATH")
	}
	const widget = "{apiVersion: test.example.com/v1, kind: Widget, metadata: {name: b}, "
	cache := t.TempDir()
	for _, step := range []struct {
		args, stdin, want string
		fails             bool
	}{
		{args: "api-resources", want: "widgets"},
		{args: "apply -f -", stdin: "---\n" + widget + "size: 1}", want: "b created"},
		{args: "apply -f -", stdin: "---\n" + widget + "size: 2}", want: "b configured"},
		{args: "apply -f -", stdin: "---\n" + widget + "length: 2}", want: `unknown field "length"`, fails: true},
		{args: "get widget b -o yaml", want: "size: 2"},
		{args: "delete widget b", want: "deleted"},
		{args: "get widgets", want: "No resources found"},
	} {
		cmd := exec.CommandContext(t.Context(), path, append(strings.Fields(step.args), "--kubeconfig", server.Kubeconfig(), "--cache-dir", cache)...)
		cmd.Stdin = strings.NewReader(step.stdin)
		out, err := cmd.CombinedOutput()
		if (err != nil) != step.fails || !strings.Contains(string(out), step.want) {
			t.Fatalf("kubectl %s: %v, want %q in:\n%s", step.args, err, step.want, out)
		}
	}
}

func TestCancelledStartLeavesNothing(t *testing.T) {
	// Each stage of the start is recognised by the file it creates.
	for stage, pattern := range map[string]string{"before etcd": "apiserver-*", "after etcd": "apiserver-*/kubeconfig"} {
		t.Run(stage, func(t *testing.T) {
			tempFiles := watchTempDir(t)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			go func() {
				for ctx.Err() == nil {
					if found, _ := filepath.Glob(filepath.Join(os.TempDir(), pattern)); len(found) > 0 {
						cancel()
					}
					time.Sleep(time.Millisecond)
				}
			}()
			if _, err := embedded.Start(ctx); !errors.Is(err, context.Canceled) {
				t.Errorf("Start: %v, want context.Canceled", err)
			}
			if left := tempFiles(); len(left) > 0 {
				t.Errorf("left behind: %v", left)
			}
		})
	}
}

// The server's whole life runs in a child process, to see all that reaches standard error.
func TestOnlyTheControllerLogs(t *testing.T) {
	if os.Getenv("EMBEDDED_TEST_CHILD") != "" {
		server := start(t)
		client := dynamic.NewForConfigOrDie(server.Config()).Resource(widgets).Namespace("default")
		quiet := logr.NewContext(t.Context(), logr.Discard()) // The client logs some of its own timeouts.
		for i := range 100 {
			ctx, cancel := context.WithTimeout(quiet, time.Duration(i)*20*time.Microsecond)
			_, _ = client.Get(ctx, "abandoned", metav1.GetOptions{})
			cancel()
		}
		klog.Background().Info("controller works")
		klog.Background().Error(nil, "controller fails")
		return
	}
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	// A socket under this TMPDIR would have too long a path.
	deep := filepath.Join(t.TempDir(), strings.Repeat("d", 100))
	expect.NoError(t, os.Mkdir(deep, 0o700))
	cmd.Env = append(os.Environ(), "EMBEDDED_TEST_CHILD=1", "TMPDIR="+deep)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	lines := strings.Split(strings.TrimSpace(stderr.String()), "\n")
	if err != nil || len(lines) != 2 || !strings.Contains(lines[0], "controller works") || !strings.Contains(lines[1], "controller fails") {
		t.Errorf("child: %v\n%s\nwant the controller's two lines, got:\n%s", err, out, &stderr)
	}
}
