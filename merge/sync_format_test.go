package merge_test

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/safereconcile/safereconcile/merge"
)

// The annotation lives in users' clusters: do not edit the golden file to pass.
func TestSyncFormatVersion1(t *testing.T) {
	file, err := os.ReadFile("testdata/sync_v1.yaml")
	must(t, err)
	golden := decode[struct {
		Annotation            string
		Desired, Live, Others *appsv1.Deployment
	}](t, string(file))
	assertEqual(t, "the annotation", created(t, golden.Desired).Annotations[applied], golden.Annotation)

	golden.Live.Annotations = map[string]string{applied: golden.Annotation}
	next, _ := synced(t, golden.Live, golden.Desired)
	assertEqual(t, "the object at rest", next, golden.Live)
	next, _ = synced(t, golden.Live, &appsv1.Deployment{})
	assertEqual(t, "what is left once nothing is desired", next, withRecordOf(next, golden.Others))
}

// The release had no key for these lists, and recorded each as the digest of its shape.
func TestSyncReadsTheRecordOfAListThatHadNoKey(t *testing.T) {
	const twoVariables = `{"v1":{"spec":{"env":"c_vx1axF"}}}`
	withEnv := func(env string) *gateway { return decode[*gateway](t, "spec: {env: ["+env+"]}") }
	const a, b, c = "{name: A, value: a},", "{name: B, value: b},", "{name: C, value: c},"
	for _, desired := range []string{a + b, a, a + c, b + a, a + "{name: B}", ""} {
		live := withEnv(a + b)
		live.Annotations = map[string]string{applied: twoVariables}
		next, _ := synced(t, live, withEnv(desired))
		assertEqual(t, "env", next.Spec.Env, withEnv(desired).Spec.Env)
	}
}

// The annotation names the field managers that wrote it before, since their fields are ours too.
func TestSyncFormatOfEarlierManagers(t *testing.T) {
	live := decode[*corev1.ConfigMap](t, `
data: {a: a, b: b, c: c}
metadata:
  annotations: {example.com/applied: '{"v1":{"data":{"a":1,"b":1,"c":1}},"managers":["first"]}'}
  managedFields:
    - {manager: first, fieldsV1: {"f:data": {"f:a": {}}}}
    - {manager: second, fieldsV1: {"f:data": {"f:b": {}}, "f:metadata": {"f:annotations": {"f:example.com/applied": {}}}}}
    - {manager: other, fieldsV1: {"f:data": {"f:c": {}}}}`)
	next, _ := synced(t, live, &corev1.ConfigMap{})
	assertEqual(t, "data", next.Data, map[string]string{"c": "c"})
	assertEqual(t, "the annotation", next.Annotations[applied], `{"v1":{},"managers":["first","second"]}`)
}

func TestSyncTakesADamagedAnnotationForNone(t *testing.T) {
	for _, damaged := range []string{
		"", "null", "[]", `{"v1":{"data":{"a":1}`, `{"v2":{"data":{"a":1}}}`, `{"v1":1}`, `{"v1":"x"}`,
		`{"v1":{"data":{"a":1},"b":null}}`, `{"v1":{"data":{"a":1},"b":[]}}`, `{"v1":{"data":{"a":1},"b":[[1],{}]}}`, `{"v1":{"data":{"a":1},"b":[[],1]}}`,
		`{"v1":{"kind":1,"metadata":{"name":1,"resourceVersion":1}}}`, strings.Repeat("[", 100_000),
	} {
		live := decode[*corev1.ConfigMap](t, `{kind: ConfigMap, metadata: {name: a, resourceVersion: "1"}, data: {a: a}}`)
		live.Annotations = map[string]string{applied: damaged}
		next, _ := synced(t, live, &corev1.ConfigMap{Data: map[string]string{"b": "b"}})
		live.Data["b"], live.Annotations[applied] = "b", `{"v1":{"data":{"b":1}}}`
		assertEqual(t, "next", next, live)
	}
}

func TestSyncShowsNoValue(t *testing.T) {
	byToken := merge.WithKey("spec.backends", "token")
	object := func(secret string) *gateway {
		return decode[*gateway](t, strings.ReplaceAll(`{metadata: {labels: {a: $}}, spec: {
			hosts: [$], config: {a: $}, primary: {token: $}, backends: [{token: $}], tokens: [$], env: [{name: A, value: $}]}}`, "$", secret))
	}
	live := created(t, object("hunter1"), byToken)
	next, paths := synced(t, live, object("hunter2"), byToken)
	if shown := fmt.Sprint(live.Annotations, next.Annotations, paths); strings.Contains(shown, "hunter") || len(paths) != 7 {
		t.Errorf("want seven paths and no value, got %s", shown)
	}

	// Not as a digest either.
	secret := func(value string) map[string]string {
		return created(t, &corev1.Secret{StringData: map[string]string{"a": value}, Data: map[string][]byte{"b": []byte(value)}}).Annotations
	}
	assertEqual(t, "the annotation", secret("one"), secret("another"))
}

func TestSyncRefusesAnnotationsPastTheServersLimit(t *testing.T) {
	withEnv := func(count int) *corev1.Pod {
		env := make([]corev1.EnvVar, count)
		for i := range env {
			env[i] = corev1.EnvVar{Name: fmt.Sprint("A_RATHER_LONG_NAME_FOR_A_VARIABLE_", i), Value: "a"}
		}
		return &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Env: env}}}}
	}
	live, _, err := merge.Sync(nil, withEnv(10_000), applied)
	must(t, err)
	live.Annotations["others"] = strings.Repeat("x", 200<<10)
	_, _, err = merge.Sync(live, withEnv(10_001), applied)
	assertError(t, err, "metadata.annotations", "limit of 262144")
}

func TestSyncDigestsKeysAsEncodingJSONWritesThem(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		name := rapid.StringN(1, 4, -1).Draw(t, "name")
		text, err := json.Marshal([]string{name})
		must(t, err)
		sum := sha256.Sum256(text)
		next, _, err := merge.Sync(nil, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Finalizers: []string{name}}}, applied)
		must(t, err)
		assertEqual(t, "the annotation", next.Annotations[applied], `{"v1":{"metadata":{"finalizers":[[],{"`+base64.RawURLEncoding.EncodeToString(sum[:6])+`":1}]}}}`)
	})
}
