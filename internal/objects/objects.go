// Package objects has what package finalizer and the simulated server both do
// with a Kubernetes object of any kind.
package objects

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
)

// Object is a pointer to a Kubernetes object.
type Object interface {
	metav1.Object
	runtime.Object
}

// Key returns the namespace and name of obj.
func Key(obj metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: obj.GetNamespace(), Name: obj.GetName()}
}

// Copy returns a deep copy of obj.
func Copy[T runtime.Object](obj T) T { return obj.DeepCopyObject().(T) }
