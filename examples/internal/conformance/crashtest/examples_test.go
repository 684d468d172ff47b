package crashtest

import (
	"context"
	"errors"
	"io"
	"os"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"

	credentials "github.com/safereconcile/safereconcile/examples/credentials/controller"
	"github.com/safereconcile/safereconcile/examples/internal/conformance/crashtest/widget"
	"github.com/safereconcile/safereconcile/examples/internal/controlplane"
	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/examples/internal/hcloudstub"
	"github.com/safereconcile/safereconcile/examples/internal/keystonestub"
	ipam "github.com/safereconcile/safereconcile/examples/ipam/controller"
	"github.com/safereconcile/safereconcile/examples/loadbalancer/provider"
	templates "github.com/safereconcile/safereconcile/examples/templates/controller"
	"github.com/safereconcile/safereconcile/finalizer/crashtest"
)

// TestExamples sweeps the example controllers, beside a real garbage collector. The provider has its own tests.
func TestExamples(t *testing.T) {
	if !*long {
		t.Log("sweeping only ipam; add -long for the other examples")
	}
	expect.NoError(t, ipam.AddToScheme(scheme.Scheme))
	t.Parallel() // Only now, since the scheme has no lock.
	cfg := controlplane.Start(t, os.DirFS("../../../ipam/crds"), os.DirFS("../../../templates/crds")).Config()
	sweeps := map[string]func(*testing.T){"collector": func(t *testing.T) { testRealCollector(t, cfg) }}
	for name, build := range map[string]func(*testing.T) subject{
		"ipam": ipamExample, "templates": templatesExample,
		"credentials": credentialsExample, "loadbalancer": loadBalancerExample,
	} {
		if *long || name == "ipam" {
			sweeps[name] = func(t *testing.T) {
				example := build(t)
				t.Run("Sweep", func(t *testing.T) { example.sweep(t, cfg) })
				if sample := variedExamples[name]; sample != nil {
					t.Run("Vary", func(t *testing.T) { sample(t, example).vary(t, cfg, nil, example.options...) })
				}
			}
		}
	}
	together(t, sweeps)
}

// variedExamples gives each example a sample, and the objects that the sample needs.
var variedExamples = map[string]func(*testing.T, subject) varied{
	"ipam": func(t *testing.T, s subject) varied {
		tree := manifests(t, "../../../ipam/samples/tree.yaml")
		return varied{s.run, tree[2], []crashtest.Option{crashtest.WithSetup(crashtest.Create(tree[:2]...))}}
	},
	"templates": func(t *testing.T, s subject) varied {
		sample := manifests(t, "../../../templates/sample.yaml")
		return varied{s.run, sample[1], []crashtest.Option{crashtest.WithSetup(crashtest.Create(sample[0]))}}
	},
	"loadbalancer": func(_ *testing.T, s subject) varied {
		return varied{s.run, loadBalancer(), []crashtest.Option{crashtest.WithValues("spec.ports.port", 8443)}}
	},
}

func loadBalancer() *corev1.Service {
	return &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: "web"},
		Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, Ports: []corev1.ServicePort{{Port: 443}}}}
}

func manifests(t *testing.T, path string) (objs []runtime.Object) {
	file, err := os.Open(path)
	expect.NoError(t, err)
	defer func() { _ = file.Close() }()
	for decoder := yaml.NewYAMLToJSONDecoder(file); ; {
		obj := &unstructured.Unstructured{}
		if err := decoder.Decode(obj); errors.Is(err, io.EOF) {
			return objs
		} else {
			expect.NoError(t, err)
		}
		objs = append(objs, obj)
	}
}

// ipamExample takes the whole sample with -long, and else its network, root and first zone.
func ipamExample(t *testing.T) subject {
	tree := manifests(t, "../../../ipam/samples/tree.yaml")
	if !*long {
		tree = tree[:3]
	}
	return subject{
		run: func(ctx context.Context, cfg *rest.Config, namespace string) error {
			return widget.Setup(func(mgr ctrl.Manager) error { return ipam.Setup(ctx, mgr) }).Run(ctx, cfg, namespace)
		},
		scenario: []crashtest.Stage{crashtest.Create(tree...), crashtest.Delete(tree...)},
	}
}

func templatesExample(t *testing.T) subject {
	sample := manifests(t, "../../../templates/sample.yaml")
	return subject{
		run: func(ctx context.Context, cfg *rest.Config, _ string) error {
			c, err := templates.New(cfg)
			if err != nil {
				return err
			}
			return c.Run(ctx)
		},
		scenario: []crashtest.Stage{
			crashtest.Create(sample...),
			crashtest.Edit(sample[1].(*unstructured.Unstructured), func(db *unstructured.Unstructured) {
				expect.NoError(t, unstructured.SetNestedField(db.Object, "replicas: 5", "spec", "patch"))
			}),
			crashtest.Delete(sample[1]),
		},
	}
}

func credentialsExample(t *testing.T) subject {
	openstack := keystonestub.Start("password")
	t.Cleanup(openstack.Close)
	claim := widget.Claim("data")
	claim.Annotations = map[string]string{credentials.VolumeAnnotation: openstack.AddVolume("data")}
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "openstack"}, Data: openstack.SecretData("password")}
	return subject{
		run: func(ctx context.Context, cfg *rest.Config, namespace string) error {
			return widget.Setup(func(mgr ctrl.Manager) error {
				cloud, err := credentials.Setup(ctx, mgr, types.NamespacedName{Namespace: namespace, Name: secret.Name})
				if err == nil {
					context.AfterFunc(ctx, func() { _ = cloud.Close() })
				}
				return err
			}).Run(ctx, cfg, namespace)
		},
		scenario: []crashtest.Stage{crashtest.Create(secret, claim), crashtest.Delete(claim)},
	}
}

func loadBalancerExample(*testing.T) subject {
	var api atomic.Pointer[hcloudstub.API]
	service := loadBalancer()
	return subject{
		func(ctx context.Context, cfg *rest.Config, _ string) error {
			balancers := provider.NewBalancers(api.Load().Client())
			return errors.Join(provider.Run(ctx, kubernetes.NewForConfigOrDie(cfg), provider.Cloud{Balancers: balancers}), balancers.Close())
		},
		[]crashtest.Stage{crashtest.Create(service), crashtest.Delete(service)},
		[]crashtest.Option{crashtest.WithOutside(func() []string { return api.Load().Resources() }, func() { api.Store(hcloudstub.New()) })},
	}
}
