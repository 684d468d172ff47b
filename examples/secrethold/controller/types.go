// Package controller manages storage buckets, and holds each credentials Secret
// until the last Bucket that needs it has been cleaned up. It is meant to be copied.
package controller

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// AddToScheme registers Bucket.
func AddToScheme(scheme *runtime.Scheme) error {
	version := schema.GroupVersion{Group: "storage.example.com", Version: "v1alpha1"}
	scheme.AddKnownTypes(version, &Bucket{}, &BucketList{})
	metav1.AddToGroupVersion(scheme, version)
	return nil
}

// A Bucket stands for one in a storage account.
type Bucket struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`
	Spec              struct {
		SecretName string `json:"secretName"`
	} `json:"spec"`
	Status struct {
		Conditions []metav1.Condition `json:"conditions,omitempty"`
	} `json:"status,omitzero"`
}

// BucketList is a list of Buckets.
type BucketList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`
	Items           []Bucket `json:"items"`
}

// DeepCopy returns a copy that shares no memory with b.
func (b *Bucket) DeepCopy() *Bucket {
	copied := *b
	b.DeepCopyInto(&copied.ObjectMeta)
	copied.Status.Conditions = slices.Clone(b.Status.Conditions)
	return &copied
}

func (b *Bucket) DeepCopyObject() runtime.Object { return b.DeepCopy() }

func (l *BucketList) DeepCopyObject() runtime.Object {
	copied := &BucketList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy()}
	for i := range l.Items {
		copied.Items = append(copied.Items, *l.Items[i].DeepCopy())
	}
	return copied
}
