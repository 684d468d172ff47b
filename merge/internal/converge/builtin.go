package converge

import (
	"encoding/base64"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/safereconcile/safereconcile/merge/internal/fault"
)

var builtinKinds = sync.OnceValue(func() map[schema.GroupVersionKind]reflect.Type {
	scheme, groups := runtime.NewScheme(), runtime.NewSchemeBuilder(
		admissionv1.AddToScheme, appsv1.AddToScheme, autoscalingv2.AddToScheme, batchv1.AddToScheme,
		corev1.AddToScheme, networkingv1.AddToScheme, policyv1.AddToScheme, rbacv1.AddToScheme)
	_ = groups.AddToScheme(scheme) // These never fail.
	return scheme.AllKnownTypes()
})

// Schema returns the Go type of an Unstructured of a common built-in kind, else nil.
func Schema(object metav1.Object) reflect.Type {
	if u, ok := object.(*unstructured.Unstructured); ok {
		return builtinKinds()[u.GroupVersionKind()]
	}
	return nil
}

func isBuiltinType(t reflect.Type) bool { return strings.HasPrefix(t.PkgPath(), "k8s.io/") }

// isBuiltinGroup reports whether the server keeps objects of an API version in Go types.
func isBuiltinGroup(apiVersion string) bool {
	group, _, _ := strings.Cut(apiVersion, "/")
	return group != "" && !strings.Contains(group, ".") || strings.HasSuffix(group, ".k8s.io")
}

// foldStringData does to a Secret what the server would.
func foldStringData(secret map[string]any) error {
	plain, ok := secret["stringData"].(map[string]any)
	if !ok {
		return nil
	}
	for _, key := range slices.Sorted(maps.Keys(plain)) {
		if value, ok := plain[key].(string); ok {
			child(secret, "data")[key] = base64.StdEncoding.EncodeToString([]byte(value))
		} else if plain[key] != nil {
			return fault.InField(fault.InField(fault.New("this is no string; put it in quotes"), key), "stringData")
		}
	}
	delete(secret, "stringData")
	return nil
}
