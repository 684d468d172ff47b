package sync_test

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"testing"

	"github.com/go-logr/logr"
	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/yaml"

	"github.com/safereconcile/safereconcile/examples/internal/controlplane"
	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/merge"
	"github.com/safereconcile/safereconcile/merge/children"
)

const (
	annotation = "example.com/applied"

	// Sync writes in one namespace, and what it is compared with in the other.
	synced, reference = "synced", "reference"
)

func TestMain(m *testing.M) {
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "10")); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

func TestOnARealServer(t *testing.T) {
	log.SetLogger(logr.Discard())
	config := controlplane.StartAPIServer(t, os.DirFS("testdata/crds")).Config()
	config.WarningHandler = rest.NoWarnings{}
	scheme.Scheme.AddKnownTypeWithName(widgetKind, &widget{})
	metav1.AddToGroupVersion(scheme.Scheme, widgetKind.GroupVersion())
	c, err := client.New(config, client.Options{})
	expect.NoError(t, err)
	for _, name := range []string{synced, reference} {
		expect.NoError(t, c.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}))
	}
	s := &server{Client: c, config: config}
	t.Run("every kind settles after one write", s.testKinds)
	t.Run("random changes end as with server-side apply", s.testRandomChanges)
	t.Run("edits by others are repaired or kept", s.testEdits)
	t.Run("without managedFields, nothing of others is deleted", s.testStripped)
	t.Run("the controller's field manager may be renamed", s.testRenamedManager)
	t.Run("an annotation of the release changes no pod template", s.testUpgrade)
	t.Run("the documented differences from server-side apply", s.testDifferences)
	t.Run("children", s.testChildren)
	t.Run("the recipes write only what has changed", s.testRecipes)
	t.Run("a webhook that rewrites a field causes updates that change nothing", s.testWebhook)
}

var widgetKind = schema.GroupVersionKind{Group: "sync.example.com", Version: "v1", Kind: "Widget"}

// widget has no merge tags, so only managedFields tell how its lists merge.
type widget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Spec struct {
		Size      int                `json:"size,omitempty"`
		Public    *bool              `json:"public,omitempty"`
		Backup    *backend           `json:"backup,omitempty"`
		Backends  []backend          `json:"backends,omitempty"`
		Fallbacks []backend          `json:"fallbacks,omitempty"`
		Paused    bool               `json:"paused,omitempty"`
		Replicas  *int               `json:"replicas,omitempty"`
		Tags      []string           `json:"tags,omitempty"`
		Hosts     []string           `json:"hosts,omitempty"`
		Pools     map[string]backend `json:"pools,omitempty"`
		Settings  map[string]string  `json:"settings,omitempty"`
		Selector  map[string]string  `json:"selector,omitempty"`
		Env       []corev1.EnvVar    `json:"env,omitempty"`
		Listeners []listener         `json:"listeners,omitempty"`
	} `json:"spec"`
}

type listener struct {
	Port    int       `json:"port"`
	Note    string    `json:"note,omitempty"`
	Timeout int       `json:"timeout,omitempty"`
	Routes  []backend `json:"routes,omitempty"`
}

type backend struct {
	Name   string `json:"name,omitempty"`
	Zone   string `json:"zone,omitempty"`
	Weight int    `json:"weight,omitempty"`
	Note   string `json:"note,omitempty"`
}

func (w *widget) DeepCopyObject() runtime.Object {
	out, _ := merge.Overlay(w, nil)
	return out
}

type server struct {
	client.Client
	config  *rest.Config
	objects int
}

type tree = map[string]any

// tester is what *testing.T and *rapid.T have in common.
type tester interface {
	Helper()
	Context() context.Context
	Fatalf(format string, args ...any)
}

// subject is one object, which exists in both namespaces.
type subject struct {
	tester
	*server
	kind metav1.TypeMeta
	name string

	unstructured bool
	options      []merge.Option
	stripped     bool // Sync sees no managedFields
	compared     bool // it has been applied in the namespace reference
	manager      string
	owner        client.Object // If this is set, package children writes the object.
}

func (s *server) newSubject(t tester, kind metav1.TypeMeta) *subject {
	s.objects++
	return &subject{tester: t, server: s, kind: kind, name: fmt.Sprint("object-", s.objects), manager: "controller"}
}

func (s *subject) asUnstructured(yes bool) *subject {
	s.unstructured = yes
	return s
}

func (s *subject) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatalf("%v", err)
	}
}

