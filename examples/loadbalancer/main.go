// Command loadbalancer runs cloud-provider's service controller with the example
// provider, against an in-process stand-in for the cloud's API.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"k8s.io/client-go/kubernetes"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/safereconcile/safereconcile/examples/internal/hcloudstub"
	"github.com/safereconcile/safereconcile/examples/internal/kubeconfig"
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
	path := flags.String("kubeconfig", "", "`file` of a throwaway cluster: all its LoadBalancer Services get made-up addresses")
	faulty := flags.Bool("faults", false, "plant the certificate bug and the nil tag client")
	unprotected := flags.Bool("unprotected", false, "run without recovery, so that a panic ends the process")
	if err := flags.Parse(args); err != nil {
		return err
	}
	config, err := kubeconfig.Load(*path)
	if err != nil {
		return err
	}
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}

	balancers := provider.NewBalancers(hcloudstub.New().Client())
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
