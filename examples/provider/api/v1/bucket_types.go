package v1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
)

// A Bucket is storage in a tenant's cloud account, and a gateway that serves it in the cluster.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:validation:XValidation:rule="self.metadata.name.size() <= 63",message="the name must fit in a label: at most 63 characters"
type Bucket struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   BucketSpec   `json:"spec"`
	Status BucketStatus `json:"status,omitempty"`
}

// StorageName is the bucket's name in the cloud, where all tenants share one set of names.
func (b *Bucket) StorageName() string { return b.Namespace + "." + b.Name }

// Secrets returns those that b uses.
func (b *Bucket) Secrets() []types.NamespacedName {
	return []types.NamespacedName{{Namespace: b.Namespace, Name: b.Spec.SecretRef.Name}}
}

// ConfigMaps returns those that b uses.
func (b *Bucket) ConfigMaps() []types.NamespacedName {
	return []types.NamespacedName{{Namespace: b.Namespace, Name: b.Spec.CARef.Name}}
}

// BucketSpec is what a tenant asks for.
type BucketSpec struct {
	// Endpoint is the address of the cloud.
	// +kubebuilder:validation:Pattern=`^https://`
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="a bucket cannot move to another cloud"
	Endpoint string `json:"endpoint"`
	// SecretRef names a Secret with the keys username and password. It may be
	// pointed at another Secret for the same account.
	SecretRef Reference `json:"secretRef"`
	// CARef names a ConfigMap with the key ca.crt, which the endpoint is verified with.
	CARef Reference `json:"caRef"`
	// DeletionPolicy says whether the storage is deleted with this object.
	// +kubebuilder:default=Delete
	DeletionPolicy DeletionPolicy `json:"deletionPolicy,omitempty"`
	// Gateway is a pod template that is laid over the gateway's own.
	// ---
	// It is decoded for each Bucket alone: as a Go struct without a schema, one
	// tenant's typo would keep the controller from listing anyone's Buckets.
	Gateway *runtime.RawExtension `json:"gateway,omitempty"`
}

// A Reference names an object in the Bucket's namespace.
type Reference struct {
	// Name is the object's name.
	// ---
	// One that no object can have is refused, since cleanup could not look it up.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	Name string `json:"name"`
}

// A DeletionPolicy is Delete or Retain.
// +kubebuilder:validation:Enum=Delete;Retain
type DeletionPolicy string

// Retain keeps the storage when its Bucket is deleted.
const Retain DeletionPolicy = "Retain"

// BucketStatus is what the controller has seen.
type BucketStatus struct {
	// Conditions has Ready, which says why while the Bucket waits or fails.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// BucketList is a list of Buckets.
//
// +kubebuilder:object:root=true
type BucketList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []Bucket `json:"items"`
}
