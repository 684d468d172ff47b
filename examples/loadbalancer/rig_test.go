package main

import (
	"context"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/hetznercloud/hcloud-go/v2/hcloud"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/kubernetes"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/examples/internal/hcloudstub"
	"github.com/safereconcile/safereconcile/examples/loadbalancer/provider"
)

// A rig is one namespace and one empty cloud, served on loopback.
type rig struct {
	*testing.T
	admin, controller kubernetes.Interface
	namespace         string
	api               *hcloudstub.API
	sdk               *hcloud.Client
}

func newRig(t *testing.T, admin, controller kubernetes.Interface) *rig {
	api := hcloudstub.New()
	server := httptest.NewServer(api)
	t.Cleanup(server.Close)
	r := &rig{T: t, admin: admin, controller: controller, api: api, sdk: hcloudstub.Connect(server.URL)}
	namespace, err := admin.CoreV1().Namespaces().Create(t.Context(),
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}, metav1.CreateOptions{})
	expect.NoError(r, err)
	r.namespace = namespace.Name
	// The controller watches all namespaces, so the next rig's would adopt these.
	t.Cleanup(func() {
		ctx, services := context.Background(), admin.CoreV1().Services(r.namespace)
		list, err := services.List(ctx, metav1.ListOptions{})
		expect.NoError(r, err)
		for _, service := range list.Items {
			expect.NoError(r, services.Delete(ctx, service.Name, metav1.DeleteOptions{}))
			_, err := services.Patch(ctx, service.Name, types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{})
			if !apierrors.IsNotFound(err) {
				expect.NoError(r, err)
			}
		}
	})
	return r
}

func (r *rig) eventually(what string, holds func() bool) {
	r.Helper()
	expect.Eventually(r, func() error { return expect.That(holds(), "waiting until %s", what) })
}

func (r *rig) balancers() *provider.Balancers {
	b := provider.NewBalancers(r.sdk)
	r.Cleanup(func() { expect.NoError(r, b.Close()) })
	return b
}

// start runs the service controller until stop or the end of the test.
func (r *rig) start(balancers cloudprovider.LoadBalancer) (stop func()) {
	ctx, cancel := context.WithCancel(r.Context())
	done := make(chan error, 1)
	go func() { done <- provider.Run(ctx, r.controller, provider.Cloud{Balancers: balancers}) }()
	stop = sync.OnceFunc(func() {
		cancel()
		expect.NoError(r, <-done)
	})
	r.Cleanup(stop)
	return stop
}

func (r *rig) create(name, certificates string) *corev1.Service {
	r.Helper()
	service, err := r.admin.CoreV1().Services(r.namespace).Create(r.Context(), &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{provider.CertificatesAnnotation: certificates}},
		Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, Ports: []corev1.ServicePort{{Port: 443}}},
	}, metav1.CreateOptions{})
	expect.NoError(r, err)
	return service
}

func (r *rig) annotate(name, key, value string) {
	r.Helper()
	patch, err := json.Marshal(map[string]any{"metadata": map[string]any{"annotations": map[string]string{key: value}}})
	expect.NoError(r, err)
	_, err = r.admin.CoreV1().Services(r.namespace).Patch(r.Context(), name, types.MergePatchType, patch, metav1.PatchOptions{})
	expect.NoError(r, err)
}

func (r *rig) delete(name string) {
	r.Helper()
	expect.NoError(r, r.admin.CoreV1().Services(r.namespace).Delete(r.Context(), name, metav1.DeleteOptions{}))
}

// addresses maps every Service to its address, or to "" while it has none.
func (r *rig) addresses() map[string]string {
	r.Helper()
	list, err := r.admin.CoreV1().Services(r.namespace).List(r.Context(), metav1.ListOptions{})
	expect.NoError(r, err)
	addresses := map[string]string{}
	for _, service := range list.Items {
		addresses[service.Name] = ""
		for _, ingress := range service.Status.LoadBalancer.Ingress {
			addresses[service.Name] = ingress.IP
		}
	}
	return addresses
}

func (r *rig) awaitAddress(name string) {
	r.Helper()
	r.eventually(name+" has an address", func() bool { return r.addresses()[name] != "" })
}

func (r *rig) awaitNoServices() {
	r.Helper()
	r.eventually("all Services are gone", func() bool { return len(r.addresses()) == 0 })
}

func (r *rig) failures() []corev1.Event {
	r.Helper()
	list, err := r.admin.CoreV1().Events(r.namespace).List(r.Context(), metav1.ListOptions{FieldSelector: "type=Warning,reason=SyncLoadBalancerFailed"})
	expect.NoError(r, err)
	return list.Items
}

// awaitWarning waits until the Service has failed that many times, and checks
// that its Event is one line that holds all of parts.
func (r *rig) awaitWarning(name string, times int32, parts ...string) {
	r.Helper()
	var message string
	r.eventually(name+" has a Warning Event", func() bool {
		return slices.ContainsFunc(r.failures(), func(e corev1.Event) bool {
			message = e.Message
			return e.InvolvedObject.Name == name && e.Count >= times
		})
	})
	r.Log(message)
	for _, part := range parts {
		if !strings.Contains(message, part) || strings.Contains(message, "\n") {
			r.Errorf("Event = %q, want one line with %q", message, part)
		}
	}
}

func (r *rig) cloudBalancer(service *corev1.Service) *hcloud.LoadBalancer {
	r.Helper()
	lb, _, err := r.sdk.LoadBalancer.GetByName(r.Context(), cloudprovider.DefaultLoadBalancerName(service))
	expect.NoError(r, err)
	if lb == nil {
		r.Fatalf("%s has no load balancer", service.Name)
	}
	return lb
}

func (r *rig) wantResources(want ...string) {
	r.Helper()
	if got := r.api.Resources(); !slices.Equal(got, want) {
		r.Errorf("the cloud holds %q, want %q", got, want)
	}
}
