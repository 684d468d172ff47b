// Package loadbalancer keeps one bad Service from crashing a cloud controller
// manager. k8s.io/cloud-provider recovers nothing, so a panic in a provider
// ends the process at every start, and no Service in the cluster is served.
//
//	func (c *cloud) LoadBalancer() (cloudprovider.LoadBalancer, bool) {
//		return loadbalancer.Wrap(c.balancers), true
//	}
//
// The Service that caused a panic then gets a Warning Event and is retried with
// backoff. This package does not import cloud-provider, so it leaves the choice
// of its version to you.
//
// # Limits
//
// Do not wrap cloudprovider.Interface itself. The controller manager finds
// InformerUser by a type assertion, which a wrapper would hide, and SetInformers
// would silently never be called. In the methods of InstancesV2, Routes and
// the rest, defer [safe.Recover].
//
// In EnsureLoadBalancerDeleted, delete the load balancer last. Before a retry
// the service controller calls GetLoadBalancer, and if nothing exists it removes
// the Service's finalizer without another call. Whatever was left then leaks.
package loadbalancer

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/safereconcile/safereconcile/safe"
)

// Interface has the methods of cloudprovider.LoadBalancer, so a value of either
// type can be assigned to the other.
type Interface interface {
	GetLoadBalancer(ctx context.Context, clusterName string, service *corev1.Service) (status *corev1.LoadBalancerStatus, exists bool, err error)
	GetLoadBalancerName(ctx context.Context, clusterName string, service *corev1.Service) string
	EnsureLoadBalancer(ctx context.Context, clusterName string, service *corev1.Service, nodes []*corev1.Node) (*corev1.LoadBalancerStatus, error)
	UpdateLoadBalancer(ctx context.Context, clusterName string, service *corev1.Service, nodes []*corev1.Node) error
	EnsureLoadBalancerDeleted(ctx context.Context, clusterName string, service *corev1.Service) error
}

// Wrapper is a cloudprovider.LoadBalancer that returns panics as a
// [*safe.PanicError] naming the method and the Service. Ordinary results and
// errors come back identical, so ImplementedElsewhere and RetryError keep their
// meaning. It is as safe for concurrent use as what it wraps.
type Wrapper struct {
	inner Interface
	opts  []safe.Option
}

var errNil = errors.New("loadbalancer: the wrapped load balancer is nil")

// Wrap protects lb. If lb is nil, each method with an error result returns an error.
//
// It cannot see the goroutines that a provider starts itself, where a panic
// still ends the process: start those with [safe.Go].
func Wrap(lb Interface, opts ...safe.Option) *Wrapper {
	return &Wrapper{inner: lb, opts: slices.Clone(opts)}
}

// GetLoadBalancer calls the wrapped method.
func (w *Wrapper) GetLoadBalancer(ctx context.Context, clusterName string, service *corev1.Service) (status *corev1.LoadBalancerStatus, exists bool, err error) {
	err = w.do(ctx, "GetLoadBalancer", service, func(ctx context.Context) (err error) {
		status, exists, err = w.inner.GetLoadBalancer(ctx, clusterName, service)
		return err
	})
	return status, exists, err
}

// GetLoadBalancerName calls the wrapped method and does not recover. It has no
// error result, and a made-up name could point at another load balancer. When
// one of the other methods calls it, that method's recovery applies.
func (w *Wrapper) GetLoadBalancerName(ctx context.Context, clusterName string, service *corev1.Service) string {
	if w.inner == nil {
		return ""
	}
	return w.inner.GetLoadBalancerName(ctx, clusterName, service)
}

// EnsureLoadBalancer calls the wrapped method.
func (w *Wrapper) EnsureLoadBalancer(ctx context.Context, clusterName string, service *corev1.Service, nodes []*corev1.Node) (status *corev1.LoadBalancerStatus, err error) {
	err = w.do(ctx, "EnsureLoadBalancer", service, func(ctx context.Context) (err error) {
		status, err = w.inner.EnsureLoadBalancer(ctx, clusterName, service, nodes)
		return err
	})
	return status, err
}

// UpdateLoadBalancer calls the wrapped method.
func (w *Wrapper) UpdateLoadBalancer(ctx context.Context, clusterName string, service *corev1.Service, nodes []*corev1.Node) error {
	return w.do(ctx, "UpdateLoadBalancer", service, func(ctx context.Context) error {
		return w.inner.UpdateLoadBalancer(ctx, clusterName, service, nodes)
	})
}

// EnsureLoadBalancerDeleted calls the wrapped method.
func (w *Wrapper) EnsureLoadBalancerDeleted(ctx context.Context, clusterName string, service *corev1.Service) error {
	return w.do(ctx, "EnsureLoadBalancerDeleted", service, func(ctx context.Context) error {
		return w.inner.EnsureLoadBalancerDeleted(ctx, clusterName, service)
	})
}

func (w *Wrapper) do(ctx context.Context, method string, service *corev1.Service, fn func(context.Context) error) error {
	if w.inner == nil {
		return errNil
	}
	var namespace, name string
	if service != nil {
		namespace, name = service.Namespace, service.Name
	}
	return safe.Do(ctx, fn, append([]safe.Option{safe.WithOperation(method), safe.WithKey(namespace, name)}, w.opts...)...)
}
