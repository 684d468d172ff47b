package main

import (
	"context"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hetznercloud/hcloud-go/v2/hcloud"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	cloudprovider "k8s.io/cloud-provider"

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
	r.must(err)
	r.namespace = namespace.Name
	// The controller watches all namespaces, so the next rig's would adopt these.
	t.Cleanup(func() {
		ctx, services := context.Background(), admin.CoreV1().Services(r.namespace)
		list, err := services.List(ctx, metav1.ListOptions{})
		r.must(err)
		for _, service := range list.Items {
			r.must(services.Delete(ctx, service.Name, metav1.DeleteOptions{}))
			_, err := services.Patch(ctx, service.Name, types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{})
			if !apierrors.IsNotFound(err) {
				r.must(err)
			}
		}
	})
	return r
}

// limitedClient has the permissions that the README lists, and no others.
func limitedClient(t *testing.T, admin kubernetes.Interface, config *rest.Config) kubernetes.Interface {
	r, meta := &rig{T: t}, metav1.ObjectMeta{Name: "example-provider"}
	core := []string{""}
	_, err := admin.RbacV1().ClusterRoles().Create(t.Context(), &rbacv1.ClusterRole{ObjectMeta: meta, Rules: []rbacv1.PolicyRule{
		{APIGroups: core, Resources: []string{"services", "nodes"}, Verbs: []string{"list", "watch"}},
		{APIGroups: core, Resources: []string{"services/status"}, Verbs: []string{"patch"}},
		{APIGroups: core, Resources: []string{"events"}, Verbs: []string{"create", "patch"}},
	}}, metav1.CreateOptions{})
	r.must(err)
	_, err = admin.RbacV1().ClusterRoleBindings().Create(t.Context(), &rbacv1.ClusterRoleBinding{
		ObjectMeta: meta,
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: meta.Name},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: meta.Name}},
	}, metav1.CreateOptions{})
	r.must(err)
	config.Impersonate.UserName = meta.Name
	return kubernetes.NewForConfigOrDie(config)
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) eventually(what string, holds func() bool) {
	r.Helper()
	err := wait.PollUntilContextTimeout(r.Context(), 50*time.Millisecond, 2*time.Minute, true,
		func(context.Context) (bool, error) { return holds(), nil })
	if err != nil {
		r.Fatalf("waiting until %s: %v", what, err)
	}
}

func (r *rig) balancers() *provider.Balancers {
	b := provider.NewBalancers(r.sdk)
	r.Cleanup(func() { r.must(b.Close()) })
	return b
}

// start runs the service controller until stop or the end of the test.
func (r *rig) start(balancers cloudprovider.LoadBalancer) (stop func()) {
	ctx, cancel := context.WithCancel(r.Context())
	done := make(chan error, 1)
	go func() { done <- provider.Run(ctx, r.controller, provider.Cloud{Balancers: balancers}) }()
	stop = sync.OnceFunc(func() {
		cancel()
		r.must(<-done)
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
	r.must(err)
	return service
}

func (r *rig) annotate(name, key, value string) {
	r.Helper()
	patch, err := json.Marshal(map[string]any{"metadata": map[string]any{"annotations": map[string]string{key: value}}})
	r.must(err)
	_, err = r.admin.CoreV1().Services(r.namespace).Patch(r.Context(), name, types.MergePatchType, patch, metav1.PatchOptions{})
	r.must(err)
}

func (r *rig) delete(name string) {
	r.Helper()
	r.must(r.admin.CoreV1().Services(r.namespace).Delete(r.Context(), name, metav1.DeleteOptions{}))
}

// addresses maps every Service to its address, or to "" while it has none.
func (r *rig) addresses() map[string]string {
	r.Helper()
	list, err := r.admin.CoreV1().Services(r.namespace).List(r.Context(), metav1.ListOptions{})
	r.must(err)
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
	r.must(err)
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
	r.must(err)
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
