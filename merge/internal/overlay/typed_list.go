package overlay

import (
	"cmp"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/safereconcile/safereconcile/merge/internal/clone"
	"github.com/safereconcile/safereconcile/merge/internal/envorder"
	"github.com/safereconcile/safereconcile/merge/internal/layout"
	"github.com/safereconcile/safereconcile/merge/internal/plan"
)

// typedList is mergeList for a keyed list of a built-in type, in which the keys
// alone decide the layout.
type typedList[T any] struct {
	node     *plan.Node
	key      func(*T) layout.Key
	deepCopy func(in, out *T) // out is a shallow copy already
	entry    typed[T]
	// clash, if set, reports whether entries with different keys may concern each other.
	clash func(base, layer *T) bool
}

// merge appends the result's layout to slots, unless it hands the list over.
func (l *typedList[T]) merge(dst, src *[]T, slots []layout.Slot, trail *clone.Trail) ([]layout.Slot, error) {
	base, layer := *dst, *src
	if base == nil && len(layer) == 0 {
		return nil, nil
	}
	var keys []layout.Key
	if total := len(base) + len(layer); total <= layout.Tiny {
		keys = make([]layout.Key, 0, layout.Tiny) // on the stack, where clearing it is the cost
	} else {
		keys = slices.Grow(make([]layout.Key, 0, layout.Short), total)
	}
	for i := range base {
		keys = append(keys, l.key(&base[i]))
	}
	for i := range layer {
		keys = append(keys, l.key(&layer[i]))
	}
	slots, repeats := layout.Pair(keys, len(base), slots)
	if len(layer) > 0 && (repeats || l.mayClash(base, layer, keys)) {
		return nil, mergeList(l.node, reflect.ValueOf(dst).Elem(), reflect.ValueOf(src).Elem(), trail)
	}
	out := make([]T, len(slots))
	copy(out, base)
	*dst = out
	for i, s := range slots {
		if s.Source == layout.None {
			l.deepCopy(&base[i], &out[i])
		} else if err := l.entry(&out[i], &layer[s.Source], trail); err != nil {
			return nil, err
		}
	}
	return slots, nil
}

func (l *typedList[T]) mayClash(base, layer []T, keys []layout.Key) bool {
	for i := 0; i < len(base) && l.clash != nil; i++ {
		for j := range layer {
			if len(keys) > layout.Short || keys[i] != keys[len(base)+j] && l.clash(&base[i], &layer[j]) {
				return true
			}
		}
	}
	return false
}

func (l *typedList[T]) typed(dst, src *[]T, trail *clone.Trail) error {
	var buffer [2 * layout.Tiny]layout.Slot
	_, err := l.merge(dst, src, buffer[:0], trail)
	return err
}

func keyedBy(n *plan.Node, names ...string) bool {
	return n.Kind == plan.KeyedList && slices.EqualFunc(n.Keys, names, func(k plan.Key, name string) bool { return k.Name == name })
}

func envList(n *plan.Node) typed[[]corev1.EnvVar] {
	rest, ok := remainder(n.Elem, "name", "value", "valueFrom")
	if !ok || !keyedBy(n, "name") {
		return nil
	}
	list := typedList[corev1.EnvVar]{
		node: n,
		key:  func(v *corev1.EnvVar) layout.Key { return layout.Key{Text: v.Name} },
		deepCopy: func(in, out *corev1.EnvVar) {
			if in.ValueFrom != nil || rest.needed {
				in.DeepCopyInto(out)
			}
		},
		entry: func(dst, src *corev1.EnvVar, trail *clone.Trail) error {
			if dst.ValueFrom != nil || src.ValueFrom != nil {
				return general(n.Elem, dst, src, trail)
			}
			dst.Name = src.Name
			override(&dst.Value, src.Value)
			return mergeRemainder(rest, dst, src, trail)
		},
	}
	return func(dst, src *[]corev1.EnvVar, trail *clone.Trail) error {
		var buffer [layout.Short]layout.Slot
		slots, err := list.merge(dst, src, buffer[:0], trail)
		if err == nil && refersAhead(*dst, *src, slots) {
			orderEnv(n, reflect.ValueOf(dst).Elem(), reflect.ValueOf(src).Elem(), slots)
		}
		return err
	}
}

// refersAhead reports whether a value of the layer may name a later variable.
// Only short lists are searched, which keeps the cost linear.
func refersAhead(merged, layer []corev1.EnvVar, slots []layout.Slot) bool {
	for i, s := range slots {
		if s.Source == layout.None {
			continue
		}
		for name, rest, ok := envorder.NextReference(layer[s.Source].Value); ok; name, rest, ok = envorder.NextReference(rest) {
			if len(merged) > layout.Short || slices.ContainsFunc(merged[i+1:], func(v corev1.EnvVar) bool { return v.Name == name }) {
				return true
			}
		}
	}
	return false
}

func mountList(n *plan.Node) typed[[]corev1.VolumeMount] {
	rest, ok := remainder(n.Elem, "name", "readOnly", "recursiveReadOnly", "mountPath", "subPath", "mountPropagation", "subPathExpr")
	if !ok || !keyedBy(n, "mountPath") {
		return nil
	}
	return (&typedList[corev1.VolumeMount]{
		node:     n,
		key:      func(m *corev1.VolumeMount) layout.Key { return layout.Key{Text: m.MountPath} },
		deepCopy: (*corev1.VolumeMount).DeepCopyInto,
		entry: func(dst, src *corev1.VolumeMount, trail *clone.Trail) error {
			if dst.SubPathExpr != "" || src.SubPathExpr != "" {
				return general(n.Elem, dst, src, trail)
			}
			dst.MountPath = src.MountPath
			override(&dst.Name, src.Name)
			override(&dst.ReadOnly, src.ReadOnly)
			overridePointer(&dst.RecursiveReadOnly, src.RecursiveReadOnly)
			overridePointer(&dst.MountPropagation, src.MountPropagation)
			override(&dst.SubPath, src.SubPath)
			return mergeRemainder(rest, dst, src, trail)
		},
	}).typed
}

func portList(n *plan.Node) typed[[]corev1.ContainerPort] {
	rest, ok := remainder(n.Elem, "name", "hostPort", "containerPort", "protocol", "hostIP")
	if !ok || !keyedBy(n, "containerPort", "protocol") {
		return nil
	}
	return (&typedList[corev1.ContainerPort]{
		node: n,
		key: func(p *corev1.ContainerPort) layout.Key {
			return layout.Key{Text: cmp.Or(string(p.Protocol), n.Keys[1].Default), Number: int64(p.ContainerPort)}
		},
		clash: func(base, layer *corev1.ContainerPort) bool {
			return layer.Name != "" && layer.Name == base.Name || layer.HostPort != 0 && layer.HostPort == base.HostPort ||
				layer.HostIP != "" || base.HostIP != ""
		},
		deepCopy: (*corev1.ContainerPort).DeepCopyInto,
		entry: func(dst, src *corev1.ContainerPort, trail *clone.Trail) error {
			dst.ContainerPort = src.ContainerPort
			override(&dst.Name, src.Name)
			override(&dst.HostPort, src.HostPort)
			override(&dst.Protocol, src.Protocol)
			override(&dst.HostIP, src.HostIP)
			return mergeRemainder(rest, dst, src, trail)
		},
	}).typed
}
