package converge

import (
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/safereconcile/safereconcile/merge/internal/plan"
)

func TestServerDefaultsNamesRealFields(t *testing.T) {
	root, err := plan.Compile(reflect.TypeFor[struct {
		Pod     corev1.Pod
		Ingress networkingv1.Ingress
		Policy  networkingv1.NetworkPolicy
		Role    rbacv1.Role
	}](), nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	known := map[string]*plan.Node{}
	var visit func(n *plan.Node)
	visit = func(n *plan.Node) {
		known[builtinName(n.Type)] = n
		if n.Elem != nil {
			visit(n.Elem)
		}
		for _, f := range n.Fields {
			visit(f.Node)
		}
	}
	visit(root)
	for name, fields := range serverDefaults {
		if known[name] == nil {
			t.Fatalf("there is no type %s", name)
		}
		for _, field := range fields {
			if known[name].Field(field) == nil {
				t.Errorf("%s has no field %s", name, field)
			}
		}
	}
}
