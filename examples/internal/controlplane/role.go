package controlplane

import (
	"os"
	"path/filepath"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/yaml"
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

	config, err := clientcmd.LoadFromFile(c.Kubeconfig())
	expect.NoError(tb, err)
	for _, user := range config.AuthInfos {
		user.Impersonate = role.Name
	}
	path := filepath.Join(tb.TempDir(), "kubeconfig")
	expect.NoError(tb, clientcmd.WriteToFile(*config, path))
	return path
}
