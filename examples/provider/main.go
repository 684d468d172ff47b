// Command provider runs the Bucket operator on the cluster named by -kubeconfig.
package main

//go:generate go run sigs.k8s.io/controller-tools/cmd/controller-gen@v0.23.0 object crd rbac:roleName=provider paths=./api/... paths=./internal/controller output:crd:dir=config/crd

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/config"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	v1 "github.com/safereconcile/safereconcile/examples/provider/api/v1"
	"github.com/safereconcile/safereconcile/examples/provider/internal/controller"
)

var scheme = runtime.NewScheme()

func init() {
	utilruntime.Must(clientgoscheme.AddToScheme(scheme))
	utilruntime.Must(v1.AddToScheme(scheme))
}

func main() {
	// controller-runtime has put a -kubeconfig of its own on the default set.
	flags := flag.NewFlagSet("provider", flag.ExitOnError)
	kubeconfig := flags.String("kubeconfig", "", "kubeconfig `file` of a cluster that has the CRD in config/crd (required)")
	_ = flags.Parse(os.Args[1:]) // It exits on an error.

	ctrl.SetLogger(klog.Background())
	if err := run(ctrl.SetupSignalHandler(), *kubeconfig); err != nil {
		fmt.Fprintln(os.Stderr, "provider:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, kubeconfig string) error {
	// An example must not use your current cluster unasked. In your operator, call ctrl.GetConfig.
	if kubeconfig == "" {
		return errors.New("name a cluster with -kubeconfig FILE")
	}
	cfg, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return fmt.Errorf("-kubeconfig %s: %w", kubeconfig, err)
	}
	cfg.QPS = -1 // The server's priority and fairness does the limiting.
	mgr, err := newManager(cfg)
	if err != nil {
		return err
	}
	return mgr.Start(ctx)
}

func newManager(cfg *rest.Config) (ctrl.Manager, error) {
	mgr, err := ctrl.NewManager(cfg, ctrl.Options{
		Scheme:  scheme,
		Metrics: metricsserver.Options{BindAddress: "0"},
		// The tests start it many times in one process.
		Controller: config.Controller{SkipNameValidation: new(true)},
	})
	if err != nil {
		return nil, err
	}
	if _, err := mgr.GetRESTMapper().RESTMapping(v1.GroupVersion.WithKind("Bucket").GroupKind()); meta.IsNoMatchError(err) {
		return nil, errors.New("the cluster has no Bucket CRD: apply the folder config/crd")
	}
	return mgr, (&controller.BucketReconciler{Client: mgr.GetClient()}).SetupWithManager(mgr)
}
