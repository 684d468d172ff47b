// Package mergocompat makes existing calls to dario.cat/mergo safe for
// Kubernetes types, without changing how they merge lists.
//
// mergo silently keeps the old Quantity outside a map, mixes the halves of two
// IntOrStrings, takes a pointer to false for unset, and leaves its result
// sharing memory with its input. Moving to merge.Overlay fixes all that, but
// also merges lists by key, which can change pod templates and so roll pods.
// This package is the step before it. Change the package name, keep the options:
//
//	err := mergocompat.Merge(&dst, src, mergo.WithOverride)
//
// # Guarantees
//
// The result is mergo's, with these exceptions:
//
//   - A whole value is taken or kept as one, never entered or appended to. Whole
//     values are []byte, structs with their own JSON or text form (Quantity,
//     Time, IntOrString, RawExtension), and structs with only unexported fields.
//     That includes a struct of yours that has or embeds a MarshalJSON,
//     UnmarshalJSON, MarshalText or UnmarshalText method, unless it is dst's own
//     type. Unstructured is entered all the same.
//   - A non-nil pointer to a bool, a number, a string or a whole value is set,
//     also to false, 0 or "". Filling keeps it in dst; overriding takes it from
//     src. The same goes for such pointers as map entries.
//   - dst gains no map, slice or pointer of src, outside unexported fields and
//     handles.
//   - After any error dst is unchanged. A panic in mergo or in a transformer is
//     an error, and so is a value that contains itself.
//
// Your transformers come before these rules. As in mergo, none is called for a
// nil destination.
//
// # Handles
//
// A copy cannot stand in for a client, a context, a file or a sentinel error. So
// these pointers are taken or kept as they are, and never written through:
//
//   - one to a struct with only unexported fields, unless it decodes itself from
//     JSON or text or has a DeepCopy or Clone method;
//   - one to a struct with a lock and a unexported field that is set;
//   - one held in an interface that has methods, to a struct with a lock or a
//     unexported field, Kubernetes objects aside.
//
// Where mergo would merge the exported fields of two different handles, Merge
// returns an error, except that filling keeps a handle held in an interface.
//
// # Limits
//
// The entries of a map[string]any, and other values held in an interface, keep
// mergo's behaviour: filling replaces an entry that is false, 0 or a pointer to one.
//
// The merge runs on deep copies, so everything inside dst gets new maps, slices
// and pointers: take pointers into dst after the merge, not before. If dst is
// itself a map, that map is updated in place, as by mergo.
//
// dst's own locks and unexported fields stay as they are. Two things cannot be
// copied and are refused: a struct with both a lock and unexported state that is
// held by value in a map, slice or interface, and an embedded pointer to an
// unexported struct. Nesting is limited to 10,000 levels.
package mergocompat
