// Credentials runs a controller whose OpenStack client follows a Secret that may
// be late, wrong, rotated or deleted. See README.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/config"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/safereconcile/safereconcile/examples/credentials/controller"
)

const secretName = "openstack"

func main() {
	// controller-runtime has put a -kubeconfig of its own on the default set.
	flags := flag.NewFlagSet("credentials", flag.ExitOnError)
	kubeconfig := flags.String("kubeconfig", "", "kubeconfig `file` of the cluster (required)")
	namespace := flags.String("namespace", "default", "`namespace` of the claims and of the Secret "+secretName)
	probeAddr := flags.String("probe-addr", "", "`address` on which to serve /readyz (default none)")
	_ = flags.Parse(os.Args[1:]) // It exits on an error.

	if err := run(*kubeconfig, *namespace, *probeAddr); err != nil {
		fmt.Fprintln(os.Stderr, "credentials:", err)
		os.Exit(1)
	}
}

func run(kubeconfig, namespace, probeAddr string) error {
	// An example must not use your current cluster unasked. In a pod, call ctrl.GetConfig.
	if kubeconfig == "" {
		return errors.New("name a cluster with -kubeconfig FILE")
	}
	cfg, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return fmt.Errorf("-kubeconfig %s: %w", kubeconfig, err)
	}
	cfg.QPS = -1 // The server's priority and fairness does the limiting.

	ctrl.SetLogger(klog.Background())
	ctx := ctrl.SetupSignalHandler()
	mgr, cloud, err := newManager(ctx, cfg, namespace, probeAddr)
	if err != nil {
		return err
	}
	return errors.Join(mgr.Start(ctx), cloud.Close())
}

func newManager(ctx context.Context, cfg *rest.Config, namespace, probeAddr string) (ctrl.Manager, *controller.Cloud, error) {
	secret := types.NamespacedName{Namespace: namespace, Name: secretName}
	mgr, err := ctrl.NewManager(cfg, ctrl.Options{
		Cache:                  controller.CacheOptions(secret),
		HealthProbeBindAddress: probeAddr,
		Metrics:                metricsserver.Options{BindAddress: "0"},
		// Only so that the tests can be repeated in one process.
		Controller: config.Controller{SkipNameValidation: new(true)},
	})
	if err != nil {
		return nil, nil, err
	}
	cloud, err := controller.Setup(ctx, mgr, secret)
	return mgr, cloud, err
}
