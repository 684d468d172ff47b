// Command provider runs the Bucket operator beside a stand-in cloud, on the
// cluster named by -kubeconfig or else on a control plane of its own.
package main

//go:generate go run sigs.k8s.io/controller-tools/cmd/controller-gen@v0.23.0 object crd rbac:roleName=provider paths=./... output:crd:dir=config/crd

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	ctrlconfig "sigs.k8s.io/controller-runtime/pkg/config"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/safereconcile/safereconcile/examples/internal/controlplane"
	"github.com/safereconcile/safereconcile/examples/internal/kubeconfig"
	"github.com/safereconcile/safereconcile/examples/internal/launch"
	v1 "github.com/safereconcile/safereconcile/examples/provider/api/v1"
	"github.com/safereconcile/safereconcile/examples/provider/config"
	"github.com/safereconcile/safereconcile/examples/provider/internal/cloudstub"
	"github.com/safereconcile/safereconcile/examples/provider/internal/controller"
)

var scheme = runtime.NewScheme()

func init() {
	utilruntime.Must(clientgoscheme.AddToScheme(scheme))
	utilruntime.Must(v1.AddToScheme(scheme))
}

func main() {
	flags := flag.NewFlagSet("provider", flag.ExitOnError)
	file := flags.String("kubeconfig", "", "run on the cluster in this `file`, which must have the CRD (default: start a control plane from $KUBEBUILDER_ASSETS)")
	port := flags.Int("cloud-port", 18443, "serve the stand-in cloud on this loopback `port`; a Bucket's endpoint must name it")
	launch.Main(flags, func(ctx context.Context) error {
		if *file != "" {
			return run(ctx, os.Stdout, *file, *port)
		}
		return controlplane.Run(ctx, config.CRDs, func(c *controlplane.Cluster) error { return run(ctx, os.Stdout, c.Kubeconfig(), *port) })
	})
}

func run(ctx context.Context, out io.Writer, kubeconfigFile string, port int) (err error) {
	cfg, err := kubeconfig.Load(kubeconfigFile)
	if err != nil {
		return err
	}
	mgr, err := newManager(cfg)
	if err != nil {
		return err
	}
	cloud, err := cloudstub.Start(port, time.Minute)
	if err != nil {
		return fmt.Errorf("starting the stand-in cloud: %w; choose another port with -cloud-port", err)
	}
	defer cloud.Close()
	cloud.SetPassword("demo", "demo-password")

	dir, err := os.MkdirTemp("", "provider-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	ca := filepath.Join(dir, "ca.crt")
	if err := os.WriteFile(ca, cloud.CA(), 0o600); err != nil {
		return err
	}
	if _, err := fmt.Fprintf(out, `A stand-in cloud is at %s, and forgets everything when Ctrl-C stops it.
In another terminal, from the repository's root:

  export KUBECONFIG=%s
  kubectl create configmap cloud-ca --from-file=%s
  kubectl apply -f examples/provider/config/samples/bucket.yaml
  kubectl get buckets,deployments

`, cloud.URL, kubeconfigFile, ca); err != nil {
		return err
	}
	return mgr.Start(ctx)
}

func newManager(cfg *rest.Config) (ctrl.Manager, error) {
	mgr, err := ctrl.NewManager(cfg, ctrl.Options{
		Scheme:  scheme,
		Metrics: metricsserver.Options{BindAddress: "0"},
		// The tests start it many times in one process.
		Controller: ctrlconfig.Controller{SkipNameValidation: new(true)},
	})
	if err != nil {
		return nil, err
	}
	if err := launch.RequireCRDs(mgr, "examples/provider/config/crd", v1.GroupVersion, "Bucket"); err != nil {
		return nil, err
	}
	return mgr, (&controller.BucketReconciler{Client: mgr.GetClient()}).SetupWithManager(mgr)
}
