//go:build apiserver

package ctrlruntime_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/ctrlruntime"
)

// A slowBody makes an informer lag.
type slowBody struct{ io.ReadCloser }

func (b slowBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	<-time.After(5 * time.Millisecond)
	return n, err
}

func TestServerNoEventIsLostWhateverFormForWasGiven(t *testing.T) {
	for name, build := range map[string]func(*ctrl.Builder) *ctrl.Builder{
		"metadata": func(b *ctrl.Builder) *ctrl.Builder {
			return b.For(&policyv1.PodDisruptionBudget{}, builder.OnlyMetadata)
		},
		"unstructured": func(b *ctrl.Builder) *ctrl.Builder {
			return b.For(&unstructured.Unstructured{Object: map[string]any{"apiVersion": "policy/v1", "kind": "PodDisruptionBudget"}})
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			s.transport = func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
				reply, err := next.RoundTrip(r)
				if err == nil && r.URL.Query().Has("watch") && strings.HasPrefix(r.Header.Get("Accept"), "application/vnd.kubernetes.protobuf,") {
					reply.Body = slowBody{reply.Body} // This is the typed informer.
				}
				return reply, err
			}
			check(ctrlruntime.Complete(build(ctrl.NewControllerManagedBy(s.mgr)), s.finalizer(), s.actAsAsked))
			s.start()
			s.await("the workers", func() bool { return len(s.logs.with("Starting workers")) > 0 })
			var all []budget
			for i := range 30 {
				all = append(all, s.budget(fmt.Sprint("b", i), "act", "created"))
			}
			for _, b := range all {
				s.awaitDid(b.Name+" created", 1)
				s.set(b, "act", "edited")
			}
			for _, b := range all {
				s.awaitDid(b.Name+" edited", 1)
				s.delete(b)
			}
			for _, b := range all {
				s.awaitGone(b)
			}
		})
	}
}

func TestServerTransformOfAHeldKindGetsItsOwnType(t *testing.T) {
	dropData := func(obj any) (any, error) {
		obj.(*corev1.Secret).Data = nil
		return obj, nil
	}
	for name, tc := range map[string]struct {
		configure             func(*cache.Options)
		wrapped, metadataOnly bool
	}{
		"for the kind": {configure: func(o *cache.Options) {
			o.ByObject = map[client.Object]cache.ByObject{&corev1.Secret{}: {Transform: dropData}}
		}},
		"in all namespaces of a wrapped cache": {wrapped: true, configure: func(o *cache.Options) {
			o.ByObject = map[client.Object]cache.ByObject{&corev1.Secret{}: {Transform: dropData, Namespaces: map[string]cache.Config{}}}
		}},
		"for all kinds": {metadataOnly: true, configure: func(o *cache.Options) {
			o.DefaultTransform = cache.TransformStripManagedFields()
			o.ByObject = map[client.Object]cache.ByObject{&corev1.Secret{}: {}}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, func(o *ctrl.Options) {
				if tc.configure(&o.Cache); tc.wrapped {
					o.NewCache = func(cfg *rest.Config, opts cache.Options) (cache.Cache, error) {
						return &struct{ cache.Cache }{must(cache.New(cfg, opts))}, nil
					}
				}
			})
			check(ctrlruntime.Complete(s.forBudgets(), s.finalizer(s.holdSecrets()), s.provision))
			secret, user := s.secret("key"), s.budget("user", "secret", "key")
			s.start()
			s.awaitDid("provisioned user", 1)
			s.delete(secret)
			s.delete(user)
			s.awaitGone(secret)
			for _, request := range s.requests.with("/secrets?") {
				if strings.Contains(request, "PartialObjectMetadata") != tc.metadataOnly {
					t.Errorf("sent %s", request)
				}
			}
		})
	}
}

func TestServerConditionIsSavedBesideThoseThatTheCacheDrops(t *testing.T) {
	for conditionType, want := range map[string]string{"Blocked": "Blocked=True", "Ready": "Ready=False"} {
		t.Run(conditionType, func(t *testing.T) {
			s := newSite(t, func(o *ctrl.Options) {
				o.Cache.DefaultTransform = func(obj any) (any, error) {
					if b, ok := obj.(budget); ok {
						b.Status = policyv1.PodDisruptionBudgetStatus{}
					}
					return obj, nil
				}
			})
			check(ctrlruntime.Complete(s.forBudgets(), s.finalizer(s.holdSecrets()), s.provision, ctrlruntime.WithCondition(conditionType)))
			b := s.budget("a", "secret", "key")
			s.patch(b, `{"metadata":{"finalizers":["`+ours+`"]}}`)
			meta.SetStatusCondition(&b.Status.Conditions, metav1.Condition{Type: "Theirs", Status: metav1.ConditionTrue, Reason: "Earlier"})
			check(s.Status().Update(background, b))
			s.start()
			s.awaitCondition(b, want+" ReferenceMissing")
			s.secret("key")
			s.await("the wait to end", func() bool {
				s.exists(b)
				ours := meta.FindStatusCondition(b.Status.Conditions, conditionType)
				return ours == nil || ours.Reason == "Provisioned"
			})
			s.drainQueue()
			if writes := s.requests.with("/a/status"); !meta.IsStatusConditionTrue(b.Status.Conditions, "Theirs") || len(writes) > 3 {
				t.Errorf("the conditions are %+v after %q", b.Status.Conditions, writes)
			}
		})
	}
}

func TestServerConditionIsSavedUnderStrictFieldValidation(t *testing.T) {
	s := newSite(t, func(o *ctrl.Options) {
		o.NewClient = func(cfg *rest.Config, opts client.Options) (client.Client, error) {
			return client.WithFieldValidation(must(client.New(cfg, opts)), metav1.FieldValidationStrict), nil
		}
	})
	drain := finalizer.Step("drain", func(context.Context, *appsv1.Deployment) error { return finalizer.NotYet("draining", time.Hour) })
	check(ctrlruntime.Complete(ctrl.NewControllerManagedBy(s.mgr).For(&appsv1.Deployment{}),
		must(finalizer.New(ours, ctrlruntime.Store(s.mgr, &appsv1.Deployment{}), drain)),
		provisioning[*appsv1.Deployment](&s.did), ctrlruntime.WithCondition("Blocked")))
	s.start()
	labels := map[string]string{"app": "web"}
	web := &appsv1.Deployment{ObjectMeta: s.meta("web"), Spec: appsv1.DeploymentSpec{
		Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: labels},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "web", Image: "web"}}},
		},
	}}
	check(s.Create(background, web))
	s.awaitDid("web", 1)
	s.delete(web)
	s.await("the condition", func() bool { return s.exists(web) && len(web.Status.Conditions) == 1 })
}
