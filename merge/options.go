package merge

import (
	"reflect"
	"slices"

	"github.com/safereconcile/safereconcile/merge/internal/schema"
)

// Option says how one field or type merges, and comes before tags and
// Kubernetes' schema. The zero Option does nothing.
//
// Options take paths as errors, [Check] and [SyncDiff] print them:
//
//	spec.replicas                    a field, by its JSON name; "" is the top level
//	labels["example.com/name"]       a map's entry with any key; labels.example\.com/name works too
//	spec.zones.*.env                 all entries of a map
//	spec.pools[].env                 all entries of a list; the [] may be left out
//	spec.containers[name=app].image  some entries of a list, for [WithLocked] only
//	spec.tolerations[0]              the entry at a position, for [WithLocked] only
//
// A path that names no field is an error, except in untyped data without a schema. An
// option that names a map's entry adds to those for *, and comes first where they differ.
type Option struct {
	path  string
	rule  schema.Rule
	locks []string
}

// WithKey merges the list at path by the given fields of its entries. A field
// may be nested, like "metadata.name". If one after the first is "protocol", it
// is TCP when empty.
func WithKey(path string, fields ...string) Option {
	return Option{path: path, rule: schema.Rule{Option: schema.WithKey, Keys: slices.Clone(fields)}}
}

// WithSchema merges the Unstructured, map or RawExtension at path by all the
// rules of the Go type S, as in WithSchema[corev1.PodSpec]("spec.pod"). For a list
// of them, S is the type of an entry, and the path ends in [].
//
// Fields that S lacks are kept, and merge as untyped data. A false, 0 or "" that
// is written counts as set, unless converting an empty S would write it too, as
// it does targetPort: 0. [Patch] refuses values that do not fit their field in S.
func WithSchema[S any](path string) Option {
	return Option{path: path, rule: schema.Rule{Option: schema.WithSchema, Type: reflect.TypeFor[S]()}}
}

// WithOverlayOrder puts the entries that an overlay or a document lists at path
// in its order, so [trust, fetch] over [fetch] runs the init container trust
// first. A new entry goes just before the next listed one that the base has, or
// else last. Entries that the overlay does not list keep their relative order.
func WithOverlayOrder(path string) Option {
	return Option{path: path, rule: schema.Rule{Option: schema.WithOverlayOrder}}
}

// WithSet merges the list of scalars at path as a union.
func WithSet(path string) Option {
	return Option{path: path, rule: schema.Rule{Option: schema.WithSet}}
}

// WithReplace makes both an overlay and a document replace the struct, map or
// list at path, so "securityContext: {}" empties it. A path that ends in [] means
// each entry of a keyed list.
func WithReplace(path string) Option {
	return Option{path: path, rule: schema.Rule{Option: schema.WithReplace}}
}

// WithGranular merges by key what would be replaced whole: an atomic struct or
// map, such as a selector, or the JSON in a RawExtension or a type like it. Other
// options can then reach into that JSON, whose keys come out sorted.
func WithGranular(path string) Option {
	return Option{path: path, rule: schema.Rule{Option: schema.WithGranular}}
}

// WithOneOf says that the given fields of the struct or map at path exclude each
// other: a layer that sets one removes the base's others.
func WithOneOf(path string, members ...string) Option {
	return Option{path: path, rule: schema.Rule{Option: schema.WithOneOf, OneOf: schema.Either(members...)}}
}

// WithDiscriminator is [WithOneOf] for members that a string field chooses
// between; members maps that field's values to the member that each admits. A
// layer that changes the field removes the other members, and one that sets only
// a member corrects the field.
func WithDiscriminator(path, field string, members map[string]string) Option {
	return Option{path: path, rule: schema.Rule{Option: schema.WithOneOf, OneOf: schema.ChosenBy(field, members)}}
}

// WithEntered merges the struct S field by field wherever it occurs, although it
// has its own JSON or text form. [Patch] then does not call its unmarshal method.
func WithEntered[S any]() Option {
	return Option{rule: schema.Rule{Option: schema.WithEntered, Type: reflect.TypeFor[S]()}}
}

// WithLocked makes it an error for an overlay or a document to change, remove or
// add a value at any of the paths, by whatever means. Use it for templates from
// people you do not trust. [FieldErrors] lists the locked fields that were touched.
//
//	merge.WithLocked(
//		"spec.containers[name=app].image",         // one container's
//		"spec.containers[].securityContext",       // every container's, added ones too
//		"spec.containers[].env[name=LD_PRELOAD]",  // an entry that may not be added
//	)
//
// Locks compare meaning. A layer may repeat the base's value in any spelling, such as
// 1073741824 for 1Gi, and may write out Kubernetes' default, such as protocol: TCP or
// securityContext: {}. Where the base has no value, no other may be set. An added
// container may have no security context, or that of one of the base's containers
// unless it grants privileges.
//
// A lock also covers the fields that would sidestep it:
//
//	A lock on                      also covers
//	containers                     initContainers and ephemeralContainers
//	any part of a securityContext  privileged in the containers
//	the pod's securityContext      the fields of the same name in a container, such as runAsUser
//	a container's securityContext  the fields of the same name in the pod, if it inherits them
//	a mount                        its volume, a claim template of that name, and mounts at or below its path
//	env[name=A].value              a second variable A
//	serviceAccountName             serviceAccount; likewise for data, clusterIP and dataSource
//
// It does not cover these, so lock them too:
//
//   - other containers, if it names one;
//   - a container's command, args and env, beside its image;
//   - envFrom beside env, and the variables and objects that a locked value refers to;
//   - a mount of the same volume at another path, beside a mount;
//   - what only a container can set, such as capabilities, beside the pod's security context;
//   - what only a pod can set, such as fsGroup, beside a container's;
//   - hostPath volumes, the host's namespaces and AppArmor annotations, beside either;
//   - the fields in the table, in untyped data that has no schema.
//
// A path that goes through an entry by its name, mount path or position is an error if the base
// has no such entry, since it would protect nothing. [Sync] ignores locks.
func WithLocked(paths ...string) Option { return Option{locks: slices.Clone(paths)} }
