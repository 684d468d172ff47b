package merge_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/safereconcile/safereconcile/merge"
)

func TestYourListsOfKubernetesTypesKeepTheBasesEntries(t *testing.T) {
	type spec struct {
		Env         []corev1.EnvVar                 `json:"env"`
		EnvFrom     []corev1.EnvFromSource          `json:"envFrom"`
		Sidecars    []corev1.Container              `json:"sidecars"`
		Volumes     []*corev1.Volume                `json:"volumes"`
		Mounts      *[]corev1.VolumeMount           `json:"mounts"`
		Tolerations []corev1.Toleration             `json:"tolerations"`
		Ports       map[string][]corev1.ServicePort `json:"ports"`
		Conditions  []metav1.Condition              `json:"conditions"`
		Tagged      []corev1.EnvVar                 `json:"tagged" patchStrategy:"replace"`
		Pod         *corev1.PodSpec                 `json:"pod"`
	}
	everyWay[spec](t,
		`{env: [{name: A}], envFrom: [{secretRef: {name: a}}], sidecars: [{name: s, image: i}], volumes: [{name: v}], tolerations: [{key: a}],
		  mounts: [{name: v, mountPath: /v}], ports: {k: [{name: a, port: 1}]}, conditions: [{type: A}], tagged: [{name: A}], pod: {tolerations: [{key: a}]}}`,
		`{env: [{name: B}], envFrom: [{configMapRef: {name: a}}], sidecars: [{name: s, tty: true}], volumes: [{name: w}], tolerations: [{operator: Exists}],
		  mounts: [{name: w, mountPath: /w}], ports: {k: [{name: b, port: 2}]}, conditions: [{type: B}], tagged: [{name: B}], pod: {tolerations: [{key: b}]}}`,
		`{env: [{name: A}, {name: B}], envFrom: [{secretRef: {name: a}}, {configMapRef: {name: a}}], sidecars: [{name: s, image: i, tty: true}],
		  volumes: [{name: v}, {name: w}], tolerations: [{key: a}, {operator: Exists}], mounts: [{name: v, mountPath: /v}, {name: w, mountPath: /w}],
		  ports: {k: [{name: a, port: 1}, {name: b, port: 2}]}, conditions: [{type: A}, {type: B}], tagged: [{name: B}], pod: {tolerations: [{key: b}]}}`)
	everyWay[spec](t, `{env: [{name: A}]}`, `{env: [{name: B}]}`, `{env: [{name: B}]}`, merge.WithReplace("env"))
}

func TestUnstructuredOfABuiltinKindMergesAsThatKind(t *testing.T) {
	const header = `apiVersion: apps/v1, kind: Deployment, `
	volumes := func(header, list string) string {
		return `{` + header + `spec: {template: {spec: {volumes: ` + list + `}}}}`
	}
	const data, extra, both = `[{name: data}]`, `[{name: extra}]`, `[{name: data}, {name: extra}]`
	for _, check := range []checker{
		checkOverlay[*unstructured.Unstructured], checkPatch[*unstructured.Unstructured],
		checkOverlay[unstructured.Unstructured], checkPatch[unstructured.Unstructured], overlayUntyped, patchUntyped,
	} {
		check(t, volumes(header, data), volumes(header, extra), volumes(header, both))
		check(t, volumes(header, data), volumes(header, extra), volumes(header, extra), merge.WithReplace("spec.template.spec.volumes"))
		const custom = `apiVersion: example.com/v1, kind: Deployment, `
		check(t, volumes(custom, data), volumes(custom, extra), volumes(custom, extra))
	}
	overlayUntyped(t, volumes(header, data), volumes("", extra), volumes(header, both))
	overlayUntyped(t, volumes("", data), volumes(header, extra), volumes(header, both))
	patchUntyped(t, volumes(header, data), volumes("", extra), volumes(header, both))

	base := decode[*unstructured.Unstructured](t, volumes(header, data))
	_, err := merge.Overlay(base, base, merge.WithSet("spec.templat.spec.args"))
	assertError(t, err, "spec.templat", `did you mean "template"?`)
}

func TestAStructThatEmbedsAKubernetesTypeHasItsKey(t *testing.T) {
	type sidecar struct {
		corev1.Container `json:",inline"`
		Mirror           bool `json:"mirror,omitempty"`
	}
	type spec struct {
		Sidecars []sidecar                              `json:"sidecars"`
		Claims   []corev1.PersistentVolumeClaimTemplate `json:"claims"`
	}
	everyWay[spec](t, `{sidecars: [{name: a, image: i}], claims: [{metadata: {name: a}}]}`,
		`{sidecars: [{name: b}, {name: a, mirror: true}], claims: [{metadata: {name: b}}]}`,
		`{sidecars: [{name: a, image: i, mirror: true}, {name: b}], claims: [{metadata: {name: a}}, {metadata: {name: b}}]}`)
}
