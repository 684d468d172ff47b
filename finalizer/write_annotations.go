package finalizer

import (
	"maps"
	"slices"
)

// annotations are values to store, by key. An empty value removes the key.
type annotations map[string]string

// patch tests each old value, so that it overwrites nothing that it has not seen.
func (a annotations) patch(obj Object) []operation {
	have := obj.GetAnnotations()
	var ops []operation
	for _, key := range slices.Sorted(maps.Keys(a)) {
		path := annotationsPath + "/" + pointerEscaper.Replace(key)
		switch old, found := have[key]; {
		case found && a[key] == "":
			ops = append(ops, testEqual(path, old), operation{Op: "remove", Path: path})
		case found:
			ops = append(ops, testEqual(path, old), set(path, a[key]))
		case a[key] != "":
			ops = append(ops, set(path, a[key]))
		}
	}
	if len(ops) > 0 && len(have) == 0 && !encodesEmpty(obj, have != nil) {
		ops = slices.Insert(ops, 0, testAbsent(annotationsPath), set(annotationsPath, map[string]string{}))
	}
	return ops
}

func (a annotations) shownBy(obj Object) bool {
	have := obj.GetAnnotations()
	for key, want := range a {
		if have[key] != want {
			return false
		}
	}
	return true
}

// testVersion fails a patch if obj has changed in any way. Fakes may have no versions.
func testVersion(obj Object) []operation {
	if version := obj.GetResourceVersion(); version != "" {
		return []operation{testEqual(versionPath, version)}
	}
	return nil
}
