// Credentials runs a controller whose OpenStack client follows a Secret that may
// be late, wrong, rotated or deleted. See README.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/config"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/safereconcile/safereconcile/examples/credentials/controller"
	"github.com/safereconcile/safereconcile/examples/internal/keystonestub"
	"github.com/safereconcile/safereconcile/examples/internal/kubeconfig"
)

const (
	secretName      = "openstack"
	standInPassword = "correct-horse"
)

func main() {
	// controller-runtime has put a -kubeconfig of its own on the default set.
	flags := flag.NewFlagSet("credentials", flag.ExitOnError)
	kubeconfigFile := flags.String("kubeconfig", "", "kubeconfig `file` of the cluster (required)")
	namespace := flags.String("namespace", "default", "`namespace` of the claims and of the Secret "+secretName)
	probeAddr := flags.String("probe-addr", "", "`address` on which to serve /readyz (default none)")
	standIn := flags.Bool("stand-in", false, "also serve a stand-in for OpenStack on loopback")
	_ = flags.Parse(os.Args[1:]) // It exits on an error.

	if err := run(*kubeconfigFile, *namespace, *probeAddr, *standIn); err != nil {
		fmt.Fprintln(os.Stderr, "credentials:", err)
		os.Exit(1)
	}
}

func run(kubeconfigFile, namespace, probeAddr string, standIn bool) error {
	cfg, err := kubeconfig.Load(kubeconfigFile)
	if err != nil {
		return err
	}
	if standIn {
		openstack := keystonestub.Start(standInPassword)
		defer openstack.Close()
		fmt.Printf("The stand-in has the volume %s. To let the controller in:\n\n", openstack.AddVolume("sample"))
		fmt.Printf("kubectl --kubeconfig %q -n %q create secret generic %s", kubeconfigFile, namespace, secretName)
		data := openstack.SecretData(standInPassword)
		for _, key := range slices.Sorted(maps.Keys(data)) {
			fmt.Printf(" \\\n  --from-literal=%s=%s", key, data[key])
		}
		fmt.Print("\n\n")
	}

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
