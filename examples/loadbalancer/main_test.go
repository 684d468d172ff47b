package main

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"

	"github.com/safereconcile/safereconcile/examples/internal/controlplane"
	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/examples/internal/hcloudstub"
	"github.com/safereconcile/safereconcile/examples/internal/kubeconfig"
	"github.com/safereconcile/safereconcile/examples/loadbalancer/faults"
	"github.com/safereconcile/safereconcile/examples/loadbalancer/provider"
)

const runLauncher = "LOADBALANCER_TEST_RUN_LAUNCHER"

func TestMain(m *testing.M) {
	if os.Getenv(runLauncher) != "" {
		main()
		return
	}
	klog.SetLogger(textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(io.Discard))))
	m.Run()
}

func TestServiceController(t *testing.T) {
	cluster := controlplane.Start(t)
	admin := kubernetes.NewForConfigOrDie(cluster.Config())
	limited := cluster.KubeconfigFor(t, "rbac.yaml")
	config, err := kubeconfig.Load(limited)
	expect.NoError(t, err)
	controller := kubernetes.NewForConfigOrDie(config)
	subtest := func(name string, test func(*rig)) {
		t.Run(name, func(t *testing.T) { test(newRig(t, admin, controller)) })
	}
	subtest("one bad annotation among fifty Services", badAnnotation)
	subtest("a nil client on the delete path leaks nothing", nilClient)
	subtest("deleting the load balancer first leaks despite recovery", wrongOrder)
	subtest("nodes and tags reach the cloud", nodesAndTags)
	subtest("the launcher dies unprotected and lives protected", func(r *rig) { launcher(r, limited) })
}

func badAnnotation(r *rig) {
	bad := r.create("bad", "my-cert")
	for i := range 49 {
		r.create(fmt.Sprint("good-", i), "7")
	}
	balancers := r.balancers()
	faults.DropParseErrors(balancers)
	r.start(balancers)

	r.eventually("49 Services have distinct addresses", func() bool {
		distinct := sets.New[string]()
		for _, address := range r.addresses() {
			distinct.Insert(address)
		}
		return distinct.Delete("").Len() == 49
	})
	// Twice: nothing but the controller's backoff brings the second try.
	r.awaitWarning("bad", 2, "panic in EnsureLoadBalancer for "+r.namespace+"/bad", "nil pointer dereference", " at hcloud.")
	if address := r.addresses()["bad"]; address != "" {
		r.Errorf("the bad Service has address %s", address)
	}
	for _, event := range r.failures() {
		if event.InvolvedObject.Name != "bad" {
			r.Errorf("%s failed too: %s", event.InvolvedObject.Name, event.Message)
		}
	}

	r.annotate("bad", provider.CertificatesAnnotation, "42")
	r.awaitAddress("bad")
	lb := r.cloudBalancer(bad)
	if got := r.addresses()["bad"]; got != lb.PublicNet.IPv4.IP.String() {
		r.Errorf("address = %s, but the load balancer has %s", got, lb.PublicNet.IPv4.IP)
	}
	if len(lb.Services) != 1 || len(lb.Services[0].HTTP.Certificates) != 1 || lb.Services[0].HTTP.Certificates[0].ID != 42 {
		r.Errorf("ports = %+v, want one with certificate 42", lb.Services)
	}

	for name := range r.addresses() {
		r.delete(name)
	}
	r.awaitNoServices()
	r.wantResources()
}

func nilClient(r *rig) {
	faulty := r.balancers()
	faults.NilTagger(faulty)
	stop := r.start(faulty)
	name := cloudprovider.DefaultLoadBalancerName(r.create("web", ""))
	r.awaitAddress("web")

	r.delete("web")
	r.awaitWarning("web", 1, "panic in EnsureLoadBalancerDeleted", "provider.(*Tagger).Set (tagger.go:")
	r.annotate("web", "retry", "now") // sooner than the backoff
	r.awaitWarning("web", 2)
	if _, exists := r.addresses()["web"]; !exists {
		r.Fatal("the Service lost its finalizer")
	}
	r.wantResources("floating-ip/"+name, "load-balancer/"+name)

	stop()
	r.start(r.balancers()) // with the tag client behind its guard
	r.awaitNoServices()
	r.wantResources()
}

