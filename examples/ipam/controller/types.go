// Package controller is an operator that hands out nested address ranges and
// takes them back, children before parents. It is meant to be copied.
package controller

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// GroupVersion is the API group and version of Network and Subnet.
var GroupVersion = schema.GroupVersion{Group: "ipam.example.com", Version: "v1alpha1"}

const (
	// Finalizer is stored on Networks and on Subnets.
	Finalizer = "ipam.example.com/release"
	// SkipAnnotation, set to "true", lets a Subnet be deleted with no cleanup. Its range
	// then stays recorded in its parent.
	SkipAnnotation = "ipam.example.com/skip-cleanup"
)

// These are the types of condition on Networks and Subnets.
const (
	// ConditionReady says whether a Subnet has its range, or why not.
	ConditionReady = "Ready"
	// ConditionBlocked is present while an object waits for its parent or its deletion is stuck.
	ConditionBlocked = "Blocked"
)

// AddToScheme registers Network and Subnet.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion, &Network{}, &NetworkList{}, &Subnet{}, &SubnetList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}

// A Network is an address space in which no two root Subnets overlap.
type Network struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`
	Status            PoolStatus `json:"status,omitzero"`
}

// A Subnet is an address range, taken from a Network or from another Subnet.
type Subnet struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`
	Spec              SubnetSpec   `json:"spec"`
	Status            SubnetStatus `json:"status,omitzero"`
}

// SubnetSpec asks for a range by CIDR or by capacity. It cannot be changed.
type SubnetSpec struct {
	NetworkName      string `json:"networkName"`
	ParentSubnetName string `json:"parentSubnetName,omitempty"`
	CIDR             string `json:"cidr,omitempty"`
	Capacity         int64  `json:"capacity,omitempty"`
}

// SubnetStatus holds a Subnet's own range, and the parts that its children took.
type SubnetStatus struct {
	Reserved   string `json:"reserved,omitempty"`
	PoolStatus `json:",inline"`
}

// PoolStatus is the status of anything that Subnets take ranges from.
type PoolStatus struct {
	// Allocations are keyed by the child's UID, so that taking and returning a range
	// are idempotent, and a later Subnet of the same name does not get the old range.
	Allocations map[types.UID]Allocation `json:"allocations,omitempty"`
	Conditions  []metav1.Condition       `json:"conditions,omitempty"`
}

// An Allocation is one child's range.
type Allocation struct {
	Name string `json:"name"`
	CIDR string `json:"cidr"`
}

// NetworkList is a list of Networks.
type NetworkList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`
	Items           []Network `json:"items"`
}

// SubnetList is a list of Subnets.
type SubnetList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`
	Items           []Subnet `json:"items"`
}

// A pool is a Network or a Subnet.
type pool interface {
	client.Object
	poolStatus() *PoolStatus
}

func (n *Network) poolStatus() *PoolStatus { return &n.Status }
func (s *Subnet) poolStatus() *PoolStatus  { return &s.Status.PoolStatus }

func (s *Subnet) parentSubnet() string { return s.Spec.ParentSubnetName }

// parentNetwork is empty unless s is a root: only roots take from the Network.
func (s *Subnet) parentNetwork() string {
	if s.Spec.ParentSubnetName != "" {
		return ""
	}
	return s.Spec.NetworkName
}
