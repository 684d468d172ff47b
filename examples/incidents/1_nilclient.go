package main

import (
	"context"
	"errors"
	"net/http/httptest"
	"path"
	"slices"

	"github.com/hetznercloud/hcloud-go/v2/hcloud"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/safereconcile/safereconcile/examples/internal/hcloudstub"
	"github.com/safereconcile/safereconcile/examples/loadbalancer/faults"
	"github.com/safereconcile/safereconcile/examples/loadbalancer/provider"
)

const webService = "web"

// A cleanupOrder decides when a provider deletes the load balancer itself.
type cleanupOrder func(*provider.Balancers, *hcloud.Client) cloudprovider.LoadBalancer

func deleteBalancerLast(b *provider.Balancers, _ *hcloud.Client) cloudprovider.LoadBalancer { return b }

func nilClient(order cleanupOrder) incident {
	return incident{
		title:   "A nil client on the delete path",
		setting: onFakes,
		child:   deleteUnprotected,
		without: func(ctx context.Context, s *transcript) error {
			// The cloud is in this process, to outlive the child.
			cloud := hcloudstub.New()
			server := httptest.NewServer(cloud)
			defer server.Close()
			result, err := s.runChild(ctx, server.URL)
			if err != nil {
				return err
			}
			s.say(without, "%v", result)
			s.say(without, "left in the cloud: %s", kindsIn(cloud))
			return nil
		},
		with: func(ctx context.Context, s *transcript) error {
			cloud, cluster := hcloudstub.New(), newServiceCluster(newService(webService, ""))
			if err := deleteRecovered(ctx, s, cloud, cluster, order); err != nil {
				return err
			}
			return deleteGuarded(ctx, s, cloud, cluster)
		},
	}
}

func deleteUnprotected(ctx context.Context, cloudURL string) (err error) {
	sdk := hcloudstub.Connect(cloudURL)
	balancers := provider.NewBalancers(sdk)
	defer finish(&err, balancers.Close)
	faults.NilTagger(balancers)
	cluster := newServiceCluster(newService(webService, ""))
	defer finish(&err, cluster.startController(ctx, faults.Unprotected(faults.DeleteBalancerFirst(balancers, sdk))))
	_, err = deleteOnceServed(ctx, cluster)
	return err
}

// deleteRecovered keeps the nil client, and adds recovery.
func deleteRecovered(ctx context.Context, s *transcript, cloud *hcloudstub.API, cluster serviceCluster, order cleanupOrder) (err error) {
	balancers := provider.NewBalancers(cloud.Client())
	defer finish(&err, balancers.Close)
	faults.NilTagger(balancers)
	defer finish(&err, cluster.startController(ctx, provider.Cloud{Balancers: order(balancers, cloud.Client())}))

	web, err := deleteOnceServed(ctx, cluster)
	if err != nil {
		return err
	}
	balancer := "load-balancer/" + cloudprovider.DefaultLoadBalancerName(newService(webService, ""))
	if err := errors.Join(
		require(faultyFunction(web.warning) == "provider.(*Tagger).Set", "the Event is not one line that names the faulty function: %q", web.warning),
		require(len(web.finalizers) > 0, "the Service lost its finalizer"),
		// The service controller retries the cleanup only while it finds a load balancer.
		require(slices.Contains(cloud.Resources(), balancer), "the load balancer went first, so this would leak: %s", kindsIn(cloud)),
	); err != nil {
		return err
	}
	s.say("with safe", "no crash; the Service keeps its finalizer and gets a one-line Warning Event:")
	s.say("with safe", "> %s", web.warning)
	return nil
}

// deleteGuarded takes over the same Service, with the tag client behind its guard.
func deleteGuarded(ctx context.Context, s *transcript, cloud *hcloudstub.API, cluster serviceCluster) (err error) {
	balancers := provider.NewBalancers(cloud.Client())
	defer finish(&err, balancers.Close)
	defer finish(&err, cluster.startController(ctx, provider.Cloud{Balancers: balancers}))

	if _, err := cluster.await(ctx, webService, "went away", func(v serviceView) bool { return !v.exists }); err != nil {
		return err
	}
	if err := require(len(cloud.Resources()) == 0, "the deletion leaked: %s", kindsIn(cloud)); err != nil {
		return err
	}
	s.say("with lazyinit", "no nil client, so the deletion completes; left in the cloud: %s", kindsIn(cloud))
	return nil
}

// deleteOnceServed returns when the deletion has either completed or failed.
func deleteOnceServed(ctx context.Context, cluster serviceCluster) (serviceView, error) {
	if view, err := cluster.awaitAddress(ctx, webService); err != nil {
		return view, err
	}
	if err := cluster.edit(ctx, webService, func(s *corev1.Service) { s.DeletionTimestamp = new(metav1.Now()) }); err != nil {
		return serviceView{}, err
	}
	return cluster.await(ctx, webService, "went away or got a Warning Event", func(v serviceView) bool { return !v.exists || v.warnings > 0 })
}

func kindsIn(cloud *hcloudstub.API) string {
	var kinds []string
	for _, resource := range cloud.Resources() {
		kinds = append(kinds, path.Dir(resource))
	}
	return list(kinds)
}
