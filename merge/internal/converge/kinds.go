package converge

import (
	"encoding/base64"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/safereconcile/safereconcile/merge/internal/fieldpath"
	"github.com/safereconcile/safereconcile/merge/internal/tree"
)

// builtinGroups are the API server's own groups that have a dot in their name.
// Others that end in .k8s.io, such as Gateway API's, are CRDs.
var builtinGroups = sets.New("admissionregistration", "apiextensions", "apiregistration", "certificates", "coordination", "discovery", "events",
	"flowcontrol.apiserver", "internal.apiserver", "networking", "node", "rbac.authorization", "resource", "scheduling", "storage", "storagemigration")

func isBuiltinGroup(apiVersion string) bool {
	group, _, _ := strings.Cut(apiVersion, "/")
	name, isKubernetes := strings.CutSuffix(group, ".k8s.io")
	return group != "" && !strings.Contains(group, ".") || isKubernetes && builtinGroups.Has(name)
}

// addImpliedFields rewrites a desired object to say what it implies for its kind.
func (p place) addImpliedFields(want *tree.Node) error {
	switch spec := want.Get("spec"); {
	case p.Is("core.Secret"):
		return foldStringData(want)
	case p.Is("rbac.ClusterRole") && want.Has("aggregationRule") && !want.Has("rules"):
		want.Delete("rules") // Kubernetes fills them in.
	case p.Is("networking.NetworkPolicy") && is(spec, tree.Object):
		// A direction without rules denies all traffic.
		directions := texts(spec.Get("policyTypes"))
		if directions == nil {
			spec.Delete("policyTypes") // The server fills in an empty list too.
			directions = []string{"Ingress"}
		}
		for _, direction := range directions {
			if name := strings.ToLower(direction); !spec.Has(name) {
				spec.Set(name, newList())
			}
		}
	}
	return nil
}

// keepDirections is for a desired NetworkPolicy without policyTypes. The server derives them
// from the rules only while there are none. If live lacks a direction that want implies, all
// traffic in that direction is allowed, so keepDirections adds it.
func (p place) keepDirections(s versions) {
	spec, directions := s.want.Get("spec"), texts(s.live.Get("spec", "policyTypes"))
	if !p.Is("networking.NetworkPolicy") || !is(spec, tree.Object) || spec.Has("policyTypes") || directions == nil {
		return
	}
	if s.last.Get("spec", "policyTypes") != nil && !s.owners.child("f:spec").child("f:policyTypes").include(others) {
		return // Sync removes the directions that desired has dropped, and the server derives new ones.
	}
	lacksIngress, lacksEgress := !slices.Contains(directions, "Ingress"), spec.Has("egress") && !slices.Contains(directions, "Egress")
	if lacksIngress || lacksEgress {
		spec.Set("policyTypes", textList([]string{"Ingress", "Egress"})) // live already has the other direction.
	}
}

// foldStringData moves a Secret's stringData into its data, as the server would.
func foldStringData(secret *tree.Node) error {
	for _, value := range secret.Get("stringData").Children() {
		if value.IsString() {
			child(secret, "data").Set(value.Name, tree.NewLeaf(base64.StdEncoding.EncodeToString([]byte(value.Text()))))
		} else if value.Kind != tree.Null {
			return fieldpath.In(fieldpath.Errorf("this is not a string; put it in quotes"), fieldpath.Field("stringData"), fieldpath.Field(value.Name))
		}
	}
	secret.DeleteFunc(func(field *tree.Node) bool { return field.Name == "stringData" && field.Kind == tree.Object })
	return nil
}