func wrongOrder(r *rig) {
	faulty := r.balancers()
	faults.NilTagger(faulty)
	r.start(faults.DeleteBalancerFirst(faulty, r.sdk))
	name := cloudprovider.DefaultLoadBalancerName(r.create("web", ""))
	r.awaitAddress("web")

	r.delete("web")
	r.awaitWarning("web", 1, "panic in EnsureLoadBalancerDeleted")
	r.awaitNoServices()
	r.wantResources("floating-ip/" + name)
}

func nodesAndTags(r *rig) {
	balancers := r.balancers()
	balancers.Tags = map[string]string{"team": "web"}
	r.start(balancers)
	service := r.create("web", "")
	r.awaitAddress("web")
	if got := r.cloudBalancer(service).Labels; !maps.Equal(got, balancers.Tags) {
		r.Errorf("tags = %v, want %v", got, balancers.Tags)
	}

	nodes := r.admin.CoreV1().Nodes()
	_, err := nodes.Create(r.Context(), &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "node"},
		Status:     corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "192.0.2.1"}}},
	}, metav1.CreateOptions{})
	expect.NoError(r, err)
	r.eventually("the node is a target", func() bool {
		targets := r.cloudBalancer(service).Targets
		return len(targets) == 1 && targets[0].IP.IP == "192.0.2.1"
	})
	expect.NoError(r, nodes.Delete(r.Context(), "node", metav1.DeleteOptions{}))
	r.eventually("the node is no target", func() bool { return len(r.cloudBalancer(service).Targets) == 0 })

	r.annotate("web", provider.CertificatesAnnotation, "my-cert")
	r.awaitWarning("web", 1, `"my-cert" is not a numeric certificate id`)
	r.annotate("web", provider.CertificatesAnnotation, "1, 2")
	r.eventually("the port has two certificates", func() bool {
		ports := r.cloudBalancer(service).Services
		return len(ports) == 1 && len(ports[0].HTTP.Certificates) == 2
	})
}

func launcher(r *rig, path string) {
	ctx, cancel := context.WithTimeout(r.Context(), 3*time.Minute)
	defer cancel()
	cloud := httptest.NewServer(hcloudstub.New())
	defer cloud.Close()
	command := func(args ...string) *exec.Cmd {
		cmd := exec.CommandContext(ctx, os.Args[0], append(args, "-faults", "-kubeconfig", path, "-endpoint", cloud.URL)...)
		cmd.Env = append(os.Environ(), runLauncher+"=1", "HCLOUD_TOKEN=stand-in")
		return cmd
	}
	r.create("bad", "my-cert")

	output, err := command("-unprotected").CombinedOutput()
	if err == nil || !strings.Contains(string(output), "panic: runtime error: invalid memory address") {
		r.Fatalf("unprotected: got %v, want a crash; output:\n%s", err, output)
	}

	protected := command()
	expect.NoError(r, protected.Start())
	r.awaitWarning("bad", 1, "panic in EnsureLoadBalancer")
	r.create("good", "")
	r.awaitAddress("good")
	expect.NoError(r, protected.Process.Signal(os.Interrupt))
	expect.NoError(r, protected.Wait())
}

func TestLauncherNeedsAnExplicitCluster(t *testing.T) {
	if err := run(t.Context(), nil); err == nil || !strings.Contains(err.Error(), "-kubeconfig") {
		t.Errorf("run() = %v, want it to ask for -kubeconfig", err)
	}
}

func TestProviderIsIdempotent(t *testing.T) {
	api := hcloudstub.New()
	r := &rig{T: t, api: api, sdk: api.Client()}
	balancers := r.balancers()
	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{UID: "1"},
		Spec:       corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80, NodePort: 30080}}},
	}
	for range 2 {
		_, err := balancers.EnsureLoadBalancer(t.Context(), "", service, nil)
		expect.NoError(r, err)
		r.wantResources("floating-ip/a1", "load-balancer/a1")
	}
	for range 2 {
		expect.NoError(r, balancers.EnsureLoadBalancerDeleted(t.Context(), "", service))
		r.wantResources()
	}
}
