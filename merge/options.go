package merge

import (
	"maps"
	"reflect"
	"slices"

	"github.com/safereconcile/safereconcile/merge/internal/plan"
)

// Option says how one field or type merges, and comes before tags and
// Kubernetes' schema. The zero Option does nothing.
//
// A path is JSON names joined by dots, as [Check] prints them:
// "spec.pools[].env". The [] may be left out. A * stands for all entries of a
// map, \. for a dot within a name, and "" for the top level. A path that names no
// field is an error, except below an interface or in an Unstructured, where there
// is no type to check it against. An option that names a map's entry adds to those
// for *, and comes first where they differ.
type Option struct{ rule plan.Rule }

// WithKey merges the list at path by the given fields of its entries. A field
// may be nested, like "metadata.name". If one after the first is "protocol", it
// is TCP when empty.
func WithKey(path string, fields ...string) Option {
	return Option{plan.Rule{Name: plan.WithKey, Path: path, Fields: slices.Clone(fields)}}
}

// WithSchema merges the Unstructured, map or RawExtension at path by all the
// rules of the Go type S, as in WithSchema[appsv1.Deployment](""). For a list of
// them, S is the type of an entry, and the path ends in [].
//
// Fields that S lacks are kept, and merge as untyped data. A false, 0 or "" that
// is written counts as set, unless converting an empty S would write it too, as
// it does targetPort: 0. [Patch] refuses values that do not fit their field in S.
func WithSchema[S any](path string) Option {
	return Option{plan.Rule{Name: plan.WithSchema, Path: path, Type: reflect.TypeFor[S]()}}
}

// WithOverlayOrder puts the entries that an overlay or a document lists at path
// in its order, so [trust, fetch] over [fetch] runs the init container trust
// first. A new entry goes just before the next listed one that the base has, or
// else last. The base's other entries stay ahead of those they were ahead of.
func WithOverlayOrder(path string) Option {
	return Option{plan.Rule{Name: plan.WithOverlayOrder, Path: path}}
}

// WithSet merges the list of scalars at path as a union.
func WithSet(path string) Option {
	return Option{plan.Rule{Name: plan.WithSet, Path: path}}
}

// WithReplace makes both an overlay and a document replace the struct, map or
// list at path, so "securityContext: {}" empties it. A path that ends in [] means
// each entry of a keyed list.
func WithReplace(path string) Option {
	return Option{plan.Rule{Name: plan.WithReplace, Path: path}}
}

// WithGranular merges by key what would be replaced whole: an atomic struct or
// map, such as a selector, or the JSON in a RawExtension or a type like it. Other
// options can then reach into that JSON, whose keys come out sorted.
func WithGranular(path string) Option {
	return Option{plan.Rule{Name: plan.WithGranular, Path: path}}
}

// WithOneOf says that the given fields of the struct or map at path exclude each
// other: a layer that sets one removes the base's others.
func WithOneOf(path string, members ...string) Option {
	return Option{plan.Rule{Name: plan.WithOneOf, Path: path, Fields: slices.Clone(members)}}
}

// WithDiscriminator is [WithOneOf] for members that a string field chooses
// between; members maps that field's values to the member that each admits. A
// layer that changes the field removes the other members, and one that sets only
// a member corrects the field.
func WithDiscriminator(path, field string, members map[string]string) Option {
	return Option{plan.Rule{Name: plan.WithDiscriminator, Path: path, Chooser: field, Members: maps.Clone(members)}}
}

// WithEntered merges the struct S field by field wherever it occurs, although it
// has its own JSON or text form. [Patch] then does not call its unmarshal method.
func WithEntered[S any]() Option {
	return Option{plan.Rule{Name: plan.WithEntered, Type: reflect.TypeFor[S]()}}
}
