// Package rbacmarkers keeps an example's +kubebuilder:rbac markers equal to the
// role that it is tested under.
package rbacmarkers

import (
	"os"
	"regexp"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/safereconcile/safereconcile/examples/internal/expect"
)

var marker = regexp.MustCompile(`(?m)^// \+kubebuilder:rbac:groups=([^,]+),resources=([^,]+),verbs=(\S+)$`)

// Match fails the test unless the markers in goFile grant exactly what the role in roleFile does.
func Match(tb testing.TB, goFile, roleFile string) {
	tb.Helper()
	source, err := os.ReadFile(goFile)
	expect.NoError(tb, err)
	manifest, err := os.ReadFile(roleFile)
	expect.NoError(tb, err)
	var role rbacv1.ClusterRole
	expect.NoError(tb, yaml.UnmarshalStrict(manifest, &role))

	var marked []rbacv1.PolicyRule
	for _, m := range marker.FindAllStringSubmatch(string(source), -1) {
		list := func(s string) []string { return strings.Split(strings.ReplaceAll(s, `""`, ""), ";") }
		marked = append(marked, rbacv1.PolicyRule{APIGroups: list(m[1]), Resources: list(m[2]), Verbs: list(m[3])})
	}
	if differing := rights(marked).SymmetricDifference(rights(role.Rules)); differing.Len() > 0 {
		tb.Errorf("only one of %s and %s grants %q", goFile, roleFile, sets.List(differing))
	}
}

func rights(rules []rbacv1.PolicyRule) sets.Set[string] {
	all := sets.New[string]()
	for _, rule := range rules {
		for _, group := range rule.APIGroups {
			for _, resource := range rule.Resources {
				for _, verb := range rule.Verbs {
					all.Insert(verb + " " + resource + "." + group)
				}
			}
		}
	}
	return all
}
