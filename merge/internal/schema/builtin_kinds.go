package schema

import (
	"reflect"
	"sync"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime"
	runtimeschema "k8s.io/apimachinery/pkg/runtime/schema"
)

var builtinKinds = sync.OnceValue(func() map[runtimeschema.GroupVersionKind]reflect.Type {
	scheme, groups := runtime.NewScheme(), runtime.NewSchemeBuilder(
		admissionv1.AddToScheme, appsv1.AddToScheme, autoscalingv2.AddToScheme, batchv1.AddToScheme,
		corev1.AddToScheme, networkingv1.AddToScheme, policyv1.AddToScheme, rbacv1.AddToScheme)
	_ = groups.AddToScheme(scheme) // These never fail.
	return scheme.AllKnownTypes()
})

// OfKind returns the Go type of a common built-in kind, or nil.
func OfKind(apiVersion, kind string) reflect.Type {
	if kind == "" {
		return nil
	}
	return builtinKinds()[runtimeschema.FromAPIVersionAndKind(apiVersion, kind)]
}
