// Package launch is the command line of the operators that bring their own cluster.
package launch

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
)

// Main parses the command line and calls run with a context that Ctrl-C ends.
// It exits if either fails. flags must not be the global set, where
// controller-runtime has its own -kubeconfig.
func Main(flags *flag.FlagSet, run func(context.Context) error) {
	_ = flags.Parse(os.Args[1:]) // ExitOnError
	if flags.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "%s: unexpected argument %q; name a cluster with -kubeconfig\n", flags.Name(), flags.Arg(0))
		os.Exit(2)
	}
	ctrl.SetLogger(klog.Background())

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	if err := run(ctx); err != nil && ctx.Err() == nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", flags.Name(), err)
		os.Exit(1)
	}
}

// RequireCRDs fails, and names the folder to apply, if the cluster lacks one of the kinds.
func RequireCRDs(mgr ctrl.Manager, folder string, version schema.GroupVersion, kinds ...string) error {
	for _, kind := range kinds {
		if _, err := mgr.GetRESTMapper().RESTMapping(version.WithKind(kind).GroupKind(), version.Version); meta.IsNoMatchError(err) {
			return fmt.Errorf("the cluster has no %s CRD: kubectl apply -f %s", kind, folder)
		}
	}
	return nil
}
