// Package controlplane gives a test a real kube-apiserver, with RBAC, and a
// kube-controller-manager that runs the garbage collector and the namespace
// controller. There are no nodes and no workload controllers.
//
// The two binaries come from the directory named by KUBEBUILDER_ASSETS.
package controlplane

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/safereconcile/safereconcile/examples/internal/access"
	"github.com/safereconcile/safereconcile/examples/internal/crd"
	"github.com/safereconcile/safereconcile/examples/internal/etcd"
)

const (
	apiServer         = "kube-apiserver"
	controllerManager = "kube-controller-manager"

	startTimeout = 4 * time.Minute
	portAttempts = 5
)

// Cluster is a running control plane.
type Cluster struct {
	config *rest.Config
	creds  *access.Credentials
	dir    string
	server *process
}

// Start runs a control plane until the end of the test, and returns once the
// garbage collector works. It takes about ten seconds, so share one among subtests.
//
// The CRDs in crds are installed before the collector starts. It learns of any
// installed later only after up to 30 seconds.
//
// Without the binaries the test is skipped, or fails if CI is set.
func Start(tb testing.TB, crds ...fs.FS) *Cluster {
	tb.Helper()
	c := StartAPIServer(tb, crds...)
	if err := c.startControllerManager(tb); err != nil {
		tb.Fatalf("controlplane: %v", err)
	}
	return c
}

// StartAPIServer is [Start] without kube-controller-manager. Like envtest, it has
// no garbage collector and no namespace controller.
func StartAPIServer(tb testing.TB, crds ...fs.FS) *Cluster {
	tb.Helper()
	if err := checkBinaries(); err != nil {
		stop := tb.Skipf
		if os.Getenv("CI") != "" {
			stop = tb.Fatalf
		}
		stop("controlplane: %v", err)
	}
	c := &Cluster{dir: tb.TempDir()}
	if err := c.start(tb, crds); err != nil {
		tb.Fatalf("controlplane: %v", err)
	}
	return c
}

// Config returns a new copy of the administrator's configuration, with no client rate limit.
func (c *Cluster) Config() *rest.Config { return rest.CopyConfig(c.config) }

// Kubeconfig returns the path of the administrator's kubeconfig file.
func (c *Cluster) Kubeconfig() string { return c.creds.Kubeconfig }

func binary(name string) string { return filepath.Join(os.Getenv("KUBEBUILDER_ASSETS"), name) }

func checkBinaries() error {
	const remedy = "set KUBEBUILDER_ASSETS to a directory that holds " + apiServer + " and " + controllerManager +
		", such as the bin directory of conda-forge's kubernetes-server package; setup-envtest does not provide " + controllerManager
	if os.Getenv("KUBEBUILDER_ASSETS") == "" {
		return errors.New("this needs a Kubernetes control plane: " + remedy)
	}
	for _, name := range []string{apiServer, controllerManager} {
		if _, err := exec.LookPath(binary(name)); err != nil {
			return fmt.Errorf("%w: %s", err, remedy)
		}
	}
	return nil
}

func (c *Cluster) start(tb owner, crds []fs.FS) error {
	ctx, cancel := context.WithTimeout(tb.Context(), startTimeout)
	defer cancel()

	store, err := etcd.Start(ctx)
	if err != nil {
		return err
	}
	tb.Cleanup(func() {
		if err := store.Close(); err != nil {
			tb.Errorf("controlplane: %v", err)
		}
	})
	if c.creds, err = access.New(c.dir); err != nil {
		return err
	}
	// Another process can take the port between our choosing it and the server binding it.
	for range portAttempts {
		err = c.startAPIServer(ctx, tb, store.URL())
		if err == nil || !strings.Contains(err.Error(), "address already in use") {
			break
		}
	}
	if err != nil {
		return err
	}
	for _, fsys := range crds {
		if err := crd.Install(ctx, c.config, fsys); err != nil {
			return err
		}
	}
	return nil
}