func (s *subject) parse(text string) (fields tree) {
	s.must(yaml.Unmarshal([]byte(text), &fields))
	return fields
}

func (s *subject) encode(v any) []byte {
	text, err := json.Marshal(v)
	s.must(err)
	return text
}

func (s *subject) untyped(namespace string, fields tree) *unstructured.Unstructured {
	object := &unstructured.Unstructured{Object: tree{}}
	if fields != nil {
		s.must(json.Unmarshal(s.encode(fields), &object.Object))
	}
	object.SetGroupVersionKind(s.kind.GroupVersionKind())
	object.SetNamespace(namespace)
	object.SetName(s.name)
	return object
}

// object returns fields in the form that Sync is given.
func (s *subject) object(fields tree) client.Object {
	if s.unstructured {
		return s.untyped(synced, fields)
	}
	typed, err := s.Scheme().New(s.kind.GroupVersionKind())
	s.must(err)
	s.must(yaml.UnmarshalStrict(s.encode(s.untyped(synced, fields)), typed))
	return typed.(client.Object)
}

// read returns nil if the object does not exist.
func (s *subject) read() client.Object {
	live := s.object(nil)
	if err := s.Get(s.Context(), client.ObjectKeyFromObject(live), live); err != nil {
		s.must(client.IgnoreNotFound(err))
		return nil
	}
	if s.stripped {
		live.SetManagedFields(nil)
	}
	return live
}

func (s *subject) differences(desired tree) []string {
	object := s.object(desired)
	if s.owner != nil {
		s.must(controllerutil.SetControllerReference(s.owner, object, s.Scheme()))
	}
	paths, err := merge.SyncDiff(s.read(), object, annotation, s.options...)
	s.must(err)
	return paths
}

// sync makes at most one write, which must be enough.
func (s *subject) sync(desired tree) (wrote bool) {
	s.Helper()
	live := s.read()
	next, changed, err := merge.Sync(live, s.object(desired), annotation, s.options...)
	s.must(err)
	if s.owner != nil {
		stored, err := children.New(s.Client, annotation).Sync(s.Context(), s.owner, s.object(desired))
		s.must(err)
		changed = live == nil || live.GetResourceVersion() != stored[0].GetResourceVersion()
	} else if live == nil {
		s.must(s.Create(s.Context(), next, client.FieldOwner(s.manager)))
	} else if changed {
		s.must(s.Update(s.Context(), next, client.FieldOwner(s.manager)))
	}
	if paths := s.differences(desired); len(paths) > 0 {
		s.Fatalf("after one write, %q still differ from %s", paths, s.encode(desired))
	}
	return changed
}

func (s *subject) patch(namespace string, kind types.PatchType, patch any, opts ...client.PatchOption) error {
	return s.Patch(s.Context(), s.untyped(namespace, nil), client.RawPatch(kind, s.encode(patch)), append(opts, client.FieldOwner("other"))...)
}

func (s *subject) stored(namespace string) *unstructured.Unstructured {
	object := s.untyped(namespace, nil)
	s.must(s.Get(s.Context(), client.ObjectKeyFromObject(object), object))
	return object
}

// assertSameAs compares the synced object with another.
func (s *subject) assertSameAs(what string, other *unstructured.Unstructured) {
	s.Helper()
	if diff := cmp.Diff(withoutIdentity(other.Object), withoutIdentity(s.stored(synced).Object)); diff != "" {
		s.Fatalf("-%s +Sync:\n%s", what, diff)
	}
}

// withoutIdentity blanks what the server gives to only one object.
func withoutIdentity(value any) any {
	switch value := value.(type) {
	case []any:
		for _, entry := range value {
			withoutIdentity(entry)
		}
	case tree:
		for name, field := range value {
			switch withoutIdentity(field); name {
			case "clusterIP", "clusterIPs", "nodePort", "healthCheckNodePort", "controller-uid", "batch.kubernetes.io/controller-uid":
				value[name] = "allocated"
			case "uid", "namespace", "resourceVersion", "generation", "creationTimestamp", "managedFields", "ownerReferences", annotation, "deprecated.daemonset.template.generation":
				delete(value, name)
			case "annotations":
				if len(field.(tree)) == 0 {
					delete(value, name)
				}
			default:
				// A Go type cannot tell these from absent fields.
				if list, ok := field.([]any); ok && len(list) == 0 || (name == "settings" || name == "pools" || name == "selector") && fmt.Sprint(field) == "map[]" {
					delete(value, name)
				}
			}
		}
	}
	return value
}
