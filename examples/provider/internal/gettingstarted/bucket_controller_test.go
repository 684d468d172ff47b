package gettingstarted

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/config"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/safereconcile/safereconcile/examples/internal/controlplane"
	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/examples/internal/kubeconfig"
	"github.com/safereconcile/safereconcile/examples/internal/rbacmarkers"
	v1 "github.com/safereconcile/safereconcile/examples/provider/api/v1"
)

const role = "testdata/role.yaml"

func TestRoleIsWhatTheMarkersAskFor(t *testing.T) { rbacmarkers.Match(t, finished, role) }

func TestKubectlShowsWhatThePageSays(t *testing.T) {
	cluster := controlplane.StartAPIServer(t, os.DirFS("../../config/crd"))
	start(t, cluster.KubeconfigFor(t, role))
	cache := t.TempDir()
	kubectl := func(args ...string) string {
		t.Helper()
		output, err := exec.CommandContext(t.Context(), filepath.Join(os.Getenv("KUBEBUILDER_ASSETS"), "kubectl"),
			append(args, "--kubeconfig", cluster.Kubeconfig(), "--cache-dir", cache)...).CombinedOutput()
		expect.NoError(t, expect.That(err == nil, "kubectl %v: %v\n%s", args, err, output))
		return string(output)
	}
	squeeze := func(s string) string { return strings.Join(strings.Fields(s), " ") }
	await := func(want string, args ...string) {
		t.Helper()
		expect.Eventually(t, func() error {
			got := kubectl(args...)
			return expect.That(strings.Contains(squeeze(got), squeeze(want)), "got\n%s\nwant\n%s", got, want)
		})
	}
	shown := blocks(t, "console")
	failing, waiting, inUse := shown[0], shown[1], shown[2]

	kubectl("create", "-f", "testdata/bucket.yaml")
	await(waiting, "describe", "bucket", "photos")
	kubectl("create", "secret", "generic", "login", "--from-literal=token=revoked")
	await("CredentialsRejected", "describe", "bucket", "photos")
	kubectl("patch", "secret", "login", "-p", `{"stringData": {"token": "read-only"}}`)
	await("gateway,sidecar", "get", "deployments", "-o", "wide")

	uid := types.UID(kubectl("get", "bucket", "photos", "-o", "jsonpath={.metadata.uid}"))
	if _, exists := storage.Load(uid); !exists {
		t.Error("the cloud has no bucket")
	}

	kubectl("delete", "--wait=false", "secret/login", "bucket/photos")
	await(failing, "describe", "bucket", "photos")
	await("Reason: StepFailed Status: False Type: Ready", "describe", "bucket", "photos")
	await(inUse, "events", "--for", "secret/login")

	kubectl("patch", "secret", "login", "-p", `{"stringData": {"token": "read-write"}}`)
	await("No resources found", "get", "buckets,secrets")
	if _, leaked := storage.Load(uid); leaked {
		t.Error("the cloud still has the bucket")
	}
}

func start(t *testing.T, kubeconfigFile string) {
	ctrl.SetLogger(logr.Discard())
	expect.NoError(t, v1.AddToScheme(scheme.Scheme))
	cfg, err := kubeconfig.Load(kubeconfigFile)
	expect.NoError(t, err)
	mgr, err := ctrl.NewManager(cfg, ctrl.Options{
		Metrics: metricsserver.Options{BindAddress: "0"}, Controller: config.Controller{SkipNameValidation: new(true)},
	})
	expect.NoError(t, err)
	expect.NoError(t, (&BucketReconciler{Client: mgr.GetClient()}).SetupWithManager(mgr))
	ctx, stop := context.WithCancel(t.Context())
	stopped := make(chan error)
	go func() { stopped <- mgr.Start(ctx) }()
	t.Cleanup(func() {
		stop()
		expect.NoError(t, <-stopped)
	})
}