// freeAddr is a variable so that a test can lose the race for a port.
var freeAddr = func() (*net.TCPAddr, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	return listener.Addr().(*net.TCPAddr), listener.Close()
}

func (c *Cluster) startAPIServer(ctx context.Context, tb owner, etcdURL string) error {
	addr, err := freeAddr()
	if err != nil {
		return err
	}
	c.config = c.creds.Config(addr)
	if err := c.creds.WriteKubeconfig(addr); err != nil {
		return err
	}
	tokens := filepath.Join(c.dir, "tokens.csv")
	if err := os.WriteFile(tokens, []byte(c.creds.Token+",admin,admin,system:masters\n"), 0o600); err != nil {
		return err
	}
	return c.runAPIServer(ctx, tb,
		"--etcd-servers="+etcdURL,
		"--bind-address=127.0.0.1",
		"--advertise-address=127.0.0.1",
		"--endpoint-reconciler-type=none", // Endpoints may not hold a loopback address.
		"--secure-port="+strconv.Itoa(addr.Port),
		"--tls-cert-file="+c.creds.CertFile,
		"--tls-private-key-file="+c.creds.KeyFile,
		"--token-auth-file="+tokens,
		"--anonymous-auth=false",
		"--authorization-mode=RBAC",
		"--service-account-issuer="+c.config.Host,
		"--service-account-key-file="+c.creds.KeyFile,
		"--service-account-signing-key-file="+c.creds.KeyFile,
		"--service-cluster-ip-range=10.0.0.0/16,fd00::/112",
		"--disable-admission-plugins=ServiceAccount",
	)
}

// RestartAPIServer kills kube-apiserver, and returns once a new one is ready at the
// same address, with the same data.
func (c *Cluster) RestartAPIServer(tb testing.TB) {
	tb.Helper()
	ctx, cancel := context.WithTimeout(tb.Context(), startTimeout)
	defer cancel()
	_ = c.server.cmd.Process.Kill() // It fails only if the process has ended.
	<-c.server.exited
	if err := c.runAPIServer(ctx, tb, c.server.cmd.Args[1:]...); err != nil {
		tb.Fatalf("controlplane: %v", err)
	}
}

func (c *Cluster) runAPIServer(ctx context.Context, tb owner, args ...string) error {
	client, err := corev1client.NewForConfig(c.config)
	if err != nil {
		return err
	}
	if c.server, err = startProcess(tb, binary(apiServer), args...); err != nil {
		return err
	}
	return c.server.await(ctx, func(ctx context.Context) error {
		if err := client.RESTClient().Get().AbsPath("/readyz").Do(ctx).Error(); err != nil {
			return err
		}
		_, err := client.Namespaces().Get(ctx, metav1.NamespaceDefault, metav1.GetOptions{})
		return err
	})
}

func (c *Cluster) startControllerManager(tb owner) error {
	ctx, cancel := context.WithTimeout(tb.Context(), startTimeout)
	defer cancel()
	client, err := corev1client.NewForConfig(c.config)
	if err != nil {
		return err
	}
	configMaps := client.ConfigMaps(metav1.NamespaceDefault)
	garbage, err := configMaps.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
		Name:            "garbage",
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "ConfigMap", Name: "gone", UID: uuid.NewUUID()}},
	}}, metav1.CreateOptions{})
	if err != nil {
		return fmt.Errorf("creating a probe for the garbage collector: %w", err)
	}
	p, err := startProcess(tb, binary(controllerManager),
		"--kubeconfig="+c.Kubeconfig(),
		"--controllers=garbage-collector-controller,namespace-controller",
		"--leader-elect=false",
		"--secure-port=0",
		"--kube-api-qps=1000",
		"--kube-api-burst=1000",
	)
	if err != nil {
		return err
	}
	return p.await(ctx, func(ctx context.Context) error {
		_, err := configMaps.Get(ctx, garbage.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return nil
		}
		return errors.Join(errors.New("the garbage collector has not deleted an object whose owner is gone"), err)
	})
}
