// Package mergocompat makes existing calls to dario.cat/mergo safe for Kubernetes
// types. Change the package name, and keep the options:
//
//	err := mergocompat.Merge(&dst, src, mergo.WithOverride)
//
// mergo has four faults with these types. It keeps the old Quantity outside a map,
// mixes the fields of two IntOrStrings, and treats a pointer to false as unset. Its
// result also shares memory with its input.
//
// merge.Overlay has none of these faults, but it merges lists by key. That can change
// pod templates, and so restart pods. This package merges lists as mergo does.
//
// # Differences from mergo
//
//   - A whole value is taken from src or kept in dst as one piece. Whole values are
//     []byte, structs with only unexported fields, and structs with their own JSON or
//     text form, such as Quantity, Time, IntOrString and RawExtension.
//   - Your own struct is a whole value if it has or embeds a MarshalJSON, UnmarshalJSON,
//     MarshalText or UnmarshalText method. dst's own type and Unstructured still merge
//     by field.
//   - A non-nil pointer to a bool, a number, a string or a whole value counts as set,
//     even if it points to false, 0 or "". This also holds for the entries of a map.
//   - dst shares no map, slice or pointer with src, except in unexported fields and handles.
//   - After an error, dst is unchanged. A panic in mergo or in a transformer becomes an
//     error. A value that contains itself is an error too.
//
// Your transformers come before these rules. As in mergo, no transformer is called for a
// nil destination.
//
// # Handles
//
// A handle is a pointer to something live that must not be copied, such as a client, a
// context, a file or a sentinel error. Handles stay shared: Merge takes or keeps the
// pointer itself, and never writes to its target. A pointer to a struct is a handle in
// these cases:
//
//   - The struct has only unexported fields. It does not decode itself from JSON or text,
//     and has no DeepCopy or Clone method.
//   - The struct has a lock, and an unexported field that is set.
//   - The pointer is in an interface that has methods, and the struct has a lock or an
//     unexported field. A Kubernetes object is never such a handle.
//
// Merge returns an error where mergo would merge the exported fields of two different
// handles. The exception is a handle in an interface, which dst keeps unless the options
// override it.
//
// # Limits
//
// Values in an interface, such as the entries of a map[string]any, merge as in mergo. So
// an entry that is false, 0 or a pointer to one of those counts as empty.
//
// Merge works on deep copies, so all maps, slices and pointers inside dst are new
// afterwards. Take pointers into dst after the merge. If dst itself is a map, Merge
// updates that map in place, as mergo does. dst keeps its own locks and unexported fields.
//
// Merge returns an error for these values, which it cannot copy:
//
//   - a struct that has both a lock and unexported state, and is held by value in a map,
//     a slice or an interface;
//   - an embedded pointer to an unexported struct;
//   - a value that is nested more than 10,000 levels deep.
package mergocompat
