// Package widget holds a custom resource, a fake cloud, and small controllers for
// them, each of which can be built with one planted bug. None imports safereconcile.
package widget

import (
	"context"
	"embed"
	"errors"
	"maps"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/config"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
)

// CRDs holds the definition of Widget.
//
//go:embed widgets.yaml
var CRDs embed.FS

// As a kubebuilder suite does.
func init() {
	version := schema.GroupVersion{Group: "crash.example.com", Version: "v1"}
	scheme.Scheme.AddKnownTypes(version, &Widget{}, &WidgetList{})
	metav1.AddToGroupVersion(scheme.Scheme, version)
}

// Widget means something else to each controller.
type Widget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              Spec   `json:"spec"`
	Status            Status `json:"status"`
}

// Spec is what a user asks for.
type Spec struct {
	Size   int32  `json:"size,omitempty"`
	Parent string `json:"parent,omitempty"`
}

// Status is what a controller records.
type Status struct {
	Value    string   `json:"value,omitempty"`
	Reserved []string `json:"reserved,omitempty"`
}

// WidgetList is a list of Widgets.
type WidgetList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []Widget `json:"items"`
}

// New returns a Widget.
func New(name string, spec Spec) *Widget {
	return &Widget{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec}
}

// DeepCopyObject implements runtime.Object.
func (w *Widget) DeepCopyObject() runtime.Object {
	return &Widget{w.TypeMeta, *w.DeepCopy(), w.Spec, Status{w.Status.Value, slices.Clone(w.Status.Reserved)}}
}

// DeepCopyObject implements runtime.Object.
func (l *WidgetList) DeepCopyObject() runtime.Object {
	out := &WidgetList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy()}
	for i := range l.Items {
		out.Items = append(out.Items, *l.Items[i].DeepCopyObject().(*Widget))
	}
	return out
}

// Setup adds controllers to a manager.
type Setup func(ctrl.Manager) error

// Run runs the controllers until ctx ends. They see only namespace, so that tests can share a server.
func (setup Setup) Run(ctx context.Context, cfg *rest.Config, namespace string) error {
	mgr, err := ctrl.NewManager(cfg, ctrl.Options{
		Metrics:    metricsserver.Options{BindAddress: "0"},
		Controller: config.Controller{SkipNameValidation: new(true)},
		Cache:      cache.Options{DefaultNamespaces: map[string]cache.Config{namespace: {}}},
	})
	if err != nil {
		return err
	}
	if err := setup(mgr); err != nil {
		return err
	}
	return mgr.Start(ctx)
}

// ErrNoDisk is the cloud's answer to deleting a disk that it does not have.
var ErrNoDisk = errors.New("no such disk")

// Cloud holds disks by name.
type Cloud struct {
	mu    sync.Mutex
	disks map[string]int32
}

// Disks returns the size of each disk.
func (c *Cloud) Disks() map[string]int32 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.disks)
}

// Reset empties the cloud. Call it before anything else.
func (c *Cloud) Reset() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.disks = map[string]int32{}
}

// Put creates or resizes a disk.
func (c *Cloud) Put(ctx context.Context, name string, size int32) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if ctx.Err() == nil {
		c.disks[name] = size
	}
	return ctx.Err()
}

// Delete deletes a disk.
func (c *Cloud) Delete(ctx context.Context, name string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, exists := c.disks[name]; !exists && ctx.Err() == nil {
		return ErrNoDisk
	} else if ctx.Err() == nil {
		delete(c.disks, name)
	}
	return ctx.Err()
}
