// Package record defines the annotation that marks a child as admitted.
//
// The format lives on users' objects. Later versions may add fields, which
// this one ignores, and must go on reading the present ones.
package record

import (
	"encoding/json"
	"strings"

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
// malformed, or was written for another object, counts as none.
func Read(child metav1.Object, key string) (Admission, bool) {
	text, ok := child.GetAnnotations()[key]
	if !ok {
		return Admission{}, false
	}
	a, ok := decode(text)
	if !ok || a.UID != child.GetUID() || a.ParentName == "" {
		return Admission{}, false
	}
	return a, true
}

// decode runs at every event and reconcile of a child, so it spares the usual
// value a JSON decoder.
func decode(text string) (Admission, bool) {
	if a, ok := decodePlain(text); ok {
		return a, true
	}
	var a Admission
	err := json.Unmarshal([]byte(text), &a)
	return a, err == nil
}

// decodePlain knows only what Encode makes of ASCII that needs no escapes.
func decodePlain(text string) (Admission, bool) {
	uid, text, hasUID := cutPlain(text, `{"uid":"`)
	namespace, text, _ := cutPlain(text, `,"parentNamespace":"`)
	name, text, hasName := cutPlain(text, `,"parentName":"`)
	parentUID, text, hasParentUID := cutPlain(text, `,"parentUID":"`)
	a := Admission{UID: types.UID(uid), ParentNamespace: namespace, ParentName: name, ParentUID: types.UID(parentUID)}
	return a, hasUID && hasName && hasParentUID && text == "}"
}

// cutPlain takes opening, a value and its closing quote off text, or else nothing.
func cutPlain(text, opening string) (value, rest string, ok bool) {
	rest, ok = strings.CutPrefix(text, opening)
	for i := 0; ok && i < len(rest); i++ {
		c := rest[i]
		if c == '"' {
			return rest[:i], rest[i+1:], true
		}
		ok = ' ' <= c && c <= '~' && c != '\\'
	}
	return "", text, false
}

// Encode returns the annotation's value.
func (a Admission) Encode() string {
	text, _ := json.Marshal(a) // A struct of strings always encodes.
	return string(text)
}
