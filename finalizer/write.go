package finalizer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/safereconcile/safereconcile/finalizer/internal/backend"
)

// maxAttempts bounds the writes for one change. A retry means that another
// writer got in first, so a few more than the usual number of owners is enough.
const maxAttempts = 8

const (
	uidPath         = "/metadata/uid"
	versionPath     = "/metadata/resourceVersion"
	ownersPath      = "/metadata/ownerReferences"
	finalizersPath  = "/metadata/finalizers"
	deletionPath    = "/metadata/deletionTimestamp"
	generationPath  = "/metadata/generation"
	annotationsPath = "/metadata/annotations"
)

// operation is one element of a JSON patch (RFC 6902).
type operation struct {
	Op    string          `json:"op"`
	Path  string          `json:"path"`
	Value json.RawMessage `json:"value,omitempty"`
}

type patchValue interface {
	~string | int64 | []string | map[string]string
}

func withValue[V patchValue](op, path string, value V) operation {
	encoded, _ := json.Marshal(value) // Every patchValue encodes.
	return operation{op, path, encoded}
}

func testEqual[V patchValue](path string, value V) operation { return withValue("test", path, value) }
func set[V patchValue](path string, value V) operation       { return withValue("add", path, value) }
func testAbsent(path string) operation                       { return operation{"test", path, json.RawMessage("null")} }

var pointerEscaper = strings.NewReplacer("~", "~0", "/", "~1")

// A change is an edit that can be planned again for each state of an object.
type change[T Object] struct {
	// plan returns the patch for an object, which is empty if none is needed.
	plan func(T) ([]operation, error)
	// shows reports whether the server's reply has the change.
	shows func(T) bool
}

var errUndone = errors.New("the patch was accepted and had no effect: check for a mutating webhook that undoes it")

// write makes a change to obj, guarded by obj's UID, and returns the newest copy
// it has seen.
//
// A failed test looks like a validation error or a webhook's denial, and on
// fake clients like anything, so the error is never interpreted. Instead the
// object is read again, and only a plan that now differs is worth a retry.
func write[T Object](ctx context.Context, calls backend.Calls[T], obj T, c change[T]) (newest T, wrote bool, err error) {
	id := refTo(obj)
	guard := testEqual(uidPath, id.uid)
	if id.uid == "" {
		guard = testAbsent(uidPath)
	}

	var refused []operation
	var refusal error
	for attempt := 0; ; attempt++ {
		ops, err := c.plan(obj)
		switch {
		case err != nil || len(ops) == 0:
			return obj, false, err
		case reflect.DeepEqual(ops, refused):
			return obj, false, fmt.Errorf("patching: %w", refusal)
		case attempt == maxAttempts:
			return obj, false, fmt.Errorf("patching: other writers got in first %d times: %w", maxAttempts, refusal)
		}
		patch, err := json.Marshal(slices.Insert(slices.Clone(ops), 0, guard))
		if err != nil {
			return obj, false, err
		}
		patched, err := calls.Patch(ctx, id.key, patch)
		if err == nil && !c.shows(patched) {
			return patched, false, errUndone
		}
		if err == nil {
			return patched, true, nil
		}
		refused, refusal = ops, err

		live, err := reread(ctx, calls, id)
		if isFinished(err) {
			return obj, false, err
		}
		if err != nil {
			return obj, false, fmt.Errorf("patching: %w; then %s", refusal, err.Error())
		}
		obj = live
	}
}

// encodesEmpty reports whether an empty list or map is present in obj's JSON.
// The API server and typed objects drop it; unstructured fakes keep it.
func encodesEmpty(obj Object, nonNil bool) bool {
	_, unstructured := obj.(runtime.Unstructured)
	return unstructured && nonNil
}
