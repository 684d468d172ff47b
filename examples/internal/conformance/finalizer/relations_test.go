package finalizer

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/finalizer"
)

// relationCases need what the in-memory server lacks: webhooks, RBAC, Pods, real
// selectors and a garbage collector that runs by itself.
var relationCases = map[string]func(*server, *rest.Config){
	"a namespaced parent waits for cluster-scoped children": clusterScopedChildren,
	"relations that the first release stored finish":        storedByTheFirstRelease,
	"forbidden deletes are not repeated":                    forbiddenDeletes,
	"orphaning ends the deletes":                            orphaningMidway,
	"Link.Foreground waits for grandchildren":               foregroundChildren,
	"a webhook's 409 is a denial":                           webhookConflict,
	"a Pod's grace period is not its life":                  podGracePeriod,
	"a selector leaves unrelated objects out of a list":     selectors,
}

var ownedWidgets = finalizer.Link[object]{Policy: finalizer.DeleteOwned, Owner: widgetKind.GroupKind()}

func widgetStore(config *rest.Config) *finalizer.Store[object] {
	plural, _ := meta.UnsafeGuessKindToResource(widgetKind)
	return finalizer.DynamicStore(dynamic.NewForConfigOrDie(config).Resource(plural))
}

// waiter returns a function that reconciles the object "parent", which waits for Widgets.
func (s *server) waiter(config *rest.Config, link finalizer.Link[object]) func() (finalizer.Result, error) {
	store := widgetStore(config)
	fin, err := finalizer.New(mine, store, finalizer.Relate(store, store, link).WaitForChildren())
	s.ok(err)
	return func() (finalizer.Result, error) {
		_, res, err := fin.Reconcile(s.Context(), s.get("parent"))
		return res, err
	}
}

func webhookConflict(s *server, config *rest.Config) {
	webhook := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Result: &metav1.Status{Code: http.StatusConflict, Message: "still mounted"}}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(review) // The API server reports a broken reply.
	}))
	s.Cleanup(webhook.Close)
	protected := map[string]string{"protected": s.namespace}
	_, err := kubernetes.NewForConfigOrDie(config).AdmissionregistrationV1().ValidatingWebhookConfigurations().Create(s.Context(),
		&registrationv1.ValidatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: s.namespace}, Webhooks: []registrationv1.ValidatingWebhook{{
			Name: "keep.example.com", AdmissionReviewVersions: []string{"v1"}, SideEffects: new(registrationv1.SideEffectClassNone),
			ObjectSelector: &metav1.LabelSelector{MatchLabels: protected},
			ClientConfig: registrationv1.WebhookClientConfig{
				URL: &webhook.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: webhook.Certificate().Raw})},
			Rules: []registrationv1.RuleWithOperations{{
				Operations: []registrationv1.OperationType{registrationv1.Delete},
				Rule:       registrationv1.Rule{APIGroups: []string{widgetKind.Group}, APIVersions: []string{"*"}, Resources: []string{"widgets"}}}},
		}}}, metav1.CreateOptions{})
	s.ok(err)

	owner := s.ownerReference(s.create("parent", mine), true)
	child := s.dependent("a", owner)
	child.SetLabels(protected)
	s.must(s.client.Update(s.Context(), child))
	s.dependent("b", owner)
	expect.Eventually(s, func() error {
		err := s.client.Delete(s.Context(), s.key("a"), metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}})
		return expect.That(err != nil, "the webhook is not called yet")
	})
	s.delete("parent", "")
	_, err = s.waiter(config, ownedWidgets)()
	equal(s, fmt.Sprintf("%v has the webhook's words", err), strings.Contains(fmt.Sprint(err), "denied the request: still mounted"), true)
	equal(s, "states", s.states(), states{"parent": "terminating", "a": "live under parent", "b": "terminating under parent"})
}

func podGracePeriod(s *server, config *rest.Config) {
	core := kubernetes.NewForConfigOrDie(config).CoreV1()
	pods := core.Pods(s.namespace)
	_, err := pods.Create(s.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "pod", Finalizers: []string{mine}},
		Spec:       corev1.PodSpec{NodeName: "node", TerminationGracePeriodSeconds: new(int64(600)), Containers: []corev1.Container{{Name: "c", Image: "c"}}},
	}, metav1.CreateOptions{})
	s.ok(err)
	s.create("earlier")
	s.ok(pods.Delete(s.Context(), "pod", metav1.DeleteOptions{}))
	pod, err := pods.Get(s.Context(), "pod", metav1.GetOptions{})
	s.ok(err)
	expect.Eventually(s, func() error {
		return expect.That(time.Until(pod.DeletionTimestamp.Time) < 599*time.Second, "timestamps have whole seconds")
	})
	s.create("later")

	for parent, want := range map[string]bool{"earlier": true, "later": false} {
		store, released := finalizer.TypedStore(core.Pods), false
		relation := finalizer.Relate(widgetStore(config), store, finalizer.Link[*corev1.Pod]{
			Annotation: "example.com/parent", ParentFinalizer: mine, Policy: finalizer.Block, ParentName: func(*corev1.Pod) string { return parent },
		})
		fin, err := finalizer.New(mine, store,
			relation.Release(func(context.Context, object, *corev1.Pod) error { released = true; return nil }),
			finalizer.Step("stay", func(context.Context, *corev1.Pod) error { return finalizer.NotYet("running", 0) }))
		s.ok(err)
		_, _, err = fin.Reconcile(s.Context(), pod)
		s.ok(err)
		equal(s, "released to "+parent, released, want)
	}
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func selectors(s *server, config *rest.Config) {
	tied := func(name, parent string) {
		obj := s.object(name)
		obj.SetLabels(labels.Set{"parent": parent})
		obj.Object["spec"], obj.Object["data"] = map[string]any{"parent": parent}, map[string]any{"ballast": strings.Repeat("x", 1000)}
		s.must(s.client.Create(s.Context(), obj))
	}
	for i := range 20 {
		tied(fmt.Sprint("unrelated-", i), "another")
	}
	tied("child", "parent")
	s.create("parent", mine)
	s.delete("parent", "")

	var received atomic.Int64
	config = rest.CopyConfig(config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			reply, err := next.RoundTrip(r)
			if err != nil {
				return nil, err
			}
			defer func() { _ = reply.Body.Close() }()
			body, err := io.ReadAll(reply.Body)
			received.Add(int64(len(body)))
			whole := *reply
			whole.Body = io.NopCloser(strings.NewReader(string(body)))
			return &whole, err
		})
	})
	for by, selector := range map[string]func(metav1.Object) (labels.Set, fields.Set){
		"nothing": nil,
		"label":   func(p metav1.Object) (labels.Set, fields.Set) { return labels.Set{"parent": p.GetName()}, nil },
		"field":   func(p metav1.Object) (labels.Set, fields.Set) { return nil, fields.Set{"spec.parent": p.GetName()} },
	} {
		received.Store(0)
		res, err := s.waiter(config, finalizer.Link[object]{
			Policy: finalizer.Block, Selector: selector, ParentName: func(child object) string { return child.GetLabels()["parent"] }})()
		s.ok(err)
		equal(s, "blockers by "+by, res.Blockers, []string{s.namespace + "/child"})
		equal(s, fmt.Sprintf("%d bytes by %s are under 10 KB", received.Load(), by), received.Load() < 10_000, selector != nil)
	}
}
