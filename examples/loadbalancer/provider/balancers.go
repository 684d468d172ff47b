package provider

import (
	"context"
	"fmt"

	"github.com/hetznercloud/hcloud-go/v2/hcloud"
	corev1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/safereconcile/safereconcile/lazyinit"
)

const (
	location     = "fsn1"
	balancerType = "lb11"
)

// Balancers implements cloudprovider.LoadBalancer. It recovers nothing itself:
// see [Cloud.LoadBalancer]. Change its fields before first use only.
type Balancers struct {
	// Tags, if any, are put on every load balancer.
	Tags map[string]string
	// Tagger is the only way to the tag client.
	Tagger func(context.Context) (*Tagger, error)
	// ParseCertificates reads the value of [CertificatesAnnotation].
	ParseCertificates func(string) ([]*hcloud.Certificate, error)

	client *hcloud.Client
	guard  *lazyinit.Guard[*Tagger]
}

// NewBalancers returns Balancers that work through client. Close them when done.
func NewBalancers(client *hcloud.Client) *Balancers {
	// Built on first use, by whichever path needs it, so there is no nil client to reach.
	guard := lazyinit.New(func(context.Context) (*Tagger, error) { return NewTagger(client), nil })
	return &Balancers{Tagger: guard.Get, ParseCertificates: parseCertificates, client: client, guard: guard}
}

// Close releases the tag client.
func (b *Balancers) Close() error { return b.guard.Close() }

// GetLoadBalancerName returns the name of the load balancer and the floating IP.
func (b *Balancers) GetLoadBalancerName(_ context.Context, _ string, service *corev1.Service) string {
	return cloudprovider.DefaultLoadBalancerName(service)
}

// GetLoadBalancer reports the address of the Service's load balancer, if it exists.
func (b *Balancers) GetLoadBalancer(ctx context.Context, cluster string, service *corev1.Service) (*corev1.LoadBalancerStatus, bool, error) {
	lb, err := b.find(ctx, cluster, service)
	if err != nil || lb == nil {
		return nil, false, err
	}
	return statusOf(lb), true, nil
}

// EnsureLoadBalancer creates the load balancer before anything else, because
// the service controller cleans up only after a Service that has one.
func (b *Balancers) EnsureLoadBalancer(ctx context.Context, cluster string, service *corev1.Service, nodes []*corev1.Node) (*corev1.LoadBalancerStatus, error) {
	certificates, err := b.ParseCertificates(service.Annotations[CertificatesAnnotation])
	if err != nil {
		return nil, err
	}
	lb, err := b.findOrCreate(ctx, cluster, service)
	if err != nil {
		return nil, err
	}
	if err := b.reserveFloatingIP(ctx, lb.Name); err != nil {
		return nil, fmt.Errorf("reserving the floating IP: %w", err)
	}
	if len(b.Tags) > 0 {
		if err := b.setTags(ctx, lb.Name, b.Tags); err != nil {
			return nil, fmt.Errorf("attaching tags: %w", err)
		}
	}
	if err := b.syncPorts(ctx, lb, service.Spec.Ports, certificates); err != nil {
		return nil, err
	}
	if err := b.syncTargets(ctx, lb, nodes); err != nil {
		return nil, err
	}
	return statusOf(lb), nil
}

// UpdateLoadBalancer points the load balancer at nodes.
func (b *Balancers) UpdateLoadBalancer(ctx context.Context, cluster string, service *corev1.Service, nodes []*corev1.Node) error {
	lb, err := b.find(ctx, cluster, service)
	if err != nil {
		return err
	}
	if lb == nil {
		return fmt.Errorf("the load balancer of %s/%s does not exist", service.Namespace, service.Name)
	}
	return b.syncTargets(ctx, lb, nodes)
}

// EnsureLoadBalancerDeleted deletes the load balancer last. Once it is gone the
// service controller drops its finalizer without calling again, so anything
// left after a failure or a panic would leak.
func (b *Balancers) EnsureLoadBalancerDeleted(ctx context.Context, cluster string, service *corev1.Service) error {
	name := b.GetLoadBalancerName(ctx, cluster, service)
	// Whatever Tags holds now, an earlier configuration may have attached some.
	if err := b.setTags(ctx, name, nil); err != nil {
		return fmt.Errorf("detaching tags: %w", err)
	}
	if err := b.releaseFloatingIP(ctx, name); err != nil {
		return fmt.Errorf("releasing the floating IP: %w", err)
	}
	lb, err := b.find(ctx, cluster, service)
	if err != nil || lb == nil {
		return err
	}
	if _, _, err := b.client.LoadBalancer.DeleteWithResult(ctx, lb); err != nil && !hcloud.IsError(err, hcloud.ErrorCodeNotFound) {
		return fmt.Errorf("deleting the load balancer: %w", err)
	}
	return nil
}

func (b *Balancers) find(ctx context.Context, cluster string, service *corev1.Service) (*hcloud.LoadBalancer, error) {
	lb, _, err := b.client.LoadBalancer.GetByName(ctx, b.GetLoadBalancerName(ctx, cluster, service))
	if err != nil {
		return nil, fmt.Errorf("looking up the load balancer: %w", err)
	}
	return lb, nil
}

func (b *Balancers) findOrCreate(ctx context.Context, cluster string, service *corev1.Service) (*hcloud.LoadBalancer, error) {
	if lb, err := b.find(ctx, cluster, service); err != nil || lb != nil {
		return lb, err
	}
	created, _, err := b.client.LoadBalancer.Create(ctx, hcloud.LoadBalancerCreateOpts{
		Name:             b.GetLoadBalancerName(ctx, cluster, service),
		LoadBalancerType: &hcloud.LoadBalancerType{Name: balancerType},
		Location:         &hcloud.Location{Name: location},
	})
	if err := b.await(ctx, created.Action, err); err != nil {
		return nil, fmt.Errorf("creating the load balancer: %w", err)
	}
	return created.LoadBalancer, nil
}

func (b *Balancers) reserveFloatingIP(ctx context.Context, name string) error {
	if ip, _, err := b.client.FloatingIP.GetByName(ctx, name); err != nil || ip != nil {
		return err
	}
	created, _, err := b.client.FloatingIP.Create(ctx, hcloud.FloatingIPCreateOpts{
		Name:         &name,
		Type:         hcloud.FloatingIPTypeIPv4,
		HomeLocation: &hcloud.Location{Name: location},
	})
	return b.await(ctx, created.Action, err)
}

func (b *Balancers) releaseFloatingIP(ctx context.Context, name string) error {
	ip, _, err := b.client.FloatingIP.GetByName(ctx, name)
	if err != nil || ip == nil {
		return err
	}
	_, err = b.client.FloatingIP.Delete(ctx, ip)
	return err
}

func (b *Balancers) setTags(ctx context.Context, name string, tags map[string]string) error {
	tagger, err := b.Tagger(ctx)
	if err != nil {
		return err
	}
	return tagger.Set(ctx, name, tags)
}

// await waits for the action that a call started, unless the call failed.
func (b *Balancers) await(ctx context.Context, action *hcloud.Action, err error) error {
	if err != nil {
		return err
	}
	return b.client.Action.WaitFor(ctx, action)
}

func statusOf(lb *hcloud.LoadBalancer) *corev1.LoadBalancerStatus {
	return &corev1.LoadBalancerStatus{Ingress: []corev1.LoadBalancerIngress{{IP: lb.PublicNet.IPv4.IP.String()}}}
}
