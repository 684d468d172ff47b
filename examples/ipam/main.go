// Command ipam runs the operator in ./controller on the cluster named by -kubeconfig.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/safereconcile/safereconcile/examples/ipam/controller"
)

func main() {
	// controller-runtime has put a -kubeconfig of its own on the default set.
	flags := flag.NewFlagSet("ipam", flag.ExitOnError)
	kubeconfig := flags.String("kubeconfig", "", "kubeconfig `file` of a cluster that has the CRDs in crds (required)")
	metricsAddr := flags.String("metrics-addr", "0", "serve metrics on this `address`, such as 127.0.0.1:8080; 0 opens no port")
	_ = flags.Parse(os.Args[1:]) // It exits on an error.

	ctrl.SetLogger(klog.Background())
	if err := run(ctrl.SetupSignalHandler(), *kubeconfig, *metricsAddr); err != nil {
		fmt.Fprintln(os.Stderr, "ipam:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, kubeconfig, metricsAddr string) error {
	// An example must not use your current cluster unasked. In your operator, call ctrl.GetConfig.
	if kubeconfig == "" {
		return errors.New("name a cluster with -kubeconfig FILE")
	}
	cfg, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return fmt.Errorf("-kubeconfig %s: %w", kubeconfig, err)
	}
	cfg.QPS = -1 // The server's priority and fairness does the limiting.
	scheme := runtime.NewScheme()
	if err := controller.AddToScheme(scheme); err != nil {
		return err
	}
	mgr, err := ctrl.NewManager(cfg, ctrl.Options{Scheme: scheme, Metrics: metricsserver.Options{BindAddress: metricsAddr}})
	if err != nil {
		return err
	}
	for _, kind := range []string{"Network", "Subnet"} {
		if _, err := mgr.GetRESTMapper().RESTMapping(controller.GroupVersion.WithKind(kind).GroupKind()); meta.IsNoMatchError(err) {
			return fmt.Errorf("the cluster has no %s CRD: apply the folder crds", kind)
		}
	}
	if err := controller.Setup(ctx, mgr); err != nil {
		return err
	}
	return mgr.Start(ctx)
}
