// Command loadbalancer runs cloud-provider's service controller with the example
// provider. It logs in to the cloud with the token in $HCLOUD_TOKEN.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/hetznercloud/hcloud-go/v2/hcloud"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/safereconcile/safereconcile/examples/loadbalancer/faults"
	"github.com/safereconcile/safereconcile/examples/loadbalancer/provider"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:])
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "loadbalancer:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string) (err error) {
	flags := flag.NewFlagSet("loadbalancer", flag.ExitOnError)
	kubeconfig := flags.String("kubeconfig", "", "kubeconfig `file` of a cluster, all of whose LoadBalancer Services get addresses (required)")
	endpoint := flags.String("endpoint", "", "`URL` of the cloud's API (required)")
	faulty := flags.Bool("faults", false, "plant the certificate bug and the nil tag client")
	unprotected := flags.Bool("unprotected", false, "run without recovery, so that a panic ends the process")
	if err := flags.Parse(args); err != nil {
		return err
	}
	// An example must not use your current cluster, or a real cloud, unasked.
	if *kubeconfig == "" || *endpoint == "" {
		return errors.New("name a cluster with -kubeconfig FILE, and a cloud with -endpoint URL")
	}
	cfg, err := clientcmd.BuildConfigFromFlags("", *kubeconfig)
	if err != nil {
		return fmt.Errorf("-kubeconfig %s: %w", *kubeconfig, err)
	}
	client, err := kubernetes.NewForConfig(cfg)
	if err != nil {
		return err
	}

	balancers := provider.NewBalancers(hcloud.NewClient(
		hcloud.WithEndpoint(*endpoint), hcloud.WithHetznerEndpoint(*endpoint), hcloud.WithToken(os.Getenv("HCLOUD_TOKEN"))))
	defer func() { err = errors.Join(err, balancers.Close()) }()
	if *faulty {
		faults.DropParseErrors(balancers)
		faults.NilTagger(balancers)
	}
	var cloud cloudprovider.Interface = provider.Cloud{Balancers: balancers}
	if *unprotected {
		cloud = faults.Unprotected(balancers)
	}
	return provider.Run(ctx, client, cloud)
}
