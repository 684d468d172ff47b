package merge_test

import (
	"encoding/json"
	"os"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/safereconcile/safereconcile/merge"
)

type overlayCase struct {
	Name                string
	Base, Overlay, Want json.RawMessage
}

func TestOverlayCases(t *testing.T) {
	byKind := map[string]func(*testing.T, overlayCase){
		"ControllerRevision":    runCase[appsv1.ControllerRevision],
		"Deployment":            runCase[appsv1.Deployment],
		"PersistentVolumeClaim": runCase[corev1.PersistentVolumeClaim],
		"PodTemplate":           runCase[corev1.PodTemplate],
		"Secret":                runCase[corev1.Secret],
		"Service":               runCase[corev1.Service],
		"StatefulSet":           runCase[appsv1.StatefulSet],
		"Thing":                 runCase[unstructured.Unstructured],
	}
	file, err := os.ReadFile("testdata/overlay.yaml")
	must(t, err)
	var cases []overlayCase
	must(t, yaml.UnmarshalStrict(file, &cases))
	if len(cases) == 0 {
		t.Fatal("no cases")
	}
	for _, c := range cases {
		t.Run(c.Name, func(t *testing.T) {
			var header struct{ Kind string }
			must(t, json.Unmarshal(c.Base, &header))
			byKind[header.Kind](t, c)
		})
	}
}

func runCase[T any](t *testing.T, c overlayCase) {
	checkOverlay[T](t, string(c.Base), string(c.Overlay), string(c.Want))
}

// checkOverlay takes its three values as YAML.
func checkOverlay[T any](t *testing.T, base, overlay, want string, opts ...merge.Option) {
	t.Helper()
	b, o := decode[T](t, base), decode[T](t, overlay)
	got, err := merge.Overlay(b, o, opts...)
	must(t, err)
	assertEqual(t, "result", got, decode[T](t, want))
	assertEqual(t, "base afterwards", b, decode[T](t, base))
	assertEqual(t, "overlay afterwards", o, decode[T](t, overlay))
	assertDisjoint(t, got, b, o)

	again, err := merge.Overlay(got, o, opts...)
	must(t, err)
	assertEqual(t, "second application", again, got)
}
