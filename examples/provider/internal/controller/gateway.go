package controller

import (
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	v1 "github.com/safereconcile/safereconcile/examples/provider/api/v1"
	"github.com/safereconcile/safereconcile/merge"
)

// locked lists the fields that a tenant's template may not change.
var locked = merge.WithLocked(
	`metadata.labels["provider.example.com/bucket"]`,
	"spec.containers[name=gateway].image", "spec.containers[name=gateway].env[name=BUCKET]",
	"spec.securityContext", "spec.containers[].securityContext",
	"spec.serviceAccountName", "spec.hostNetwork", "spec.hostPID", "spec.hostIPC", "spec.volumes[].hostPath",
)

// renderGateway leaves out replicas, so that an autoscaler may set them.
func renderGateway(b *v1.Bucket) (*appsv1.Deployment, error) {
	var tenantTemplate []byte
	if b.Spec.Gateway != nil {
		tenantTemplate = b.Spec.Gateway.Raw
	}
	labels := map[string]string{"provider.example.com/bucket": b.Name}
	template, err := merge.Patch(corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: labels},
		Spec: corev1.PodSpec{
			SecurityContext: &corev1.PodSecurityContext{RunAsNonRoot: ptr.To(true)},
			Containers: []corev1.Container{{
				Name: "gateway", Image: "registry.example.com/gateway:1",
				Env: []corev1.EnvVar{{Name: "BUCKET", Value: b.StorageName()}, {Name: "LOG_LEVEL", Value: "info"}},
			}},
		},
	}, tenantTemplate, locked)
	if err != nil {
		return nil, fmt.Errorf("spec.gateway: %w", err)
	}
	return &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Namespace: b.Namespace, Name: b.Name + "-gateway"},
		Spec:       appsv1.DeploymentSpec{Selector: &metav1.LabelSelector{MatchLabels: labels}, Template: template},
	}, nil
}
