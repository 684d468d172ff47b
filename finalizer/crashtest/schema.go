package crashtest

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// field is what a CRD's schema says about one place in an object.
type field struct {
	Type, Format, Pattern       string
	Properties                  map[string]*field
	Items, AdditionalProperties *field
	Required                    []string
	Enum                        []any
	Default, Minimum, Maximum   any
	IntOrString                 bool `json:"x-kubernetes-int-or-string"`

	given  []any // The values from WithValues.
	wanted bool  // WithValues names this field, or one inside it.
}

// schemaOf returns the fields that a resource's users write, and adds those that WithValues names.
// A built-in kind has no CRD, so it gets only the fields from WithValues.
func (s *sweep) schemaOf(resource schema.GroupVersionResource) (*field, error) {
	definitions := schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}
	found, err := s.read(ref{definitions, "", resource.GroupResource().String()})
	root := &field{}
	for _, stored := range found {
		var crd struct {
			Spec struct {
				Versions []struct {
					Name   string
					Schema struct{ OpenAPIV3Schema *field }
				}
			}
		}
		data, _ := stored.MarshalJSON()
		_ = json.Unmarshal(data, &crd) // Only "additionalProperties: true" does not fit, and it says nothing.
		for _, version := range crd.Spec.Versions {
			if version.Name == resource.Version {
				root = version.Schema.OpenAPIV3Schema
			}
		}
	}
	maps.DeleteFunc(root.Properties, func(name string, _ *field) bool {
		return slices.Contains([]string{"apiVersion", "kind", "metadata", "status"}, name)
	})
	for path, values := range s.values {
		at := root
		for _, name := range strings.Split(path, ".") {
			at = cmp.Or(at.Items, at)
			at = at.property(name, &field{})
			at.wanted = true
		}
		at.given = values
	}
	return root, err
}

// property returns the field with that name inside f. If there is none, it adds fallback under that name.
func (f *field) property(name string, fallback *field) *field {
	if f.Properties == nil {
		f.Type, f.Properties = "object", map[string]*field{}
	}
	f.Properties[name] = cmp.Or(f.Properties[name], fallback)
	return f.Properties[name]
}
