// Command ipam runs the operator in ./controller, on the cluster named by
// -kubeconfig or else on an API server inside this process.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/safereconcile/safereconcile/examples/internal/crd"
	"github.com/safereconcile/safereconcile/examples/internal/embedded"
	"github.com/safereconcile/safereconcile/examples/internal/kubeconfig"
	"github.com/safereconcile/safereconcile/examples/internal/launch"
	"github.com/safereconcile/safereconcile/examples/ipam/controller"
	"github.com/safereconcile/safereconcile/examples/ipam/crds"
)

func main() {
	flags := flag.NewFlagSet("ipam", flag.ExitOnError)
	file := flags.String("kubeconfig", "", "run on the cluster in this `file`, which must have the CRDs (default: start an embedded API server)")
	metricsAddr := flags.String("metrics-addr", "0", "serve metrics on this `address`, such as 127.0.0.1:8080; 0 opens no port")
	launch.Main(flags, func(ctx context.Context) error {
		if *file == "" {
			return runEmbedded(ctx, *metricsAddr)
		}
		return runOnCluster(ctx, *file, *metricsAddr)
	})
}

func runEmbedded(ctx context.Context, metricsAddr string) (err error) {
	server, err := embedded.Start(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, server.Close()) }()
	if err := crd.Install(ctx, server.Config(), crds.FS); err != nil {
		return err
	}
	fmt.Printf(`An embedded API server is running. Ctrl-C stops it and deletes its data.
In another terminal, from the repository's root:

  export KUBECONFIG=%s
  kubectl apply -f examples/ipam/samples/tree.yaml
  kubectl get subnets
  kubectl delete -f examples/ipam/samples/tree.yaml

`, server.Kubeconfig())
	mgr, err := newManager(server.Config(), metricsAddr)
	if err != nil {
		return err
	}
	return operate(ctx, embedded.WithoutEvents(mgr))
}

func runOnCluster(ctx context.Context, file, metricsAddr string) error {
	cfg, err := kubeconfig.Load(file)
	if err != nil {
		return err
	}
	mgr, err := newManager(cfg, metricsAddr)
	if err != nil {
		return err
	}
	return operate(ctx, mgr)
}

func newManager(cfg *rest.Config, metricsAddr string) (ctrl.Manager, error) {
	scheme := runtime.NewScheme()
	if err := controller.AddToScheme(scheme); err != nil {
		return nil, err
	}
	return ctrl.NewManager(cfg, ctrl.Options{Scheme: scheme, Metrics: metricsserver.Options{BindAddress: metricsAddr}})
}

func operate(ctx context.Context, mgr ctrl.Manager) error {
	if err := launch.RequireCRDs(mgr, "examples/ipam/crds", controller.GroupVersion, "Network", "Subnet"); err != nil {
		return err
	}
	if err := controller.Setup(ctx, mgr); err != nil {
		return err
	}
	return mgr.Start(ctx)
}
