package holdrecord

import (
	"cmp"
	"encoding/json"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Anywhere is the entry of Namespaces for users whose namespace is not recorded.
const Anywhere = "*"

// maxNamespaces bounds the annotation. A list that long stands for every namespace.
const maxNamespaces = 500

// Namespaces are those of the users that have taken an object since it got the hold.
// They are stored on the used object, where a user in another namespace cannot write.
type Namespaces []string

type storedNamespaces struct {
	Version    int        `json:"version"`
	Namespaces Namespaces `json:"namespaces"`
}

// ReadNamespaces returns only Anywhere for a hold that was stored without them.
func ReadNamespaces(used metav1.Object, hold string) Namespaces {
	var s storedNamespaces
	err := json.Unmarshal([]byte(used.GetAnnotations()[NamespacesPrefix+hold]), &s)
	if err != nil || s.Version != version || len(s.Namespaces) == 0 {
		return Namespaces{Anywhere}
	}
	return s.Namespaces
}

// Has reports whether a user in the namespace is known to have taken the object.
// A cluster-scoped user, whose namespace is empty, counts as being Anywhere.
func (n Namespaces) Has(namespace string) bool {
	return slices.Contains(n, cmp.Or(namespace, Anywhere))
}

// IsOpen reports whether there may be users in other namespaces too.
func (n Namespaces) IsOpen() bool { return n.Has(Anywhere) || len(n) >= maxNamespaces }

// Lacks reports whether a user in the namespace must add that namespace before it relies on the hold.
func (n Namespaces) Lacks(namespace, usedNamespace string) bool {
	return !n.Has(namespace) && len(n) < maxNamespaces && (namespace != usedNamespace || !n.IsOpen())
}

// Encode returns the annotation's value.
func (n Namespaces) Encode() string {
	text, _ := json.Marshal(storedNamespaces{version, slices.Sorted(slices.Values(n))}) // Strings and numbers always encode.
	return string(text)
}
