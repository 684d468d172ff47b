// Package faults plants, in the example provider, bugs that have crashed real
// cloud controller managers. It is here to be run, not copied.
package faults

import (
	"context"
	"strconv"
	"strings"

	"github.com/hetznercloud/hcloud-go/v2/hcloud"
	corev1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/safereconcile/safereconcile/examples/loadbalancer/provider"
)

// DropParseErrors leaves a nil certificate wherever the annotation holds a name
// instead of an id. The SDK dereferences it.
func DropParseErrors(b *provider.Balancers) {
	b.ParseCertificates = func(annotation string) ([]*hcloud.Certificate, error) {
		fields := strings.FieldsFunc(annotation, func(r rune) bool { return r == ',' })
		certificates := make([]*hcloud.Certificate, len(fields))
		for i, field := range fields {
			if id, err := strconv.ParseInt(field, 10, 64); err == nil {
				certificates[i] = &hcloud.Certificate{ID: id}
			}
		}
		return certificates, nil
	}
}

// NilTagger provides the tag client only if tags are configured. Deleting a
// Service always detaches tags, and so reaches a nil client.
func NilTagger(b *provider.Balancers) {
	guarded := b.Tagger
	b.Tagger = func(ctx context.Context) (*provider.Tagger, error) {
		if len(b.Tags) == 0 {
			return nil, nil
		}
		return guarded(ctx)
	}
}

// DeleteBalancerFirst returns b with its cleanup in the wrong order. If the rest
// of the cleanup then fails, the floating IP leaks, recovered or not.
func DeleteBalancerFirst(b *provider.Balancers, client *hcloud.Client) cloudprovider.LoadBalancer {
	return balancerFirst{b, client}
}

type balancerFirst struct {
	*provider.Balancers
	client *hcloud.Client
}

func (b balancerFirst) EnsureLoadBalancerDeleted(ctx context.Context, cluster string, service *corev1.Service) error {
	lb, _, err := b.client.LoadBalancer.GetByName(ctx, b.GetLoadBalancerName(ctx, cluster, service))
	if err == nil && lb != nil {
		_, _, err = b.client.LoadBalancer.DeleteWithResult(ctx, lb)
	}
	if err != nil {
		return err
	}
	return b.Balancers.EnsureLoadBalancerDeleted(ctx, cluster, service)
}

// Unprotected is provider.Cloud without its recovery: a panic in balancers ends
// the process.
func Unprotected(balancers cloudprovider.LoadBalancer) cloudprovider.Interface {
	return unprotected{provider.Cloud{Balancers: balancers}}
}

type unprotected struct{ provider.Cloud }

func (u unprotected) LoadBalancer() (cloudprovider.LoadBalancer, bool) { return u.Balancers, true }
