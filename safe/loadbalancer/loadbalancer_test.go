package loadbalancer_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/safereconcile/safereconcile/safe"
	"github.com/safereconcile/safereconcile/safe/internal/logtest"
	"github.com/safereconcile/safereconcile/safe/loadbalancer"
)

var (
	ctx    = logtest.Quiet()
	web    = &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "web"}}
	nodes  = []*corev1.Node{{}}
	status = &corev1.LoadBalancerStatus{}
)

// A fake answers every method with what its function returns.
type fake func(method, cluster string, service *corev1.Service, nodes []*corev1.Node) error

func (f fake) GetLoadBalancer(_ context.Context, cluster string, service *corev1.Service) (*corev1.LoadBalancerStatus, bool, error) {
	return status, true, f("GetLoadBalancer", cluster, service, nodes)
}

func (f fake) GetLoadBalancerName(_ context.Context, cluster string, service *corev1.Service) string {
	return f("GetLoadBalancerName", cluster, service, nodes).Error()
}

func (f fake) EnsureLoadBalancer(_ context.Context, cluster string, service *corev1.Service, nodes []*corev1.Node) (*corev1.LoadBalancerStatus, error) {
	return status, f("EnsureLoadBalancer", cluster, service, nodes)
}

func (f fake) UpdateLoadBalancer(_ context.Context, cluster string, service *corev1.Service, nodes []*corev1.Node) error {
	return f("UpdateLoadBalancer", cluster, service, nodes)
}

func (f fake) EnsureLoadBalancerDeleted(_ context.Context, cluster string, service *corev1.Service) error {
	return f("EnsureLoadBalancerDeleted", cluster, service, nodes)
}

var methods = map[string]func(loadbalancer.Interface, *corev1.Service) error{
	"GetLoadBalancer": func(lb loadbalancer.Interface, service *corev1.Service) error {
		_, _, err := lb.GetLoadBalancer(ctx, "prod", service)
		return err
	},
	"EnsureLoadBalancer": func(lb loadbalancer.Interface, service *corev1.Service) error {
		_, err := lb.EnsureLoadBalancer(ctx, "prod", service, nodes)
		return err
	},
	"UpdateLoadBalancer": func(lb loadbalancer.Interface, service *corev1.Service) error {
		return lb.UpdateLoadBalancer(ctx, "prod", service, nodes)
	},
	"EnsureLoadBalancerDeleted": func(lb loadbalancer.Interface, service *corev1.Service) error {
		return lb.EnsureLoadBalancerDeleted(ctx, "prod", service)
	},
}

var panicking = fake(func(string, string, *corev1.Service, []*corev1.Node) error { panic("boom") })

func TestArgumentsResultsAndErrorsAreIdentical(t *testing.T) {
	implementedElsewhere := errors.New("compared with ==")
	var called string
	lb := loadbalancer.Wrap(fake(func(method, cluster string, service *corev1.Service, got []*corev1.Node) error {
		if called = method; cluster != "prod" || service != web || !slices.Equal(got, nodes) {
			t.Errorf("%s got other arguments", method)
		}
		return implementedElsewhere
	}), safe.WithCrash())
	for method, call := range methods {
		if err := call(lb, web); err != implementedElsewhere || called != method {
			t.Errorf("%s called %s and returned %v", method, called, err)
		}
	}
	found, exists, _ := lb.GetLoadBalancer(ctx, "prod", web)
	ensured, _ := lb.EnsureLoadBalancer(ctx, "prod", web, nodes)
	if name := lb.GetLoadBalancerName(ctx, "prod", web); found != status || !exists || ensured != status || name != implementedElsewhere.Error() {
		t.Errorf("got %p, %v, %p and %q, want the provider's results", found, exists, ensured, name)
	}
}

func TestPanicNamesTheMethodAndTheService(t *testing.T) {
	var observed *safe.PanicError
	lb := loadbalancer.Wrap(panicking, safe.WithObserver(func(_ context.Context, p *safe.PanicError) { observed = p }))
	for method, call := range methods {
		for service, key := range map[*corev1.Service]string{web: "default/web", nil: ""} {
			if err := call(lb, service); err != error(observed) || observed.Operation() != method || observed.Key() != key {
				t.Errorf("%s for %q: got %v", method, key, err)
			}
		}
	}
}

func TestGetLoadBalancerNameIsNotRecovered(t *testing.T) {
	defer func() {
		if value := recover(); value != "boom" {
			t.Errorf("recovered %v, want the provider's panic", value)
		}
	}()
	loadbalancer.Wrap(panicking).GetLoadBalancerName(ctx, "prod", web)
}

func TestNilLoadBalancerIsAnError(t *testing.T) {
	for method, call := range methods {
		if err := call(loadbalancer.Wrap(nil), web); err == nil || err.Error() != "loadbalancer: the wrapped load balancer is nil" {
			t.Errorf("%s: got %v", method, err)
		}
	}
}

func TestAnyNumberOfOptionsApplies(t *testing.T) {
	for n := range 12 {
		observed := 0
		opts := slices.Repeat([]safe.Option{safe.WithObserver(func(context.Context, *safe.PanicError) { observed++ })}, n)
		err := loadbalancer.Wrap(panicking, append(opts, safe.WithOperation("mine"))...).EnsureLoadBalancerDeleted(ctx, "prod", web)
		if p, ok := err.(*safe.PanicError); !ok || p.Operation() != "mine" || p.Key() != "default/web" || observed != n {
			t.Errorf("%d of %d observers saw %v", observed, n, err)
		}
	}
}
