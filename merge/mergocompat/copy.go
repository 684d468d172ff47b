package mergocompat

import (
	"fmt"
	"reflect"
	"slices"
	"sync"

	"github.com/safereconcile/safereconcile/merge/internal/fieldpath"
	"github.com/safereconcile/safereconcile/merge/internal/schema"
	"github.com/safereconcile/safereconcile/merge/internal/tree"
)

// copyOf makes a deep copy for mergo to work on. It does not copy handles. It notes
// their types, so that the transformers keep mergo from writing to them.
func (r *rules) copyOf(argument string, v reflect.Value) (reflect.Value, error) {
	out, err := tree.Copy(v, r.entered, r.share)
	if err != nil {
		return out, fmt.Errorf("mergocompat: copying %s: %v", argument, err)
	}
	return out, nil
}

// share reports whether v is a handle, and refuses a struct that a copy would damage.
// A struct that is part of dst itself is not damaged, since assign keeps its unexported fields.
func (r *rules) share(v reflect.Value, atTop bool) (bool, error) {
	switch v.Kind() {
	case reflect.Interface:
		if v.Elem().Kind() == reflect.Struct {
			return r.share(v.Elem(), false)
		}
		return r.isHandle(v.Elem(), v.NumMethod() > 0), nil
	case reflect.Struct:
		if embedded := schema.TypeOf(v.Type()).Unreachable; embedded != nil && embedded.Type.Kind() == reflect.Pointer && !v.FieldByIndex(embedded.Index).IsNil() {
			return false, fieldpath.Errorf("the embedded %s is unexported and cannot be copied; export it, or embed it by value", embedded.Type)
		}
		if name := lostField(v); name != "" && !atTop {
			return false, fieldpath.InField(fieldpath.Errorf("%s holds a lock, so a copy would lose this unexported field; set that value after the merge", v.Type()), name)
		}
	}
	return r.isHandle(v, false), nil
}

// isHandle reports whether v points to something that must not be copied.
// service says that v is held in an interface that has methods.
func (r *rules) isHandle(v reflect.Value, service bool) bool {
	if v.Kind() != reflect.Pointer || v.Elem().Kind() != reflect.Struct {
		return false
	}
	t, g := v.Type(), schema.TypeOf(v.Type().Elem())
	if r.usersFor(t) != nil || r.usersFor(g.Type) != nil {
		return false // The transformer would write to the original.
	}
	if isOpaque(g) || service && (g.HasLock || g.Skipped != nil) && !isMessage(g) && (len(g.CopyMethods) == 0 || g.CopyMethods[0].Name != "DeepCopyInto") || lostField(v.Elem()) != "" {
		r.handles[t] = true
		return true
	}
	return false
}

// isOpaque reports whether a struct has only unexported fields, and no sign of being data.
func isOpaque(g *schema.GoType) bool {
	return len(g.Fields) == 0 && g.Size() > 0 && !g.Decodes && !isMessage(g) && len(g.CopyMethods) == 0
}

// isMessage reports whether g is a protobuf message. A copy does not need its unexported fields.
func isMessage(g *schema.GoType) bool {
	return reflect.New(g.Type).MethodByName("ProtoReflect").IsValid()
}

// lostField names a field of v with unexported state that a copy would lack, or returns "".
func lostField(v reflect.Value) string {
	if g := schema.TypeOf(v.Type()); g.HasLock && !g.Whole && !isMessage(g) {
		for _, f := range g.Direct {
			if field := v.FieldByIndex(f.Index); f.IsExported() && lostField(field) != "" || !f.IsExported() && hasState(field) {
				return f.JSONName
			}
		}
	}
	return ""
}

// hasState reports whether v holds anything besides locks and zeros.
func hasState(v reflect.Value) bool {
	if v.Kind() != reflect.Struct {
		return !v.IsZero()
	}
	isLock := v.Type().PkgPath() == "sync" && v.Type() != reflect.TypeFor[sync.Map]()
	return !isLock && slices.ContainsFunc(schema.TypeOf(v.Type()).Direct, func(f *schema.GoField) bool { return hasState(v.FieldByIndex(f.Index)) })
}
