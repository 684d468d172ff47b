// Templates runs a client-go controller that builds each Database's StatefulSet
// from defaults, a named template and the user's own patch. See README.md.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/safereconcile/safereconcile/examples/internal/kubeconfig"
	"github.com/safereconcile/safereconcile/examples/templates/controller"
)

func main() {
	path := flag.String("kubeconfig", "", "kubeconfig `file` of a cluster that has the CRDs in crds/ (required)")
	flag.Parse()
	if err := run(*path); err != nil {
		fmt.Fprintln(os.Stderr, "templates:", err)
		os.Exit(1)
	}
}

func run(path string) error {
	cfg, err := kubeconfig.Load(path)
	if err != nil {
		return err
	}
	c, err := controller.New(cfg)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	return c.Run(ctx)
}
