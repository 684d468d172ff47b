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
// Choose the function by what you have:
//
//	You have                                 Use      It can
//	a Go value, such as a field of your CRD  Overlay  set and add values
//	JSON or YAML that a user wrote           Patch    also turn off and remove values
//	the result, and the cluster's object     Sync     say whether to write, and what
//
// The defaults are called the base. The overlay or document on top is called the layer.
// [WithLocked] stops a layer from changing fields. [Check] tells a unit test how a type merges.
//
// No function writes to its inputs, so they may come from an informer's cache. The result
// shares no memory with them, except in unexported fields. Bad input gives an [*Error]
// and no result. Everything in the package is safe for concurrent use.
//
// # Rules
//
//  1. A value that the layer sets wins. The rest of the base stays.
//  2. In an overlay, a struct's field is not set if it is zero or empty. A pointer is set
//     unless it is nil, even if it points to false, 0 or "". A map's entry is set, unless
//     it is a null in untyped data. In a document, everything that is written is set.
//  3. Structs and maps merge field by field. A whole value is replaced: that is a []byte,
//     or a struct with its own JSON or text form, such as a Quantity or a RawExtension.
//  4. A list with a key, such as containers, merges entry by entry. The base's entries keep
//     their order, and new entries follow them. A set, such as finalizers, merges as a union.
//     Any other list, such as args, is replaced.
//  5. If the layer sets one member of a one-of, the base's other members are removed.
//     A volume's source is a one-of, and so is a probe's handler.
//
// Kubernetes allows some keys to repeat, such as an environment variable's name. If the layer
// lists a key twice, both entries are kept as written, and they replace the base's entries
// with that key. All of the layer's entries in that list then keep the layer's order.
// If only the base has a key twice, the layer's entry is laid over both.
//
// # Kubernetes' special cases
//
// Keys, sets and one-ofs come from Kubernetes' schema. The cases below serve one goal. If the
// API server accepts the base, and would accept the layer as an object of its own, then it
// accepts the result, and the result holds what the layer set.
//
//	If the layer has                           then
//	a selector or another atomic struct        An overlay replaces the struct. A document merges it.
//	nodeSelector or volumeClaimTemplates       They merge, although the schema calls them atomic.
//	an env var with no value, in an overlay    The variable becomes empty.
//	an env var that uses $(VAR)                VAR moves ahead of it, unless the layer lists VAR later.
//	an env var P that uses $(P)                If the base has P twice, only the last P is replaced.
//	a mount of another volume at a used path   The mount inherits nothing from the base's mount.
//	a port without a protocol                  It is the TCP port with that number.
//	a known port name with a new number        That port is renumbered.
//	a Service with one unnamed port            If the base also has one unnamed port, it is renumbered.
//	a port number that the base has twice      The name or host port decides which port is meant.
//	a second port for a Service                The unnamed port gets a name like port-80.
//	a host port or node port that is in use    The base's port loses its host port or node port.
//	a one-of's member, but not its type field  The type is corrected. A Service is never exposed this way.
//	another type for a Service                 The fields that the new type forbids are removed.
//	serviceAccount                             serviceAccountName gets the same value.
//	a key in a Secret's data                   The key is removed from stringData.
//	another clusterIP                          clusterIPs is removed.
//	an init container named like a container   The container is removed. The reverse holds too.
//	a device for a mounted volume or path      The mount is removed. The reverse holds too.
//	a value that rules out one of the base's   The base's is removed. Exists removes a toleration's value.
//
// Independent settings can still conflict, and the API server then refuses the result. One
// example is a request above the base's limit. Another is privileged: true over a base that
// has allowPrivilegeEscalation: false.
//
// # Apply configurations and untyped data
//
// An apply configuration merges as its API type does. So does an Unstructured or a
// map[string]any whose kind is in one of the groups core, apps, batch, autoscaling, policy,
// networking, rbac and admissionregistration. In other untyped data, lists are replaced,
// except in an Unstructured's metadata. To merge them, use [WithSchema] or [WithKey].
//
// # Your own types
//
// A list of a Kubernetes type, such as []corev1.EnvVar or []corev1.Volume, has that type's usual
// key. So does a list of a struct that embeds such a type. In your own lists, tolerations merge by
// key and effect, and envFrom entries by their source. Any other list needs a tag or an [Option],
// because the +listMapKey marker is not visible at run time:
//
//	patchMergeKey:"name"     The list merges by that key.
//	patchStrategy:"merge"    The list of scalars merges as a set.
//	patchStrategy:"replace"  An overlay replaces the field.
//
// A merge covers the fields that encoding/json sees, and those tagged json:"-". To keep the
// rules of a Kubernetes type, embed it. A type that is defined as it loses them.
//
//	If your type has                   then
//	unexported fields                  The base's are copied by assignment. The overlay's are ignored.
//	unexported fields and a mutex      The unexported fields are zero in the result.
//	only unexported fields             It is a whole value.
//	its own JSON or text form          It is a whole value, except at the top level. See WithEntered.
//	pointers in exported fields        They are followed. Keep a client or a context unexported.
//	a cycle, or over 10,000 levels     The merge fails.
//
// The unexported memory of a whole value is copied by its DeepCopyInto, DeepCopy or Clone
// method, or else through its JSON form. If it has none of these, the result shares that memory.
package merge
