package controller

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
)

// A larger project would have controller-gen write these.

func (s PoolStatus) deepCopy() PoolStatus {
	return PoolStatus{Allocations: maps.Clone(s.Allocations), Conditions: slices.Clone(s.Conditions)}
}

// DeepCopy returns a copy that shares no memory with n.
func (n *Network) DeepCopy() *Network {
	return &Network{TypeMeta: n.TypeMeta, ObjectMeta: *n.ObjectMeta.DeepCopy(), Status: n.Status.deepCopy()}
}

// DeepCopy returns a copy that shares no memory with s.
func (s *Subnet) DeepCopy() *Subnet {
	return &Subnet{TypeMeta: s.TypeMeta, ObjectMeta: *s.ObjectMeta.DeepCopy(), Spec: s.Spec,
		Status: SubnetStatus{Reserved: s.Status.Reserved, PoolStatus: s.Status.deepCopy()}}
}

// DeepCopy returns a copy that shares no memory with l.
func (l *NetworkList) DeepCopy() *NetworkList {
	return &NetworkList{TypeMeta: l.TypeMeta, ListMeta: *l.ListMeta.DeepCopy(), Items: copyItems(l.Items, (*Network).DeepCopy)}
}

// DeepCopy returns a copy that shares no memory with l.
func (l *SubnetList) DeepCopy() *SubnetList {
	return &SubnetList{TypeMeta: l.TypeMeta, ListMeta: *l.ListMeta.DeepCopy(), Items: copyItems(l.Items, (*Subnet).DeepCopy)}
}

func (n *Network) DeepCopyObject() runtime.Object     { return n.DeepCopy() }
func (s *Subnet) DeepCopyObject() runtime.Object      { return s.DeepCopy() }
func (l *NetworkList) DeepCopyObject() runtime.Object { return l.DeepCopy() }
func (l *SubnetList) DeepCopyObject() runtime.Object  { return l.DeepCopy() }

func copyItems[T any](items []T, deepCopy func(*T) *T) []T {
	copied := slices.Clone(items)
	for i := range items {
		copied[i] = *deepCopy(&items[i])
	}
	return copied
}

func copyPool[T pool](obj T) T { return obj.DeepCopyObject().(T) }
