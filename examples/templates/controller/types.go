package controller

import (
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

var groupVersion = schema.GroupVersion{Group: "templates.example.com", Version: "v1alpha1"}

// The custom resources that the controller reads.
var (
	Databases = groupVersion.WithResource("databases")
	Templates = groupVersion.WithResource("databasetemplates")
)

// The conditions of a Database.
const (
	ConditionApplied = "Applied" // The StatefulSet matches the template and the patch.
	ConditionBlocked = "Blocked" // The finalizer is waiting or failing.
)

// A Database asks for a StatefulSet of the same name.
type Database struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Spec   DatabaseSpec   `json:"spec"`
	Status DatabaseStatus `json:"status"`
}

// DatabaseSpec names the layers that go over the defaults. Both are optional.
type DatabaseSpec struct {
	TemplateName string `json:"templateName,omitempty"`
	// Patch is text because kubectl apply would act on a nested null itself.
	Patch string `json:"patch,omitempty"`
}

// DatabaseStatus says what became of the spec.
type DatabaseStatus struct {
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// A Template is part of a StatefulSet spec, shared by the Databases that name it.
type Template struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Spec appsv1.StatefulSetSpec `json:"spec"`
}
