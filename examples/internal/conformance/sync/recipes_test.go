package sync_test

import (
	"context"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/merge"
	"github.com/safereconcile/safereconcile/merge/children"
)

func withCreateOrUpdate(ctx context.Context, c client.Client, desired *appsv1.Deployment) error {
	live := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: desired.Namespace, Name: desired.Name}}
	_, err := controllerutil.CreateOrUpdate(ctx, c, live, func() error {
		next, _, err := merge.Sync(live, desired, "example.com/applied")
		if err == nil {
			*live = *next
		}
		return err
	})
	return err
}

func withChildren(ctx context.Context, c client.Client, bucket client.Object, deployment *appsv1.Deployment, service *corev1.Service) ([]client.Object, error) {
	set := children.New(c, "example.com/applied", &appsv1.Deployment{}, &corev1.Service{})
	stored, err := set.Sync(ctx, bucket, deployment, service)
	return stored, err
}

func withClientGo(ctx context.Context, kube kubernetes.Interface, live, desired *appsv1.Deployment) error {
	deployments := kube.AppsV1().Deployments(desired.Namespace)
	next, changed, err := merge.Sync(live, desired, "example.com/applied")
	switch {
	case err != nil:
	case live == nil:
		_, err = deployments.Create(ctx, next, metav1.CreateOptions{FieldManager: "example"})
	case changed:
		_, err = deployments.Update(ctx, next, metav1.UpdateOptions{FieldManager: "example"})
	}
	return err
}

func withApply(ctx context.Context, c client.Client, live, desired *appsv1.Deployment) error {
	next, changed, err := merge.Sync(live, desired, "example.com/applied")
	if err != nil || !changed {
		return err
	}
	metav1.SetMetaDataAnnotation(&desired.ObjectMeta, "example.com/applied", next.Annotations["example.com/applied"])
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(desired)
	if err != nil {
		return err
	}
	return c.Apply(ctx, client.ApplyConfigurationFromUnstructured(&unstructured.Unstructured{Object: fields}),
		client.FieldOwner("example"), client.ForceOwnership)
}

func TestTheDocumentedRecipesAreThese(t *testing.T) {
	squeezed := func(file string) string {
		text, err := os.ReadFile(file)
		expect.NoError(t, err)
		return strings.Join(strings.Fields(string(text)), " ")
	}
	snippets := regexp.MustCompile("```go (.*?) ```").FindAllStringSubmatch(squeezed("../../../../docs/sync.md"), -1)
	if len(snippets) != 3 {
		t.Errorf("found %d recipes, want 3", len(snippets))
	}
	for _, snippet := range snippets {
		if !strings.Contains(squeezed("recipes_test.go"), snippet[1]) {
			t.Errorf("this recipe is not tested: %s", snippet[1])
		}
	}
}

type writeCounter struct {
	http.RoundTripper
	writes *int
}

func (c writeCounter) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Method != http.MethodGet {
		*c.writes++
	}
	return c.RoundTripper.RoundTrip(r)
}

func (s *server) testRecipes(t *testing.T) {
	var writes int
	config := rest.CopyConfig(s.config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return writeCounter{next, &writes} })
	c, err := client.New(config, client.Options{})
	expect.NoError(t, err)
	kube, ctx := kubernetes.NewForConfigOrDie(config), t.Context()

	owner := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: synced, Name: "owner"}}
	service := &corev1.Service{ObjectMeta: owner.ObjectMeta, Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80}}}}
	expect.NoError(t, c.Create(ctx, owner))
	_, err = children.New(c, annotation).Sync(ctx, owner, service)
	expect.NoError(t, err)

	for name, recipe := range map[string]func(live, desired *appsv1.Deployment) error{
		"CreateOrUpdate": func(_, desired *appsv1.Deployment) error { return withCreateOrUpdate(ctx, c, desired) },
		"children": func(_, desired *appsv1.Deployment) error {
			_, err := withChildren(ctx, c, owner, desired, service)
			return err
		},
		"client-go": func(live, desired *appsv1.Deployment) error { return withClientGo(ctx, kube, live, desired) },
		"apply":     func(live, desired *appsv1.Deployment) error { return withApply(ctx, c, live, desired) },
	} {
		t.Run(name, func(t *testing.T) {
			s := s.newSubject(t, deployment)
			reconcile := func(app, env string) error {
				live, _ := s.read().(*appsv1.Deployment)
				return recipe(live, s.object(s.parse(`spec: {selector: {matchLabels: {app: `+app+`}}, template: {metadata: {labels: {app: `+app+`}},
					spec: {containers: [{name: app, image: a, env: [{name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}, `+env+`]}]}}}`)).(*appsv1.Deployment))
			}
			settle := func(env, gone string) {
				t.Helper()
				writes = 0
				for range 3 {
					s.must(reconcile("a", env))
				}
				if spec := string(s.encode(s.stored(synced).Object["spec"])); writes != 1 || strings.Contains(spec, gone) {
					t.Fatalf("want one write and no %s, got %d and %s", gone, writes, spec)
				}
			}
			settle("{name: OLD}", "edited")
			settle("", "OLD")
			s.must(s.patch(synced, types.StrategicMergePatchType, s.parse(inPod("containers: [{name: app, image: edited}]"))))
			settle("", "edited")
			if err := reconcile("immutable", ""); !apierrors.IsInvalid(err) {
				t.Errorf("a new selector gave %v, want Invalid", err)
			}
		})
	}
}
