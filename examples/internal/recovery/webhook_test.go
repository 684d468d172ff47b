package recovery_test

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/safe"
)

type podDefaulter struct{}

func (podDefaulter) Default(ctx context.Context, pod *corev1.Pod) (err error) {
	defer safe.Recover(ctx, &err, safe.WithKey(pod.Namespace, pod.Name))
	pod.Spec.SecurityContext.RunAsNonRoot = new(true)
	return nil
}

func TestWebhookPanicIsAReadableRefusal(t *testing.T) {
	server := httptest.NewServer(admission.WithDefaulter(scheme.Scheme, podDefaulter{}).WithRecoverPanic(false))
	defer server.Close()
	review := func(securityContext string) *admissionv1.AdmissionResponse {
		resp, err := server.Client().Post(server.URL, "application/json", strings.NewReader(`{
			"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview",
			"request": {"uid": "1", "operation": "CREATE", "object": {"apiVersion": "v1", "kind": "Pod",
				"metadata": {"namespace": "default", "name": "web"}, "spec": {"securityContext": `+securityContext+`}}}}`))
		expect.NoError(t, err)
		var answer admissionv1.AdmissionReview
		expect.NoError(t, json.NewDecoder(resp.Body).Decode(&answer))
		expect.NoError(t, resp.Body.Close())
		return answer.Response
	}

	refused := review("null")
	if refused.Allowed || refused.UID != "1" || refused.Result.Code != http.StatusForbidden ||
		!strings.Contains(refused.Result.Message, "panic for default/web") || !strings.Contains(refused.Result.Message, "podDefaulter.Default") {
		t.Errorf("response = %v, want a refusal that names the object and the function", refused)
	}
	if admitted := review("{}"); !admitted.Allowed || !strings.Contains(string(admitted.Patch), "runAsNonRoot") {
		t.Errorf("response = %v, want the next Pod defaulted", admitted)
	}
}
