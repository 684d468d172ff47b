// Templates runs a client-go controller that builds each Database's StatefulSet
// from defaults, a named template and the user's own patch. See README.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/safereconcile/safereconcile/examples/templates/controller"
)

func main() {
	kubeconfig := flag.String("kubeconfig", "", "kubeconfig `file` of a cluster that has the CRDs in crds/ (required)")
	flag.Parse()
	log.SetLogger(klog.Background())
	if err := run(*kubeconfig); err != nil {
		fmt.Fprintln(os.Stderr, "templates:", err)
		os.Exit(1)
	}
}

func run(kubeconfig string) error {
	// An example must not use your current cluster unasked. In a pod, call rest.InClusterConfig.
	if kubeconfig == "" {
		return errors.New("name a cluster with -kubeconfig FILE")
	}
	cfg, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return fmt.Errorf("-kubeconfig %s: %w", kubeconfig, err)
	}
	cfg.QPS = -1 // The server's priority and fairness does the limiting.
	c, err := controller.New(cfg)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	return c.Run(ctx)
}
