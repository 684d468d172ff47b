// Package record defines the annotation that marks a child as admitted.
//
// The format is stored on users' objects, so every later version must read it. Later
// versions may add fields, which this one ignores.
package record

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Admission says which parent a child was admitted under.
type Admission struct {
	// UID is the child's own, so that a restored or copied object, which has
	// a new one, does not inherit the admission.
	UID             types.UID `json:"uid"`
	ParentNamespace string    `json:"parentNamespace,omitempty"`
	ParentName      string    `json:"parentName"`
	ParentUID       types.UID `json:"parentUID"`
}

// Read returns the admission stored under the annotation key. A value that is
// malformed, or was written for another object, is ignored.
func Read(child metav1.Object, key string) (Admission, bool) {
	text, ok := child.GetAnnotations()[key]
	if !ok {
		return Admission{}, false
	}
	var a Admission
	if err := json.Unmarshal([]byte(text), &a); err != nil || a.UID != child.GetUID() || a.ParentName == "" {
		return Admission{}, false
	}
	return a, true
}

// Encode returns the annotation's value.
func (a Admission) Encode() string {
	text, _ := json.Marshal(a) // A struct of strings always encodes.
	return string(text)
}
