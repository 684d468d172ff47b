// Package app holds a custom resource with 20 fields, and a controller for it that can be
// built with one of several bugs that need no fault. It does not import safereconcile.
package app

import (
	"embed"
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
)

// CRDs holds the definition of App.
//
//go:embed apps.yaml
var CRDs embed.FS

func init() {
	version := schema.GroupVersion{Group: "crash.example.com", Version: "v1"}
	scheme.Scheme.AddKnownTypes(version, &App{}, &AppList{})
	metav1.AddToGroupVersion(scheme.Scheme, version)
}

// App is a Deployment with its settings, and perhaps a Service, a claim, a Job and a disk in a cloud.
type App struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              Spec   `json:"spec"`
	Status            Status `json:"status"`
}

// Spec is what a user asks for.
type Spec struct {
	Image          string                       `json:"image"`
	Replicas       *int32                       `json:"replicas,omitempty"`
	Port           int32                        `json:"port,omitempty"`
	Args           []string                     `json:"args,omitempty"`
	Labels         map[string]string            `json:"labels,omitempty"`
	LogLevel       string                       `json:"logLevel,omitempty"`
	Expose         bool                         `json:"expose,omitempty"`
	Timeout        *metav1.Duration             `json:"timeout,omitempty"`
	Hosts          []string                     `json:"hosts,omitempty"`
	DeletionPolicy string                       `json:"deletionPolicy,omitempty"`
	Description    string                       `json:"description,omitempty"` // The controller does not read it.
	SecretName     string                       `json:"secretName,omitempty"`
	DiskSize       int32                        `json:"diskSize,omitempty"`
	Region         string                       `json:"region,omitempty"`
	ClaimSize      *resource.Quantity           `json:"claimSize,omitempty"`
	TLS            *TLS                         `json:"tls,omitempty"`
	Backup         *Backup                      `json:"backup,omitempty"`
	Env            []corev1.EnvVar              `json:"env,omitempty"`
	Resources      *corev1.ResourceRequirements `json:"resources,omitempty"`
	Tolerations    []corev1.Toleration          `json:"tolerations,omitempty"`
}

// TLS says who signs the certificate.
type TLS struct {
	Issuer string `json:"issuer"`
}

// Backup says when to make one.
type Backup struct {
	Schedule string `json:"schedule,omitempty"`
}

// Status is what the controller records.
type Status struct {
	ObservedGeneration int64        `json:"observedGeneration,omitempty"`
	Message            string       `json:"message,omitempty"`
	SyncedAt           *metav1.Time `json:"syncedAt,omitempty"`
}

// AppList is a list of Apps.
type AppList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []App `json:"items"`
}

// DeepCopyObject implements runtime.Object.
func (a *App) DeepCopyObject() runtime.Object { return deepCopy(a) }

// DeepCopyObject implements runtime.Object.
func (l *AppList) DeepCopyObject() runtime.Object { return deepCopy(l) }

func deepCopy[T any](in *T) *T {
	out := new(T)
	data, _ := json.Marshal(in) // These types hold nothing but JSON.
	_ = json.Unmarshal(data, out)
	return out
}

// Sample returns an App with about half of its fields set.
func Sample() *App {
	return &App{ObjectMeta: metav1.ObjectMeta{Name: "a"}, Spec: Spec{
		Image: "web:1", Port: 8080, Labels: map[string]string{"team": "a"}, Expose: true, Hosts: []string{"a.invalid", "b.invalid"},
		DiskSize: 1, Region: "north", ClaimSize: new(resource.MustParse("1Gi")), TLS: &TLS{Issuer: "ca"},
		Backup: &Backup{Schedule: "0 1 * * *"}, Env: []corev1.EnvVar{{Name: "MODE", Value: "fast"}},
	}}
}
