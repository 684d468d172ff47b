// Package mergocompat makes existing calls to dario.cat/mergo safe for
// Kubernetes types, without changing how they merge lists.
//
// mergo silently keeps the old Quantity outside a map, mixes the halves of two
// IntOrStrings, takes a pointer to false for unset, and leaves its result
// sharing memory with its input. Moving to merge.Overlay mends all that, but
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
//     Time, IntOrString, RawExtension, yours), and structs with only private
//     fields. Unstructured is entered all the same, as is dst's own type if it
//     is one of yours.
//   - A non-nil pointer to a bool, a number, a string or a whole value is set,
//     also to false, 0 or "". Filling keeps it in dst; overriding takes it from
//     src. The same goes for such pointers as map entries.
//   - dst gains no map, slice or pointer of src, outside private fields.
//   - After any error dst is unchanged. A panic in mergo or in a transformer is
//     an error, and so is a value that contains itself.
//
// Your transformers come before these rules. As in mergo, none is called for a
// nil destination.
//
// # Limits
//
// Values held in an interface, such as the entries of a map[string]any, keep
// mergo's behaviour: filling replaces a false, a 0 or a pointer to one there.
//
// The merge runs on deep copies, and dst gets new maps, slices and pointers. A
// map that dst shared with another variable is therefore not updated there.
//
// dst's own locks and private fields stay as they are. Two things cannot be
// copied and are refused: a struct with both a lock and private state that is
// reached through a pointer, map, slice or interface, and an embedded pointer to
// an unexported struct. Nesting is limited to 10,000 levels.
package mergocompat
