package sim

import (
	"encoding/json"
	"net/http"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	utiljson "k8s.io/apimachinery/pkg/util/json"
)

func (t *table) patch(key types.NamespacedName, patch []byte) (Object, error) {
	old, err := t.get(key)
	if err != nil {
		return nil, err
	}
	next, err := t.patchDocument(old, patch)
	if err != nil {
		return nil, err
	}
	return t.update(old, withStatusOf(next, old))
}

// patchDocument uses the real server's JSON patch library.
func (t *table) patchDocument(old Object, patch []byte) (Object, error) {
	ops, err := jsonpatch.DecodePatch(patch)
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	doc, err := json.Marshal(old)
	if err != nil {
		return nil, apierrors.NewInternalError(err)
	}
	if doc, err = ops.Apply(doc); err != nil {
		return nil, patchRefused()
	}
	next := t.blank()
	if u, ok := next.(runtime.Unstructured); ok {
		// Its own decoder insists on a kind, which a test's object may lack.
		var content map[string]any
		err = utiljson.Unmarshal(doc, &content)
		u.SetUnstructuredContent(content)
	} else {
		err = utiljson.Unmarshal(doc, next)
	}
	if err != nil {
		return nil, patchRefused()
	}
	return next, nil
}

// patchRefused is a 422 that, like the real one, does not say what failed.
func patchRefused() error {
	return apierrors.NewGenericServerResponse(http.StatusUnprocessableEntity, "", schema.GroupResource{}, "", "", 0, false)
}
