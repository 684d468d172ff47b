// Command secrethold runs the controller in ./controller against a pretend
// storage service that only prints. See README.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/safereconcile/safereconcile/examples/internal/kubeconfig"
	"github.com/safereconcile/safereconcile/examples/secrethold/controller"
)

func main() {
	flags := flag.NewFlagSet("secrethold", flag.ExitOnError)
	file := flags.String("kubeconfig", "", "kubeconfig `file` of a cluster that has the CRD in crds/ (required)")
	metricsAddr := flags.String("metrics-addr", "0", "serve metrics on this `address`; 0 opens no port")
	_ = flags.Parse(os.Args[1:]) // ExitOnError
	if err := run(ctrl.SetupSignalHandler(), *file, *metricsAddr, printingStorage{}); err != nil {
		fmt.Fprintln(os.Stderr, "secrethold:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, file, metricsAddr string, storage controller.Storage) error {
	ctrl.SetLogger(klog.Background())
	cfg, err := kubeconfig.Load(file)
	scheme := runtime.NewScheme()
	if err := errors.Join(err, corev1.AddToScheme(scheme), controller.AddToScheme(scheme)); err != nil {
		return err
	}
	options := ctrl.Options{Scheme: scheme, Metrics: metricsserver.Options{BindAddress: metricsAddr}}
	options.Controller.SkipNameValidation = new(true) // So that tests can be repeated in one process.
	mgr, err := ctrl.NewManager(cfg, options)
	if err != nil {
		return err
	}
	if err := controller.Setup(mgr, storage); err != nil {
		return err
	}
	return mgr.Start(ctx)
}

type printingStorage struct{}

func (printingStorage) Ensure(_ context.Context, _ string, bucket types.UID) error {
	_, err := fmt.Println("storage: ensure bucket", bucket)
	return err
}

func (printingStorage) Delete(_ context.Context, _ string, bucket types.UID) error {
	_, err := fmt.Println("storage: delete bucket", bucket)
	return err
}
