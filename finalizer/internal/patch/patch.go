// Package patch changes an object's finalizers and annotations. It sends a JSON patch
// that first tests the object's UID and every value that it overwrites.
//
// No other kind of write is safe here:
//
//   - A merge patch replaces the list of finalizers, and so drops entries that others have just added.
//   - An update conflicts with every status write.
//   - Server-side apply re-creates a deleted object. It also cannot remove an entry that
//     was set when the object was created.
//
// A reply is not taken at its word:
//
//   - A reply that lacks the change is an error. A mutating webhook may have undone the patch.
//   - A 404 means that the object is deleted only if it names the object: see backend.IsGone.
//   - A webhook's denial can have any code, so a 409 need not be a conflict. Only reading
//     the object again shows whether another writer came first.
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

	"github.com/safereconcile/safereconcile/finalizer/internal/backend"
	"github.com/safereconcile/safereconcile/internal/objects"
)

// maxAttempts bounds the writes for one change. A retry means that another writer came
// first, so it only has to exceed the usual number of finalizers on an object.
const maxAttempts = 8

// An Edit is the metadata that an object should have.
type Edit struct {
	// Finalizers starts as the object's own list. Replace it; do not change it in place.
	Finalizers []string
	// Annotations starts empty. An empty value removes the key.
	Annotations map[string]string
	// IfUnchanged makes the patch fail if the object has changed in any way.
	IfUnchanged bool
}

// A Plan fills in the Edit for one state of an object.
type Plan[T objects.Object] func(obj T, edit *Edit) error

// Apply makes the planned change, and returns the newest copy of obj that it has seen.
// It sends nothing if the plan changes nothing. If the object no longer exists, the
// error is backend.ErrFinished.
//
// A failed test looks like a validation error or a webhook's denial, so the error is
// never interpreted. Instead the object is read and planned again, and the patch is
// sent again only if it now differs.
func Apply[T objects.Object](ctx context.Context, calls backend.Calls[T], obj T, plan Plan[T]) (newest T, wrote bool, err error) {
	var refused []byte
	var refusal error
	for attempt := 0; ; attempt++ {
		edit := Edit{Finalizers: obj.GetFinalizers(), Annotations: map[string]string{}}
		if err := plan(obj, &edit); err != nil || edit.isDone(obj, obj) && slices.Equal(edit.Finalizers, obj.GetFinalizers()) {
			return obj, false, err
		}
		patch := edit.encode(obj)
		switch {
		case bytes.Equal(patch, refused):
			return obj, false, fmt.Errorf("patching: %w", refusal)
		case attempt == maxAttempts:
			return obj, false, fmt.Errorf("patching: other writers got in first %d times: %w", maxAttempts, refusal)
		}
		reply, err := calls.Patch(ctx, objects.Key(obj), patch)
		if err == nil {
			if !edit.isDone(obj, reply) {
				err = errors.New("the patch was accepted and had no effect: check for a mutating webhook that undoes it")
			}
			return calls.WithKind(reply), err == nil, err
		}
		refused, refusal = patch, err

		if obj, err = calls.Reread(ctx, obj); err == backend.ErrFinished {
			return obj, false, err
		} else if err != nil {
			return obj, false, fmt.Errorf("patching: %w; then %s", refusal, err.Error())
		}
	}
}

// isDone reports whether after has the Edit's annotations, and whether the finalizers
// that the Edit adds to or removes from before have been added or removed.
func (e Edit) isDone(before, after objects.Object) bool {
	have := after.GetAnnotations()
	for key, want := range e.Annotations {
		if value, found := have[key]; value != want || found && want == "" {
			return false
		}
	}
	return !slices.ContainsFunc(slices.Concat(e.Finalizers, before.GetFinalizers()), func(name string) bool {
		wanted := slices.Contains(e.Finalizers, name)
		return wanted != slices.Contains(before.GetFinalizers(), name) && wanted != slices.Contains(after.GetFinalizers(), name)
	})
}

func (e Edit) encode(obj objects.Object) []byte {
	var ops operations
	ops.test("uid", obj.GetUID(), obj.GetUID() != "")
	if version := obj.GetResourceVersion(); e.IfUnchanged && version != "" { // Fake clients may set no version.
		ops.test("resourceVersion", version, true)
	}
	// The API server and typed objects drop an empty list or map. Fake clients keep it in unstructured ones.
	_, keepsEmpty := obj.(runtime.Unstructured)

	// Testing the whole list and then writing the whole list can neither drop
	// another owner's entry nor conflict with a status writer.
	if have := obj.GetFinalizers(); !slices.Equal(have, e.Finalizers) {
		if slices.ContainsFunc(e.Finalizers, func(name string) bool { return !slices.Contains(have, name) }) {
			ops.test("deletionTimestamp", nil, false) // The API server checks this itself, and fake clients do not.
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
		path := "annotations/" + strings.ReplaceAll(key, "/", "~1") // A key cannot contain a tilde.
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
