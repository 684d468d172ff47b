package main

import (
	"context"
	"regexp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	clienttesting "k8s.io/client-go/testing"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/safereconcile/safereconcile/examples/loadbalancer/provider"
)

const onFakes = "fake clientset, stand-in cloud"

// A serviceCluster holds Services in a fake clientset, for cloud-provider's real
// service controller to work on.
type serviceCluster struct {
	client   *fake.Clientset
	services typedcorev1.ServiceInterface
}

func newServiceCluster(services ...runtime.Object) serviceCluster {
	client := fake.NewSimpleClientset(services...)
	// The fake knows nothing of finalizers. Like a server, remove a terminating
	// Service once it has none.
	client.PrependReactor("patch", "services", func(action clienttesting.Action) (bool, runtime.Object, error) {
		handled, patched, err := clienttesting.ObjectReaction(client.Tracker())(action)
		if service, ok := patched.(*corev1.Service); ok && service.DeletionTimestamp != nil && len(service.Finalizers) == 0 {
			err = client.Tracker().Delete(action.GetResource(), service.Namespace, service.Name)
		}
		return handled, patched, err
	})
	return serviceCluster{client, client.CoreV1().Services(metav1.NamespaceDefault)}
}

func newService(name, certificates string) *corev1.Service {
	return &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:   metav1.NamespaceDefault,
			Name:        name,
			UID:         types.UID(name),
			Annotations: map[string]string{provider.CertificatesAnnotation: certificates},
		},
		Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, Ports: []corev1.ServicePort{{Port: 443}}},
	}
}

func (c serviceCluster) startController(ctx context.Context, cloud cloudprovider.Interface) (stop func() error) {
	return background(ctx, func(ctx context.Context) error { return provider.Run(ctx, c.client, cloud) })
}

func (c serviceCluster) edit(ctx context.Context, name string, change func(*corev1.Service)) error {
	service, err := c.services.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	change(service)
	_, err = c.services.Update(ctx, service, metav1.UpdateOptions{})
	return err
}

// A serviceView is what kubectl describe would show of a Service.
type serviceView struct {
	exists     bool
	address    string
	finalizers []string
	warning    string
	warnings   int32
}

// await returns the Service once it is as described.
func (c serviceCluster) await(ctx context.Context, name, description string, holds func(serviceView) bool) (view serviceView, err error) {
	err = eventually(ctx, func() error {
		if view, err = c.describe(ctx, name); err != nil {
			return err
		}
		return require(holds(view), "Service %s never %s", name, description)
	})
	return view, err
}

func (c serviceCluster) awaitAddress(ctx context.Context, name string) (serviceView, error) {
	return c.await(ctx, name, "got an address", func(v serviceView) bool { return v.address != "" })
}

func (c serviceCluster) describe(ctx context.Context, name string) (serviceView, error) {
	var view serviceView
	services, err := c.services.List(ctx, metav1.ListOptions{})
	if err != nil {
		return view, err
	}
	if i := slices.IndexFunc(services.Items, func(s corev1.Service) bool { return s.Name == name }); i >= 0 {
		view.exists, view.finalizers = true, services.Items[i].Finalizers
		for _, ingress := range services.Items[i].Status.LoadBalancer.Ingress {
			view.address = ingress.IP
		}
	}
	events, err := c.client.CoreV1().Events(metav1.NamespaceDefault).List(ctx, metav1.ListOptions{})
	if err != nil {
		return view, err
	}
	for _, event := range events.Items {
		if event.InvolvedObject.Name == name && event.Type == corev1.EventTypeWarning && event.Reason == "SyncLoadBalancerFailed" {
			view.warning = event.Message
			view.warnings += event.Count
		}
	}
	return view, nil
}

var panicSite = regexp.MustCompile(`^.*safe: panic.* at (\S+) \(\S+\.go:\d+\).*$`)

// faultyFunction returns the function that a message blames for a panic, or ""
// if it names none or is longer than one line.
func faultyFunction(message string) string {
	if match := panicSite.FindStringSubmatch(message); match != nil {
		return match[1]
	}
	return ""
}
