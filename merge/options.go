package merge

import (
	"reflect"
	"slices"

	"github.com/safereconcile/safereconcile/merge/internal/schema"
)

// Option says how one field or type merges. It overrides tags and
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
// A path that names no field is an error, except in untyped data without a schema.
// The options for * also apply to a map's entry that another option names. Where the two
// conflict, the option that names the entry wins.
type Option struct {
	path  string
	rule  schema.Rule
	locks []string
}

// WithKey merges the list at path by the given fields of its entries. A field
// may be nested, like "metadata.name". If a field other than the first is "protocol",
// an empty protocol counts as TCP.
func WithKey(path string, fields ...string) Option {
	return Option{path: path, rule: schema.Rule{Option: schema.WithKey, Keys: slices.Clone(fields)}}
}

// WithSchema merges the Unstructured, map or RawExtension at path by all the
// rules of the Go type S, as in WithSchema[corev1.PodSpec]("spec.pod"). For a list
// of them, S is the type of an entry, and the path ends in [].
//
// Fields that S lacks are kept, and merge as untyped data. A false, 0 or "" in the data
// counts as set. The exception is a zero that the JSON of an empty S has too, such as
// targetPort: 0. [Patch] refuses a value that does not fit its field in S.
func WithSchema[S any](path string) Option {
	return Option{path: path, rule: schema.Rule{Option: schema.WithSchema, Type: reflect.TypeFor[S]()}}
}

// WithOverlayOrder makes the list at path follow the order of the overlay or document.
// With the init containers [trust, fetch] over [fetch], trust then runs first.
// A new entry goes just before the next listed entry that the base has, or else last.
// Entries that the overlay does not list keep their relative order.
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

// WithGranular merges the value at path field by field, where it would be replaced.
// That value is an atomic struct or map, such as a selector, or the JSON in a RawExtension
// or a similar type. Other options can then name paths within that JSON. Its keys are
// sorted in the result.
func WithGranular(path string) Option {
	return Option{path: path, rule: schema.Rule{Option: schema.WithGranular}}
}

// WithOneOf says that the given fields of the struct or map at path exclude each
// other. If a layer sets one of them, the others are removed from the base.
func WithOneOf(path string, members ...string) Option {
	return Option{path: path, rule: schema.Rule{Option: schema.WithOneOf, OneOf: schema.Either(members...)}}
}

// WithDiscriminator is [WithOneOf] for members that a string field chooses between.
// members maps each value of that field to the member that the value allows.
// If a layer changes the field, the other members are removed. If a layer sets
// only a member, the field is corrected.
func WithDiscriminator(path, field string, members map[string]string) Option {
	return Option{path: path, rule: schema.Rule{Option: schema.WithOneOf, OneOf: schema.ChosenBy(field, members)}}
}

// WithEntered merges the struct S field by field wherever it occurs, although it
// has its own JSON or text form. [Patch] then does not call its unmarshal method.
func WithEntered[S any]() Option {
	return Option{rule: schema.Rule{Option: schema.WithEntered, Type: reflect.TypeFor[S]()}}
}

// WithLocked makes it an error for an overlay or a document to change, remove or
// add a value at any of the paths, directly or through a directive. Use it for templates
// from people you do not trust. [FieldErrors] lists the locked fields that were changed.
//
//	merge.WithLocked(
//		"spec.containers[name=app].image",         // one container's
//		"spec.containers[].securityContext",       // every container's, added ones too
//		"spec.containers[].env[name=LD_PRELOAD]",  // an entry that may not be added
//	)
//
// Locks compare what values mean. A layer may repeat the base's value in any spelling, such as
// 1073741824 for 1Gi. It may write out Kubernetes' default, such as protocol: TCP or
// securityContext: {}. Where the base has no value, the layer may set none.
//
// Under a lock on security contexts, an added container may have no security context. It may
// also have the same one as a container of the base, unless that context grants privileges.
//
// A lock also covers the fields that would get around it:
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
// A lock does not cover the following, so lock them too:
//
//	A lock on                      does not cover
//	one container                  the other containers
//	an image                       the container's command, args and env
//	env                            envFrom
//	any value                      the variables and objects that the value refers to
//	a mount                        a mount of the same volume at another path
//	the pod's securityContext      what only a container can set, such as capabilities
//	a container's securityContext  what only a pod can set, such as fsGroup
//	either securityContext         hostPath volumes, the host's namespaces, AppArmor annotations
//	untyped data without a schema  anything in the first table
//
// A path may go through an entry by its name, mount path or position. If the base has no such
// entry, the merge fails, since the lock would protect nothing. [Sync] ignores locks.
func WithLocked(paths ...string) Option { return Option{locks: slices.Clone(paths)} }
