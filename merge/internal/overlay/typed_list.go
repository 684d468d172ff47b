package overlay

import (
	"cmp"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/safereconcile/safereconcile/merge/internal/clone"
	"github.com/safereconcile/safereconcile/merge/internal/envorder"
	"github.com/safereconcile/safereconcile/merge/internal/plan"
)

// typedList is mergeList for a keyed list of a built-in type.
type typedList[T any] struct {
	key      func(*T) key
	deepCopy func(in, out *T) // out is a shallow copy already
	entry    typed[T]
}

// merge appends the result's layout to sources, as pair does.
func (l *typedList[T]) merge(dst, src *[]T, sources []int32, trail *clone.Trail) ([]int32, error) {
	base, layer := *dst, *src
	if base == nil && len(layer) == 0 {
		return nil, nil
	}
	var keys []key
	if total := len(base) + len(layer); total <= tinyList {
		keys = make([]key, 0, tinyList) // on the stack, where clearing it is the cost
	} else {
		keys = slices.Grow(make([]key, 0, shortList), total)
	}
	for i := range base {
		keys = append(keys, l.key(&base[i]))
	}
	for i := range layer {
		keys = append(keys, l.key(&layer[i]))
	}
	sources = pair(keys, len(base), sources)
	out := make([]T, len(sources))
	copy(out, base)
	*dst = out
	for i, source := range sources {
		if source == none {
			l.deepCopy(&base[i], &out[i])
		} else if err := l.entry(&out[i], &layer[source], trail); err != nil {
			return nil, err
		}
	}
	return sources, nil
}

func (l *typedList[T]) typed(dst, src *[]T, trail *clone.Trail) error {
	var buffer [2 * tinyList]int32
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
		key: func(v *corev1.EnvVar) key { return key{text: v.Name} },
		deepCopy: func(in, out *corev1.EnvVar) {
			if in.ValueFrom != nil || len(rest) > 0 {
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
		var buffer [shortList]int32
		sources, err := list.merge(dst, src, buffer[:0], trail)
		if err == nil && refersAhead(*dst, *src, sources) {
			orderEnv(n, reflect.ValueOf(dst).Elem(), reflect.ValueOf(src).Elem(), sources)
		}
		return err
	}
}

// refersAhead reports whether a value of the layer may name a later variable.
// Only short lists are searched, which keeps the cost linear.
func refersAhead(merged, layer []corev1.EnvVar, sources []int32) bool {
	for i, source := range sources {
		if source == none {
			continue
		}
		for name, rest, ok := envorder.NextReference(layer[source].Value); ok; name, rest, ok = envorder.NextReference(rest) {
			if len(merged) > shortList || slices.ContainsFunc(merged[i+1:], func(v corev1.EnvVar) bool { return v.Name == name }) {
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
		key:      func(m *corev1.VolumeMount) key { return key{text: m.MountPath} },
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
		key: func(p *corev1.ContainerPort) key {
			return key{text: cmp.Or(string(p.Protocol), n.Keys[1].Default), number: int64(p.ContainerPort)}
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
