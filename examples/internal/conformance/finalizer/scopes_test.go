package finalizer

import (
	"fmt"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/safereconcile/safereconcile/finalizer"
)

// clusterScopedChildren tries each wrong Link, and then what its error advises.
func clusterScopedChildren(s *server, config *rest.Config) {
	roles := kubernetes.NewForConfigOrDie(config).RbacV1().ClusterRoles()
	_, err := roles.Create(s.Context(), &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: s.namespace, Labels: map[string]string{"parent": "parent"}}}, metav1.CreateOptions{})
	s.ok(err)
	s.create("parent", mine)
	s.delete("parent", "")
	reconcile := func(parentNamespace func(*rbacv1.ClusterRole) string) (finalizer.Result, error) {
		parents := widgetStore(config)
		fin, err := finalizer.New(mine, parents, finalizer.Relate(parents, finalizer.TypedClusterStore(roles), finalizer.Link[*rbacv1.ClusterRole]{
			Policy: finalizer.Block, ParentNamespace: parentNamespace, ParentName: func(role *rbacv1.ClusterRole) string { return role.Labels["parent"] },
		}).WaitForChildren())
		s.ok(err)
		_, res, err := fin.Reconcile(s.Context(), s.get("parent"))
		return res, err
	}
	for _, wrong := range []func(*rbacv1.ClusterRole) string{nil, func(*rbacv1.ClusterRole) string { return "" }} {
		_, err := reconcile(wrong)
		equal(s, fmt.Sprintf("%v names the namespace to return", err), strings.Contains(fmt.Sprint(err), fmt.Sprintf("to return %q", s.namespace)), true)
	}
	res, err := reconcile(func(*rbacv1.ClusterRole) string { return s.namespace })
	s.ok(err)
	equal(s, "blockers", res.Blockers, []string{s.namespace})

	// A dynamic client lists in the parent's namespace, and gets the 404 that a removed CRD would give.
	parents := widgetStore(config)
	untyped := finalizer.DynamicStore(dynamic.NewForConfigOrDie(config).Resource(rbacv1.SchemeGroupVersion.WithResource("clusterroles")))
	fin, err := finalizer.New(mine, parents, finalizer.Relate(parents, untyped, finalizer.Link[*unstructured.Unstructured]{
		Policy: finalizer.Block, Optional: true, ParentName: func(role *unstructured.Unstructured) string { return role.GetLabels()["parent"] },
	}).WaitForChildren())
	s.ok(err)
	_, _, err = fin.Reconcile(s.Context(), s.get("parent"))
	equal(s, fmt.Sprintf("%v names the remedy", err), strings.Contains(fmt.Sprint(err), "set Link.ParentNamespace"), true)
}
