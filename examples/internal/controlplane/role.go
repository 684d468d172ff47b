package controlplane

import (
	"os"
	"path/filepath"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/yaml"
	authorizationv1client "k8s.io/client-go/kubernetes/typed/authorization/v1"
	rbacv1client "k8s.io/client-go/kubernetes/typed/rbac/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/safereconcile/safereconcile/examples/internal/expect"
)

// KubeconfigFor returns the path of a kubeconfig with no more rights than the
// ClusterRole in the given YAML file, so that a test proves that role enough.
func (c *Cluster) KubeconfigFor(tb testing.TB, roleFile string) string {
	tb.Helper()
	manifest, err := os.ReadFile(roleFile)
	expect.NoError(tb, err)
	role := &rbacv1.ClusterRole{}
	expect.NoError(tb, yaml.UnmarshalStrict(manifest, role))

	rbac := rbacv1client.NewForConfigOrDie(c.Config())
	_, err = rbac.ClusterRoles().Create(tb.Context(), role, metav1.CreateOptions{})
	expect.NoError(tb, err)
	_, err = rbac.ClusterRoleBindings().Create(tb.Context(), &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: role.Name},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: role.Name},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: role.Name}},
	}, metav1.CreateOptions{})
	expect.NoError(tb, err)
	c.awaitRights(tb, role.Name)

	config, err := clientcmd.LoadFromFile(c.Kubeconfig())
	expect.NoError(tb, err)
	for _, user := range config.AuthInfos {
		user.Impersonate = role.Name
	}
	path := filepath.Join(tb.TempDir(), "kubeconfig")
	expect.NoError(tb, clientcmd.WriteToFile(*config, path))
	return path
}

// awaitRights waits until the authorizer's cache has the user's role and its
// binding. Before that, the user has no more rules than a stranger.
func (c *Cluster) awaitRights(tb testing.TB, user string) {
	tb.Helper()
	countRules := func(user string) int {
		cfg := c.Config()
		cfg.Impersonate.UserName = user
		review, err := authorizationv1client.NewForConfigOrDie(cfg).SelfSubjectRulesReviews().Create(tb.Context(),
			&authorizationv1.SelfSubjectRulesReview{Spec: authorizationv1.SelfSubjectRulesReviewSpec{Namespace: metav1.NamespaceDefault}},
			metav1.CreateOptions{})
		expect.NoError(tb, err)
		return len(review.Status.ResourceRules)
	}
	expect.Eventually(tb, func() error {
		return expect.That(countRules(user) > countRules("stranger"), "the role of %s grants nothing", user)
	})
}
