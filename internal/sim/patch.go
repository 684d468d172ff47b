package sim

import (
	"net/http"
	"reflect"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/safereconcile/safereconcile/internal/objects"
)

// A Memo remembers the results of patches. Servers that go through much the same
// history, one after another, can share one to skip most of their work.
type Memo map[memoKey]Object

type memoKey struct {
	goType     reflect.Type
	format     types.PatchType
	doc, patch string
}

const maxMemo = 10_000

// patched returns a patched copy of old.
func (t *table) patched(old Object, format types.PatchType, patch []byte) (Object, error) {
	doc, err := json.Marshal(old)
	if err != nil {
		return nil, err
	}
	key := memoKey{reflect.TypeOf(old), format, string(doc), string(patch)}
	if next, ok := t.Memo[key]; ok {
		return objects.Copy(next), nil
	}

	// The real server uses the same library.
	var ops jsonpatch.Patch
	switch format {
	case types.MergePatchType:
		doc, err = jsonpatch.MergePatch(doc, patch)
	case types.JSONPatchType:
		ops, err = jsonpatch.DecodePatch(patch)
	default:
		return nil, statusError(http.StatusUnsupportedMediaType, "the in-memory server takes only JSON patches and merge patches")
	}
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	next := t.blank()
	if doc, err = ops.Apply(doc); err != nil || decode(doc, next) != nil {
		return nil, statusError(http.StatusUnprocessableEntity, "") // The real server does not say what failed either.
	}
	if t.Memo != nil && len(t.Memo) < maxMemo {
		t.Memo[key] = objects.Copy(next)
	}
	return next, nil
}

func decode(doc []byte, into Object) error {
	if u, ok := into.(runtime.Unstructured); ok { // Its own decoder needs a kind, which a test's object may lack.
		content := map[string]any{}
		u.SetUnstructuredContent(content)
		return json.Unmarshal(doc, &content)
	}
	return json.Unmarshal(doc, into)
}
