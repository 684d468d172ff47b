package sync_test

import (
	"bytes"
	"context"
	"encoding/pem"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/merge"
)

func (s *server) testWebhook(t *testing.T) {
	hook := httptest.NewTLSServer(&admission.Webhook{Handler: admission.HandlerFunc(func(_ context.Context, r admission.Request) admission.Response {
		return admission.PatchResponseFromRaw(r.Object.Raw, bytes.ReplaceAll(r.Object.Raw, []byte("upstream"), []byte("mirror")))
	})})
	defer hook.Close()
	expect.NoError(t, s.Create(t.Context(), &admissionv1.MutatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: "mirror"},
		Webhooks: []admissionv1.MutatingWebhook{{
			Name:           "mirror.example.com",
			ClientConfig:   admissionv1.WebhookClientConfig{URL: &hook.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: hook.Certificate().Raw})},
			ObjectSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"rewritten": "always"}},
			Rules: []admissionv1.RuleWithOperations{{
				Operations: []admissionv1.OperationType{admissionv1.Create, admissionv1.Update},
				Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"configmaps"}},
			}},
			SideEffects: new(admissionv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
		}},
	}))

	const manifest = "{metadata: {labels: {rewritten: always}}, data: {registry: upstream}}"
	object := s.newSubject(t, metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"})
	desired := object.parse(manifest)
	expect.Eventually(t, func() error {
		probe := object.object(desired)
		object.must(s.Create(t.Context(), probe, client.DryRunAll))
		return expect.That(bytes.Contains(object.encode(probe), []byte("mirror")), "the webhook is not called yet")
	})

	first, _, err := merge.Sync(nil, object.object(desired), annotation)
	object.must(err)
	object.must(s.Create(t.Context(), first))
	second, _, err := merge.Sync(first, object.object(desired), annotation)
	object.must(err)
	object.must(s.Update(t.Context(), second))
	if paths := object.differences(desired); !slices.Equal(paths, []string{"data.registry"}) || second.GetResourceVersion() != first.GetResourceVersion() {
		t.Errorf("got %q, and version %s after %s; want the rewritten field, and no new version", paths, second.GetResourceVersion(), first.GetResourceVersion())
	}
	if object.sync(object.parse(strings.ReplaceAll(manifest, "upstream", "mirror"))) {
		t.Error("the rewritten value is not at rest")
	}
}
