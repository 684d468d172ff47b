// Package holdrecord defines the annotations of a hold. docs/holds.md is their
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

// A hold's name is the key of the record on a user. Its other annotations have
// these prefixes, since one object can be both a user and used.
const (
	// MarkPrefix is for the token on a used object that is about to be released.
	MarkPrefix = "releasing."
	// NamespacesPrefix is for the namespaces of a used object's users.
	NamespacesPrefix = "users."
	// PresetPrefix is for a user that was created with its finalizer.
	PresetPrefix = "preset."
	// UnusedPrefix is for the names that a user's owner tells cleanup to skip.
	UnusedPrefix = "unused."
)

// Presumed stands for the UID of an object that a user may have been provisioned
// with before it had its record.
const Presumed types.UID = "presumed"

// A Ref identifies a used object.
type Ref struct {
	Namespace string    `json:"namespace,omitempty"`
	Name      string    `json:"name"`
	UID       types.UID `json:"uid"`
}

// RefTo returns the identity of obj.
func RefTo(obj metav1.Object) Ref { return Ref{obj.GetNamespace(), obj.GetName(), obj.GetUID()} }

// IsPresumed reports whether the entry's UID is Presumed.
func (r Ref) IsPresumed() bool { return r.UID == Presumed }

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

// CheckKey returns an error if no object of any kind can have the key.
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

// A Record says what one user holds. An empty record proves that the user was never
// provisioned with any object. A missing record proves nothing.
type Record struct {
	// Held is in the order in which the objects were taken.
	Held []Ref `json:"held,omitempty"`
	// Refused are objects that were terminating before the user could take them.
	// They do not wait for it.
	Refused []Ref `json:"refused,omitempty"`
}

type stored struct {
	Version int `json:"version"`
	// UID is the user's own, which tells a restored or copied object from the original.
	UID types.UID `json:"uid"`
	Record
}

// Read returns the record of a hold. isOwn is false if the value is absent or
// malformed, or was written for another object. A record of a later version is an
// error, and the Record then has the fields that this version understands.
func Read(user metav1.Object, hold string) (record Record, isOwn bool, err error) {
	var s stored
	if json.Unmarshal([]byte(user.GetAnnotations()[hold]), &s) != nil || s.Version < version {
		return Record{}, false, nil
	}
	s.Held = slices.DeleteFunc(s.Held, func(r Ref) bool { return CheckKey(r.Key()) != nil })
	isOwn = s.UID == user.GetUID()
	if isOwn && s.Version > version {
		err = fmt.Errorf("the annotation %s has format %d, and this controller knows only %d: run the newer one", hold, s.Version, version)
	}
	return s.Record, isOwn, err
}

// Equal reports whether two records say the same.
func (r Record) Equal(other Record) bool {
	return slices.Equal(r.Held, other.Held) && slices.Equal(r.Refused, other.Refused)
}

// Encode returns the annotation's value.
func (r Record) Encode(user types.UID) string {
	text, _ := json.Marshal(stored{version, user, r}) // Strings and numbers always encode.
	return string(text)
}
