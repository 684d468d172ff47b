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
	"strings"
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

// samplePort is the one in the endpoint of config.Sample.
const samplePort = 18443

var scheme = runtime.NewScheme()

func init() {
	utilruntime.Must(clientgoscheme.AddToScheme(scheme))
	utilruntime.Must(v1.AddToScheme(scheme))
}

func main() {
	flags := flag.NewFlagSet("provider", flag.ExitOnError)
	file := flags.String("kubeconfig", "", "run on the cluster in this `file`, which must have the CRD (default: start a control plane from $KUBEBUILDER_ASSETS)")
	port := flags.Int("cloud-port", samplePort, "serve the stand-in cloud on this loopback `port`; 0 takes any that is free")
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
	if err := printInstructions(out, cloud, kubeconfigFile, dir); err != nil {
		return err
	}
	return mgr.Start(ctx)
}

// printInstructions writes the files that its commands name to dir.
func printInstructions(out io.Writer, cloud *cloudstub.Cloud, kubeconfigFile, dir string) error {
	ca, sample := filepath.Join(dir, "ca.crt"), filepath.Join(dir, "bucket.yaml")
	manifest := strings.ReplaceAll(config.Sample, fmt.Sprint("https://127.0.0.1:", samplePort), cloud.URL)
	kubeconfigFile, err := filepath.Abs(kubeconfigFile)
	if err := errors.Join(err, os.WriteFile(ca, cloud.CA(), 0o600), os.WriteFile(sample, []byte(manifest), 0o600)); err != nil {
		return err
	}
	_, err = fmt.Fprintf(out, `A stand-in cloud is at %s, and forgets everything when Ctrl-C stops it.
In another terminal:

  export KUBECONFIG=%s
  kubectl create configmap cloud-ca --from-file=%s
  kubectl apply -f %s
  kubectl get buckets,deployments

`, cloud.URL, kubeconfigFile, ca, sample)
	return err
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
