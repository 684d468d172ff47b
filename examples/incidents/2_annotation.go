package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/hetznercloud/hcloud-go/v2/hcloud"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/safereconcile/safereconcile/examples/internal/hcloudstub"
	"github.com/safereconcile/safereconcile/examples/loadbalancer/faults"
	"github.com/safereconcile/safereconcile/examples/loadbalancer/provider"
)

const (
	badService      = "shop"
	certificateName = "my-cert"
	certificateID   = "42"
	otherServices   = 9
)

func recoverPanics(b *provider.Balancers) cloudprovider.Interface {
	return provider.Cloud{Balancers: b}
}

func badAnnotation(protect func(*provider.Balancers) cloudprovider.Interface) incident {
	return incident{
		title:   "One annotation crash-loops the controller",
		setting: onFakes,
		child:   serveUnprotected,
		without: crashLoop,
		with:    func(ctx context.Context, s *transcript) error { return serveProtected(ctx, s, protect) },
	}
}

func otherService(i int) string { return fmt.Sprint("other-", i) }

func clusterWithBadAnnotation() serviceCluster {
	services := []runtime.Object{newService(badService, certificateName)}
	for i := range otherServices {
		services = append(services, newService(otherService(i), certificateID))
	}
	return newServiceCluster(services...)
}

func awaitFirstAttempt(ctx context.Context, cluster serviceCluster) (serviceView, error) {
	return cluster.await(ctx, badService, "got an address or a Warning Event", func(v serviceView) bool { return v.address != "" || v.warnings > 0 })
}

func serveUnprotected(ctx context.Context, _ string) (err error) {
	balancers := provider.NewBalancers(hcloudstub.New().Client())
	defer finish(&err, balancers.Close)
	faults.DropParseErrors(balancers)
	cluster := clusterWithBadAnnotation()
	defer finish(&err, cluster.startController(ctx, faults.Unprotected(balancers)))
	_, err = awaitFirstAttempt(ctx, cluster)
	return err
}

func crashLoop(ctx context.Context, s *transcript) error {
	const starts = 3
	var last childResult
	crashes := 0
	for range starts {
		var err error
		if last, err = s.runChild(ctx, ""); err != nil {
			return err
		}
		if last.crash != "" {
			crashes++
		}
	}
	s.say(without, "one Service has %q for a certificate id, and %d of %d starts fail", certificateName, crashes, starts)
	s.say(without, "%v", last)
	return nil
}

func serveProtected(ctx context.Context, s *transcript, protect func(*provider.Balancers) cloudprovider.Interface) (err error) {
	balancers := provider.NewBalancers(hcloudstub.New().Client())
	defer finish(&err, balancers.Close)
	faults.DropParseErrors(balancers)
	attempts := timeBadAttempts(balancers)
	cluster := clusterWithBadAnnotation()
	defer finish(&err, cluster.startController(ctx, protect(balancers)))

	bad, err := awaitFirstAttempt(ctx, cluster)
	if err != nil {
		return err
	}
	if err := errors.Join(
		require(bad.address == "", "the Service with the bad annotation got the address %s", bad.address),
		require(strings.HasPrefix(faultyFunction(bad.warning), "hcloud."), "it has no Warning Event that names the SDK: %q", bad.warning),
	); err != nil {
		return err
	}
	addresses := map[string]bool{}
	for i := range otherServices {
		other, err := cluster.awaitAddress(ctx, otherService(i))
		if err := errors.Join(err, require(other.warnings == 0, "%s failed too: %s", otherService(i), other.warning)); err != nil {
			return err
		}
		addresses[other.address] = true
	}
	if err := require(len(addresses) == otherServices, "%d Services share %d addresses", otherServices, len(addresses)); err != nil {
		return err
	}
	s.say("with safe", "%d of %d other Services get an address", len(addresses), otherServices)

	if _, err := cluster.await(ctx, badService, "was retried", func(v serviceView) bool { return v.warnings > 1 && len(attempts) > 1 }); err != nil {
		return err
	}
	first, second := <-attempts, <-attempts
	backoff := second.Sub(first)
	if err := require(backoff >= time.Second, "the retry came after only %v", backoff); err != nil {
		return err
	}
	s.say("with safe", "the bad one gets a Warning Event, and a retry after a backoff of %.0f s", backoff.Seconds())

	if err := cluster.edit(ctx, badService, func(s *corev1.Service) { s.Annotations[provider.CertificatesAnnotation] = certificateID }); err != nil {
		return err
	}
	healed, err := cluster.awaitAddress(ctx, badService)
	if err != nil {
		return err
	}
	s.say("with safe", "corrected to %q, it gets %s with no restart", certificateID, healed.address)
	return nil
}

// timeBadAttempts returns the times of the first two attempts at the bad Service.
func timeBadAttempts(balancers *provider.Balancers) <-chan time.Time {
	attempts := make(chan time.Time, 2)
	parse := balancers.ParseCertificates
	balancers.ParseCertificates = func(annotation string) ([]*hcloud.Certificate, error) {
		if annotation == certificateName {
			select {
			case attempts <- time.Now():
			default:
			}
		}
		return parse(annotation)
	}
	return attempts
}
