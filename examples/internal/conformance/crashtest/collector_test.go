package crashtest

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/finalizer/crashtest"
)

// Both collectors get the objects of makeGarbage, and must leave the same ones.
var survivors = []string{"a-live-owner", "child-of-an-unknown-kind", "child-with-a-second-owner", "child-with-a-waiting-owner",
	"cluster-scoped-child", "orphaned-child", "recreated"}

func testStandInCollector(t *testing.T, cfg *rest.Config) {
	crashtest.Sweep(t, cfg, func(ctx context.Context, cfg *rest.Config, namespace string) error {
		err := makeGarbage(ctx, cfg, namespace)
		if err == nil {
			<-ctx.Done()
		}
		return err
	}, []crashtest.Stage{crashtest.Create(sized(1)).Until(func(ctx context.Context, namespace string) error { return checkSurvivors(ctx, cfg, namespace) })},
		crashtest.WithIgnore("configmaps/waiting"), crashtest.WithReplay("stage 1: refuse create configmaps/a-live-owner"))
}

func testRealCollector(t *testing.T, cfg *rest.Config) {
	expect.NoError(t, makeGarbage(t.Context(), cfg, "default"))
	var err error
	// What is to stay must still be there some time after the rest has gone.
	for range 2 {
		time.Sleep(time.Second)
		_ = wait.PollUntilContextTimeout(t.Context(), 100*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
			err = checkSurvivors(ctx, cfg, "default")
			return err == nil, nil
		})
		expect.NoError(t, err)
	}
}

func makeGarbage(ctx context.Context, cfg *rest.Config, namespace string) error {
	c, err := client.New(cfg, client.Options{})
	create := func(obj client.Object, name string, owners ...metav1.OwnerReference) metav1.OwnerReference {
		obj.SetName(name)
		obj.SetOwnerReferences(owners)
		obj.SetLabels(map[string]string{"garbage": namespace})
		owner := metav1.OwnerReference{APIVersion: "v1", Kind: "ConfigMap", Name: name}
		if _, isRole := obj.(*rbacv1.ClusterRole); isRole {
			owner.APIVersion, owner.Kind = "rbac.authorization.k8s.io/v1", "ClusterRole"
		} else if obj.GetNamespace() == "" {
			obj.SetNamespace(namespace)
		}
		if err == nil {
			err = c.Create(ctx, obj)
		}
		owner.UID = obj.GetUID()
		return owner
	}
	configMap := func(name string, owners ...metav1.OwnerReference) metav1.OwnerReference {
		return create(&corev1.ConfigMap{}, name, owners...)
	}
	remove := func(obj client.Object, policy metav1.DeletionPropagation) {
		if err == nil {
			err = c.Delete(ctx, obj, client.PropagationPolicy(policy))
		}
	}
	background, foreground, orphaning, recreated, role := &corev1.ConfigMap{}, &corev1.ConfigMap{}, &corev1.ConfigMap{}, &corev1.ConfigMap{}, &rbacv1.ClusterRole{}
	waiting := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Finalizers: []string{"example.com/wait"}}}

	live, gone := configMap("a-live-owner"), create(background, "background")
	configMap("grandchild", configMap("child", gone))
	configMap("child-with-a-second-owner", gone, live)
	create(&rbacv1.ClusterRole{}, "cluster-scoped-child", gone)
	configMap("child-in-the-foreground", create(foreground, "foreground"))
	configMap("orphaned-child", create(orphaning, "orphaning"))
	configMap("child-with-a-waiting-owner", create(waiting, "waiting"))
	configMap("child-of-a-former-owner", create(recreated, "recreated"))
	configMap("child-of-a-cluster-scoped-owner", create(role, "cluster-scoped-owner"))
	configMap("child-of-an-unknown-kind", metav1.OwnerReference{APIVersion: "example.com/v1", Kind: "Gadget", Name: "a", UID: "1"})
	create(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-public"}}, "child-in-another-namespace", live)
	// The real collector orphans only the children that it has seen.
	pause(ctx, 300*time.Millisecond)
	for _, obj := range []client.Object{background, waiting, recreated, role} {
		remove(obj, metav1.DeletePropagationBackground)
	}
	remove(foreground, metav1.DeletePropagationForeground)
	remove(orphaning, metav1.DeletePropagationOrphan)
	configMap("recreated")
	return err
}

func checkSurvivors(ctx context.Context, cfg *rest.Config, namespace string) error {
	c, err := client.New(cfg, client.Options{})
	if err != nil {
		return err
	}
	configMaps, roles, ours := &corev1.ConfigMapList{}, &rbacv1.ClusterRoleList{}, client.MatchingLabels{"garbage": namespace}
	err = errors.Join(c.List(ctx, configMaps, ours), c.List(ctx, roles, ours))
	var names []string
	for _, obj := range configMaps.Items {
		if obj.DeletionTimestamp == nil {
			names = append(names, obj.Name)
		}
	}
	for _, obj := range roles.Items {
		names = append(names, obj.Name)
	}
	slices.Sort(names)
	return errors.Join(err, expect.That(slices.Equal(names, survivors), "%v are left, want %v", names, survivors))
}
