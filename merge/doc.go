// Package merge lays a user's template or patch over an operator's defaults, and
// brings the object in the cluster in line with the result.
//
//	func podTemplate(db *v1.Database) (corev1.PodTemplateSpec, error) {
//		defaults := corev1.PodTemplateSpec{Spec: corev1.PodSpec{
//			Containers: []corev1.Container{{Name: "db", Image: "postgres:17"}},
//		}}
//		return merge.Overlay(defaults, db.Spec.PodTemplate,
//			merge.WithLocked("spec.containers[name=db].image"))
//	}
//
// General merge libraries get Kubernetes types wrong: they lose a Quantity,
// take a pointer to false for unset, replace all containers to change one, or
// leave a probe with two handlers. This package knows the schema.
//
//	You have                                 Use      It can
//	a Go value, such as a field of your CRD  Overlay  set and add
//	JSON or YAML that a user wrote           Patch    also turn off and remove
//	the result, and the cluster's object     Sync     say whether to write, and what
//
// An overlay or a document is a layer. A [Merger] fixes the options, and takes any
// number of overlays at once. [WithLocked] keeps layers away from fields, and
// [Check] tells a unit test how a type merges.
//
// # Guarantees
//
// If the API server accepts the base, and the overlay as an object of its own,
// then it accepts the result, and what the overlay says is in it. The exception is
// independent settings that conflict, which only their authors can settle: a
// request above the other side's limit, privileged beside
// allowPrivilegeEscalation: false, hostNetwork beside the other side's host ports,
// one host port in two containers, two controlling owners, or a reference to
// something that the other side changed. The result is not validated or defaulted.
//
// Inputs are never written to, so they may come from an informer's cache. The
// result shares no map, slice or pointer with them, outside skipped private
// fields. Bad input gives an [*Error] and no result, never a panic. Each type is
// compiled once, and everything here is safe for concurrent use.
//
// # Rules
//
// In order of precedence. The order of the output is part of the contract.
//
//  1. A zero value, nil, or an empty list or map in the overlay is not set. A
//     pointer that is not nil is set, also to false, 0 or "". A map entry that is
//     present is set, except for a null in map[string]any and Unstructured.
//  2. Whole values are copied and never entered: []byte, a struct with its own
//     JSON or text form (Quantity, Time, IntOrString, RawExtension, your own), and
//     a struct with only private fields. Unstructured is entered all the same, as
//     is your own top-level type and any named by [WithEntered] or [WithGranular].
//  3. Other private fields are skipped: the overlay's are ignored, and the base's
//     carry over by assignment. In a struct that holds a lock they come out zero,
//     even if it has no other fields. Exported fields are those that encoding/json
//     sees, and any tagged json:"-".
//  4. Maps merge by key. Lists merge by their key, as a set, or are replaced, as
//     Kubernetes' schema says; ports go by number and protocol, with TCP as the
//     default. Atomic structs and maps, such as selectors, are replaced. Unlike in
//     the schema, nodeSelector merges by key and volumeClaimTemplates by name.
//  5. The base's entries keep their order, and new ones follow. Of the overlay's
//     entries with one key, the last is laid over all of the base's with that key.
//     But where Kubernetes allows repeats, as in env, hostAliases, container ports,
//     resource claims and a node's addresses, they all stay if the last would say
//     less: env A=1, A=2 becomes A=2, and P=a, P=$(P):b stays. What must be unique
//     goes to the overlay's entry. So a port's name on a new number renumbers that
//     port, as does a Service's only, unnamed port. When such a port is joined by
//     another, it gets a name like port-80 or port-53-udp.
//  6. In env, if an overlay's value uses $(VAR), VAR stands later in the merged
//     list, and the overlay does not itself list it later, then VAR and what it
//     depends on move to just before the first such user. $$(VAR) is no use, and
//     a reference that leads into a cycle moves nothing.
//  7. If the overlay picks another member of a one-of, or another discriminator,
//     the base's member goes and the shared fields stay. A member alone corrects
//     the base's discriminator. An input that itself sets several members passes
//     through. One-ofs include volume sources, handlers, env values, strategies,
//     security profiles and data sources. A new Service type drops the fields
//     that it forbids, and no field makes a Service a NodePort or a LoadBalancer.
//  8. What the base has that contradicts the overlay goes: stringData under the
//     overlay's data, clusterIPs beside another clusterIP, a snapshot's API group
//     beside a claim, a container that is now an init container, the host port of
//     a renumbered port under hostNetwork. The overlay's serviceAccount replaces
//     the base's serviceAccountName, and an overlay that is only valid as a
//     ClusterIP Service makes it one.
//
// # Other forms of an object
//
// client-go's apply configurations merge as their typed twins do. An Unstructured,
// a map or a RawExtension does so with [WithSchema], which an Unstructured or a map
// of a built-in kind does not need. Otherwise, untyped lists are
// replaced unless they have [WithKey]; rules 5 and 6 for env then hold for a list
// called env.
//
// # Your own types
//
// A list is replaced unless a tag or an [Option] says otherwise, since markers in
// comments, such as +listMapKey, are not visible at run time. But a list
// of a built-in type, such as []corev1.EnvVar, has that type's usual key.
// The tags are those of strategic merge patch: patchMergeKey:"name" gives a key,
// patchStrategy:"merge" makes a list of scalars a set, and
// patchStrategy:"replace" makes a field atomic.
//
// Built-in types within yours keep their rules, whatever you key them by, and an
// entry may leave out a key that is optional in Kubernetes. A type defined as a
// built-in one, such as "type Spec corev1.ServiceSpec", counts as yours: embed the
// built-in one to keep its rules.
//
// # Limits
//
// Cycles are refused, as is nesting deeper than 10,000 pointers, maps and lists.
// [Patch] states the limits on documents. Functions and channels are assigned.
// Private maps, slices and pointers in a whole value are copied by its
// DeepCopyInto, DeepCopy or Clone method, or through its JSON or text form if
// that loses nothing; with none of these, they are shared, or zero beside a lock.
//
// What an interface holds is copied like any other value, and pointers in it are
// followed. A copy of a context, a writer, a client or a sentinel error does not
// work as the original does. Keep such handles in private fields of the base, or
// set them after the merge.
package merge
