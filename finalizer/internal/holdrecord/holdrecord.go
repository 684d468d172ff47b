// Package holdrecord defines the two annotations of a hold: the record on a user,
// and the mark on an object that is about to be released. docs/holds.md is their
// specification, and every later release must go on reading them.
package holdrecord

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"
)

const version = 1

// MarkKey returns the key of the mark. It differs from the record's, since one
// object can be both a user and used.
func MarkKey(hold string) string { return "releasing." + hold }

// A Ref identifies a used object.
type Ref struct {
	Namespace string    `json:"namespace,omitempty"`
	Name      string    `json:"name"`
	UID       types.UID `json:"uid"`
}

// RefTo returns the identity of obj.
func RefTo(obj metav1.Object) Ref { return Ref{obj.GetNamespace(), obj.GetName(), obj.GetUID()} }

// Key returns the namespace and name.
func (r Ref) Key() types.NamespacedName {
	return types.NamespacedName{Namespace: r.Namespace, Name: r.Name}
}

// Find returns the first of refs that has the key.
func Find(refs []Ref, key types.NamespacedName) (Ref, bool) {
	if at := slices.IndexFunc(refs, func(r Ref) bool { return r.Key() == key }); at >= 0 {
		return refs[at], true
	}
	return Ref{}, false
}

// CheckKey says why no object of any kind can have the key, if that is so.
func CheckKey(key types.NamespacedName) error {
	switch {
	case key.Name == "":
		return errors.New("it has no name")
	case len(key.Name) > validation.DNS1123SubdomainMaxLength:
		return fmt.Errorf("its name is longer than %d bytes", validation.DNS1123SubdomainMaxLength)
	case key.Namespace != "" && len(validation.IsDNS1123Label(key.Namespace)) > 0:
		return errors.New("its namespace is not a valid one")
	}
	if problems := rest.IsValidPathSegmentName(key.Name); len(problems) > 0 {
		return fmt.Errorf("its name %s", problems[0])
	}
	return nil
}

// A Record says what one user holds.
type Record struct {
	// Held is in the order in which the objects were taken.
	Held []Ref `json:"held,omitempty"`
	// Refused are objects that were terminating before the user could take them.
	// They do not wait for it.
	Refused []Ref `json:"refused,omitempty"`
}

type stored struct {
	Version int `json:"version"`
	// UID is the user's own, so that a restored or copied object, which has a
	// new one, inherits nothing.
	UID types.UID `json:"uid"`
	Record
}

// Read returns the record of a hold. A value that is malformed, or was written
// for another object, reads as empty. One of a later version is an error, beside
// which the Record has what this version understands.
func Read(user metav1.Object, hold string) (Record, error) {
	text, found := user.GetAnnotations()[hold]
	if !found {
		return Record{}, nil
	}
	var s stored
	if err := json.Unmarshal([]byte(text), &s); err != nil || s.UID != user.GetUID() || s.Version < version {
		return Record{}, nil
	}
	impossible := func(r Ref) bool { return CheckKey(r.Key()) != nil }
	record := Record{slices.DeleteFunc(s.Held, impossible), slices.DeleteFunc(s.Refused, impossible)}
	if s.Version > version {
		return record, fmt.Errorf("the annotation %s has format %d, and this controller knows only %d: run the newer one", hold, s.Version, version)
	}
	return record, nil
}

// Equal reports whether two records say the same.
func (r Record) Equal(other Record) bool {
	return slices.Equal(r.Held, other.Held) && slices.Equal(r.Refused, other.Refused)
}

// Encode returns the annotation's value, or "" if there is nothing to record.
func (r Record) Encode(user types.UID) string {
	if r.Equal(Record{}) {
		return ""
	}
	text, _ := json.Marshal(stored{version, user, r}) // Strings and numbers always encode.
	return string(text)
}
