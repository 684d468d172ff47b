package sim

import (
	"encoding/json"
	"fmt"
	"net/http"
	"reflect"
	"slices"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/safereconcile/safereconcile/internal/objects"
)

func (t *table) patch(key types.NamespacedName, format types.PatchType, patch []byte, subresources []string) (Object, error) {
	toStatus := slices.Equal(subresources, []string{"status"})
	switch {
	case format != types.JSONPatchType && format != types.MergePatchType:
		return nil, apierrors.NewGenericServerResponse(http.StatusUnsupportedMediaType, "patch", t.resource, key.Name,
			fmt.Sprintf("the in-memory server takes JSON patches and merge patches, not %q", format), 0, false)
	case len(subresources) > 0 && !toStatus:
		return nil, apierrors.NewNotFound(t.resource, key.Name)
	}
	old, err := t.get(key)
	if err != nil {
		return nil, err
	}
	next, err := t.patched(old, format, patch)
	switch {
	case err != nil:
		return nil, err
	case toStatus:
		return t.updateStatus(old, next)
	}
	return t.update(old, withStatusOf(next, old))
}

// A Memo remembers what patches made of objects. Servers that go through much
// the same history, one after another, can share one to skip most of their work.
type Memo map[memoKey]Object

type memoKey struct {
	goType     reflect.Type
	format     types.PatchType
	doc, patch string
}

const maxMemo = 10_000

// SetMemo makes the server use memo, which no other server may use at the same time.
func (s *Server) SetMemo(memo Memo) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.memo = memo
}

func (t *table) patched(old Object, format types.PatchType, patch []byte) (Object, error) {
	doc, err := json.Marshal(old)
	if err != nil {
		return nil, apierrors.NewInternalError(err)
	}
	key := memoKey{reflect.TypeOf(old), format, string(doc), string(patch)}
	if next, ok := t.memo[key]; ok {
		return objects.Copy(next), nil
	}
	if doc, err = apply(doc, format, patch); err != nil {
		return nil, err
	}
	next, err := t.decode(doc)
	if err != nil {
		return nil, patchRefused()
	}
	if t.memo != nil && len(t.memo) < maxMemo {
		t.memo[key] = objects.Copy(next)
	}
	return next, nil
}

// apply uses the same library as the real server.
func apply(doc []byte, format types.PatchType, patch []byte) ([]byte, error) {
	if format == types.MergePatchType {
		doc, err := jsonpatch.MergePatch(doc, patch)
		if err != nil {
			return nil, apierrors.NewBadRequest(err.Error())
		}
		return doc, nil
	}
	ops, err := jsonpatch.DecodePatch(patch)
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	if doc, err = ops.Apply(doc); err != nil {
		return nil, patchRefused()
	}
	return doc, nil
}

func (t *table) decode(doc []byte) (Object, error) {
	obj := t.blank()
	u, ok := obj.(runtime.Unstructured)
	if !ok {
		return obj, utiljson.Unmarshal(doc, obj)
	}
	// Its own decoder insists on a kind, which a test's object may lack.
	var content map[string]any
	err := utiljson.Unmarshal(doc, &content)
	u.SetUnstructuredContent(content)
	return obj, err
}

// patchRefused is a 422 that, like the real one, does not say what failed.
func patchRefused() error {
	return apierrors.NewGenericServerResponse(http.StatusUnprocessableEntity, "", schema.GroupResource{}, "", "", 0, false)
}
