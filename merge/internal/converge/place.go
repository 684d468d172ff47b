package converge

import (
	"reflect"
	"slices"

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

	keys     []string // of a list that merges by entry. A set has one key, which is empty.
	atomic   bool
	explicit bool // An option or a tag has set keys and atomic, so managedFields do not change them.

	inMap            bool // The value is an entry of a Go map that has a type for its entries.
	inExplicitAtomic bool // within a value that the user has made atomic
	inBuiltinGroup   bool // The server keeps the whole object in a Go type.
}

func (p place) below(s *schema.Schema) place {
	at := place{
		Schema: s, depth: p.depth + 1, omitEmpty: p.inBuiltinGroup && s.Kind == schema.Any,
		atomic: s.Atomic || s.Replace || s.Kind == schema.Leaf, explicit: s.ByOption,
		inExplicitAtomic: p.inExplicitAtomic || p.explicit && p.atomic, inBuiltinGroup: p.inBuiltinGroup,
	}
	for _, key := range s.Keys {
		at.keys = append(at.keys, key.Name)
	}
	return at
}

func (p place) entry() place { return p.below(p.Elem) }

func (p place) field(name string) place {
	at := p.below(p.Child(name))
	at.name, at.inMap = name, p.Kind == schema.Map && !p.Untyped
	// The server passes the metadata of an embedded object through ObjectMeta.
	at.omitEmpty = at.omitEmpty || p.name == "metadata" && (syncedMetadata.Has(name) || name == "namespace")
	if field := p.Fields[name]; field != nil && field.Declared != nil {
		f := field.Declared
		at.parentType, at.pointer = f.OwnerName, f.Type.Kind() == reflect.Pointer
		at.omitEmpty = !at.pointer && (f.OmitEmpty || at.parentType != "")
		at.explicit = at.explicit || at.parentType == "" && f.Tag.Get("patchStrategy")+f.Tag.Get("patchMergeKey") != ""
	}
	// Platforms add a pull secret of their own to this atomic list, and put it back if it is removed.
	if at.parentType == "core.ServiceAccount" && name == "imagePullSecrets" && !at.explicit {
		at.keys, at.atomic, at.explicit = byName, false, true
	}
	// The server refuses any change to a claim template, so fields that others have set there must stay.
	at.explicit = at.explicit || at.parentType == "apps.StatefulSetSpec" && name == "volumeClaimTemplates"
	return at
}

// asTracked returns p as the server tracks it in managedFields. Options and tags come first.
func (p place) asTracked(s versions) place {
	switch {
	case p.explicit:
	case s.owners.trackedByPart():
		p.atomic = false
		// If the schema has the same keys, their order must stay, since the record depends on it.
		if keys := s.owners.listKeys(); !slices.Equal(keys, slices.Sorted(slices.Values(p.keys))) {
			p.keys = keys
		}
	case s.owners.trackedWhole() && !isZero(s.live):
		// An object also has a claim without items if it was created empty and a webhook filled
		// it. So the schema decides for Kubernetes' own objects. nodeSelector is the only one
		// that the server tracks as a whole while the schema merges it by key.
		if s.live.Kind == tree.List || p.parentType == "" || p.name == "nodeSelector" {
			p.atomic, p.keys = true, nil
		}
	}
	return p
}

// mergesByPart reports whether value merges by field or by entry. A list outside Kubernetes'
// own types merges by entry, since it may have keys that only its CRD knows.
func (p place) mergesByPart(value *tree.Node) bool {
	return is(value, tree.Object) && !p.atomic || is(value, tree.List) && (p.keys != nil || !p.atomic && p.parentType == "")
}

var byName = []string{"name"}

// keysOrName returns the list's keys. If they are unknown, it returns name, which is the most common key.
func (p place) keysOrName() []string {
	if p.keys == nil {
		return byName
	}
	return p.keys
}
