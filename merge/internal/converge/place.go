package converge

import (
	"reflect"
	"slices"
	"sync"

	"github.com/safereconcile/safereconcile/merge/internal/schema"
	"github.com/safereconcile/safereconcile/merge/internal/tree"
)

// place is one position in an object, and how a value there merges.
type place struct {
	*schema.Schema
	name  string // of the field or map entry
	depth int    // 1 for spec or data

	parentType string // the struct that declares the field, like core.EnvVar, if it is Kubernetes' own
	pointer    bool
	omitEmpty  bool // The Go type that the server or the kind's controller uses may drop a zero here.

	keys   []string // of a list that merges by entry; a set has one that is empty
	atomic bool
	chosen bool // keys and atomic come from the user's option or tag

	inStringMap    bool
	inChosenAtomic bool // within a value that the user has made atomic
	inBuiltinGroup bool // The server keeps the whole object in a Go type.
}

func (p place) below(s *schema.Schema) place {
	at := place{
		Schema: s, depth: p.depth + 1, omitEmpty: p.inBuiltinGroup && s.Kind == schema.Any,
		atomic: s.Atomic || s.Replace || s.Kind == schema.Leaf, chosen: s.ByOption,
		inChosenAtomic: p.inChosenAtomic || p.chosen && p.atomic, inBuiltinGroup: p.inBuiltinGroup,
	}
	for _, key := range s.Keys {
		at.keys = append(at.keys, key.Name)
	}
	return at
}

func (p place) entry() place { return p.below(p.Elem) }

func (p place) field(name string) place {
	at := p.below(p.Child(name))
	at.name, at.inStringMap = name, p.Kind == schema.Map && at.Go.Kind() == reflect.String
	if field := p.Fields[name]; field != nil && field.Declared != nil {
		f := field.Declared
		at.parentType, at.pointer = builtinName(f.Owner), f.Type.Kind() == reflect.Pointer
		at.omitEmpty = !at.pointer && (f.OmitEmpty || at.parentType != "")
		at.chosen = at.chosen || at.parentType == "" && f.Tag.Get("patchStrategy")+f.Tag.Get("patchMergeKey") != ""
	}
	// Platforms add a pull secret of their own to this atomic list, and put it back if it is removed.
	if at.parentType == "core.ServiceAccount" && name == "imagePullSecrets" && !at.chosen {
		at.keys, at.atomic, at.chosen = byName, false, true
	}
	// The server refuses any change to these, so what others have put in one must stay.
	at.chosen = at.chosen || at.parentType == "apps.StatefulSetSpec" && name == "volumeClaimTemplates"
	return at
}

var builtinNames sync.Map // reflect.Type to string

// builtinName remembers its results, since the walk asks at every field.
func builtinName(t reflect.Type) string {
	name, ok := builtinNames.Load(t)
	if !ok {
		name, _ = builtinNames.LoadOrStore(t, schema.BuiltinName(t))
	}
	return name.(string)
}

// asTracked lets managedFields correct the schema, unless the user has chosen how
// the value merges.
func (p place) asTracked(s sides) place {
	switch {
	case p.chosen:
	case s.owners.trackedByPart():
		p.atomic = false
		// The schema's order of the same keys is the one in the record.
		if keys := s.owners.listKeys(); !slices.Equal(keys, slices.Sorted(slices.Values(p.keys))) {
			p.keys = keys
		}
	case s.owners.trackedWhole() && !isZero(s.live):
		// An object also looks so if it was created empty and a webhook filled it,
		// so the schema is trusted for those of Kubernetes. It departs from the
		// server only for nodeSelector.
		if s.live.Kind == tree.List || p.parentType == "" || p.name == "nodeSelector" {
			p.atomic, p.keys = true, nil
		}
	}
	return p
}

// mergesByPart reports whether value merges by field or by entry. A list that is
// not Kubernetes' own does, since it may have keys that only its CRD knows.
func (p place) mergesByPart(value *tree.Node) bool {
	return is(value, tree.Object) && !p.atomic || is(value, tree.List) && (p.keys != nil || !p.atomic && p.parentType == "")
}

var byName = []string{"name"}

// keysOrName returns the list's keys. If they are unknown, name is the usual one.
func (p place) keysOrName() []string {
	if p.keys == nil {
		return byName
	}
	return p.keys
}
