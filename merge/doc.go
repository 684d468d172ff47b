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
// Choose the call by what you have:
//
//	You have                                 Use      It can
//	a Go value, such as a field of your CRD  Overlay  set and add
//	JSON or YAML that a user wrote           Patch    also turn off and remove
//	the result, and the cluster's object     Sync     say whether to write, and what
//
// An overlay or a document is a layer. [WithLocked] keeps layers away from fields, and
// [Check] tells a unit test how a type merges.
//
// Inputs are never written to, so they may come from an informer's cache. The result
// shares no memory with them, outside unexported fields. Bad input gives an [*Error]
// and no result. Everything here is safe for concurrent use.
//
// # Rules
//
//  1. What the layer sets wins, and the rest of the base stays. In an overlay, a
//     struct's field is not set if it is zero or empty. A pointer that is not nil is
//     set, also to false, 0 or "". So is a map's entry, except a null in untyped data.
//  2. Structs and maps merge by field. A value with its own JSON or text form, such
//     as a Quantity, a Time or a RawExtension, is replaced whole. So is a []byte.
//  3. A list with a key merges by that key, and any other list is replaced. The
//     base's entries keep their order, and new ones follow.
//  4. If the layer lists a key twice, those entries go in as written, in place of the
//     base's, and the layer's entries keep its order. If only the base has a key twice,
//     the layer's entry is laid over both.
//  5. If the layer picks another member of a one-of, such as a volume's source or a
//     probe's handler, the base's member is removed.
//
// # Kubernetes' special cases
//
// Keys, sets and one-ofs are those of Kubernetes' schema. The cases below make sure of
// this: if the API server accepts the base, and the layer as an object of its own, then it
// accepts the result, and what the layer says is in it.
//
//	The layer has                            The result
//	a selector or another atomic struct      An overlay replaces it.
//	nodeSelector, volumeClaimTemplates       They merge by key and by name.
//	a variable with no value, in an overlay  The variable is empty.
//	a value with $(VAR)                      VAR moves ahead of it, unless the layer lists VAR later.
//	$(P) in P, which the base has twice      Only the base's last P is replaced.
//	a mount of another volume at a path      It inherits nothing from the base's mount.
//	a port without a protocol                It is the TCP port of that number.
//	a port's name with another number        That port is renumbered. So is a Service's only port.
//	a port number that the base has twice    Its name or host port says which is meant.
//	a second port for a Service              The unnamed port gets a name like port-80.
//	a host port or node port in use          The base's entry gives it up.
//	a one-of's member without its type       The type follows, but no Service is exposed that way.
//	another type for a Service               The fields that the type forbids are removed.
//	serviceAccount, data, clusterIP          serviceAccountName, stringData and clusterIPs yield.
//	a container as an init container         It moves. So does a mount that becomes a device.
//	another value that rules out the base's  The base's is removed, as a toleration's value is by Exists.
//
// Independent settings can still conflict, and then the API server refuses the result. Examples
// are a request above the other side's limit, and privileged beside allowPrivilegeEscalation: false.
//
// # Other forms of an object
//
// An apply configuration merges as its API type does. So does an Unstructured or a
// map[string]any of a kind in the groups core, apps, batch, autoscaling, policy, networking,
// rbac and admissionregistration. For other untyped data, name a type with [WithSchema] or
// the keys with [WithKey]. Otherwise its lists are replaced, except in an Unstructured's metadata.
//
// # Your own types
//
// A list of a Kubernetes type, such as []corev1.EnvVar or []corev1.Volume, has that type's usual
// key. So does a list of a struct that embeds one. Tolerations go by key and effect there, and
// envFrom by its source. Any other list of structs needs a tag or an [Option], since
// +listMapKey is not visible at run time:
//
//	patchMergeKey:"name"     The list merges by that key.
//	patchStrategy:"merge"    A list of scalars is a set.
//	patchStrategy:"replace"  An overlay replaces the field.
//
// Fields are those that encoding/json sees, and any tagged json:"-". The overlay's unexported
// fields are ignored. The base's carry over by assignment, or come out zero in a struct
// that holds a mutex. A struct with only unexported fields is a whole value. Your top-level
// type merges by field even if it has its own JSON form; for others, see [WithEntered].
// To keep the rules of a Kubernetes type, embed it rather than define a type as it.
//
// A whole value's unexported memory is copied by its DeepCopyInto, DeepCopy or Clone method,
// or through its JSON form. Without any of these it is shared. Pointers in exported fields are
// followed, so keep a client or a context in an unexported field of the base. Cycles are
// refused, and so is nesting deeper than 10,000 levels.
package merge
