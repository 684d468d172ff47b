// Package patch changes an object's finalizers and annotations with a JSON patch
// that first tests the object's UID and all that it overwrites.
package patch

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/safereconcile/safereconcile/internal/objects"
)

// maxAttempts bounds the writes for one change. A retry means that another
// writer got in first, so a few more than the usual number of owners is enough.
const maxAttempts = 8

// ErrFinished means that the object is gone, replaced or no longer ours to act on.
var ErrFinished = errors.New("nothing is left to do")

// An Edit is the metadata that an object should have.
type Edit struct {
	// Finalizers starts as the object's own list. Replace it; do not change it in place.
	Finalizers []string
	// Annotations starts empty. An empty value removes the key.
	Annotations map[string]string
	// IfUnchanged fails the patch if the object has changed in any way.
	IfUnchanged bool
}

// A Plan fills in the Edit for one state of an object.
type Plan[T objects.Object] func(obj T, edit *Edit) error

// Apply makes the planned change, if it is one, and returns the newest copy of obj
// that it has seen. reread returns the live object or ErrFinished.
//
// A failed test looks like a validation error or a webhook's denial, so the error
// is never interpreted. Instead the object is read again, and only a patch that
// now differs is worth a retry.
func Apply[T objects.Object](ctx context.Context, obj T, plan Plan[T],
	send func(context.Context, types.NamespacedName, []byte) (T, error), reread func() (T, error),
) (newest T, wrote bool, err error) {
	var refused []byte
	var refusal error
	for attempt := 0; ; attempt++ {
		edit := Edit{Finalizers: obj.GetFinalizers(), Annotations: map[string]string{}}
		if err := plan(obj, &edit); err != nil || !edit.Changes(obj) {
			return obj, false, err
		}
		patch := edit.encode(obj)
		switch {
		case bytes.Equal(patch, refused):
			return obj, false, fmt.Errorf("patching: %w", refusal)
		case attempt == maxAttempts:
			return obj, false, fmt.Errorf("patching: other writers got in first %d times: %w", maxAttempts, refusal)
		}
		patched, err := send(ctx, objects.Key(obj), patch)
		if err == nil && !edit.shows(obj, patched) {
			return patched, false, errors.New("the patch was accepted and had no effect: check for a mutating webhook that undoes it")
		}
		if err == nil {
			return patched, true, nil
		}
		refused, refusal = patch, err

		live, err := reread()
		if err == ErrFinished {
			return obj, false, err
		}
		if err != nil {
			return obj, false, fmt.Errorf("patching: %w; then %s", refusal, err.Error())
		}
		obj = live
	}
}

// Changes reports whether the Edit needs a request.
func (e Edit) Changes(obj objects.Object) bool {
	return !slices.Equal(e.Finalizers, obj.GetFinalizers()) || !e.annotates(obj)
}

// annotates reports whether obj has the annotations that the Edit asks for.
func (e Edit) annotates(obj objects.Object) bool {
	have := obj.GetAnnotations()
	for key, want := range e.Annotations {
		if value, found := have[key]; value != want || found && want == "" {
			return false
		}
	}
	return true
}

// shows reports whether the server's reply has all that the Edit changed.
func (e Edit) shows(before, reply objects.Object) bool {
	undone := func(name string) bool {
		wanted := slices.Contains(e.Finalizers, name)
		return wanted != slices.Contains(before.GetFinalizers(), name) && wanted != slices.Contains(reply.GetFinalizers(), name)
	}
	return e.annotates(reply) && !slices.ContainsFunc(slices.Concat(e.Finalizers, before.GetFinalizers()), undone)
}

func (e Edit) encode(obj objects.Object) []byte {
	var ops operations
	ops.test("uid", obj.GetUID(), obj.GetUID() != "")
	if version := obj.GetResourceVersion(); e.IfUnchanged && version != "" { // Fakes may have neither.
		ops.test("resourceVersion", version, true)
	}
	// The API server and typed objects drop an empty list or map; unstructured fakes keep it.
	_, keepsEmpty := obj.(runtime.Unstructured)

	// Testing the whole list and then writing the whole list can neither drop
	// another owner's entry nor conflict with a status writer.
	if have := obj.GetFinalizers(); !slices.Equal(have, e.Finalizers) {
		if slices.ContainsFunc(e.Finalizers, func(name string) bool { return !slices.Contains(have, name) }) {
			ops.test("deletionTimestamp", nil, false) // The server checks this itself; fakes do not.
		}
		ops.test("finalizers", have, len(have) > 0 || keepsEmpty && have != nil)
		ops.set("finalizers", e.Finalizers, len(e.Finalizers) > 0)
	}

	have := obj.GetAnnotations()
	if len(have) == 0 && len(e.Annotations) > 0 && (!keepsEmpty || have == nil) {
		ops.test("annotations", nil, false)
		ops.set("annotations", struct{}{}, true)
	}
	for _, key := range slices.Sorted(maps.Keys(e.Annotations)) {
		path := "annotations/" + strings.ReplaceAll(key, "/", "~1") // A key cannot hold a tilde.
		old, found := have[key]
		ops.test(path, old, found)
		if want := e.Annotations[key]; found || want != "" {
			ops.set(path, want, want != "")
		}
	}
	return ops.encode()
}

// RemoveOwner returns the patch that removes one ownerReference from one version of an object.
func RemoveOwner(uid types.UID, resourceVersion string, position int) []byte {
	var ops operations
	ops.test("uid", uid, true)
	ops.test("resourceVersion", resourceVersion, true)
	ops.set(fmt.Sprint("ownerReferences/", position), nil, false)
	return ops.encode()
}

// operations are a JSON patch (RFC 6902) of an object's metadata.
type operations []operation

type operation struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value,omitempty"`
}

// test requires the field to have the value or, if present is false, to be absent.
func (o *operations) test(field string, value any, present bool) {
	if !present {
		value = json.RawMessage("null")
	}
	*o = append(*o, operation{"test", "/metadata/" + field, value})
}

// set stores the value or, if present is false, removes the field.
func (o *operations) set(field string, value any, present bool) {
	op := "add"
	if !present {
		op, value = "remove", nil
	}
	*o = append(*o, operation{op, "/metadata/" + field, value})
}

func (o operations) encode() []byte {
	patch, _ := json.Marshal(o) // The values are strings and lists of strings, which always encode.
	return patch
}
