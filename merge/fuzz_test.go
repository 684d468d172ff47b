package merge_test

import (
	"bytes"
	"encoding/json"
	"reflect"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/safereconcile/safereconcile/merge"
)

func FuzzPatch(f *testing.F) {
	const base = `{kind: StatefulSet, metadata: {finalizers: [a, b]}, spec: {replicas: 1, template: {spec: {
		volumes: [{name: v, emptyDir: {}}],
		containers: [{name: app, args: [a], env: [{name: A, value: a}, {name: B}], ports: [{containerPort: 53, protocol: UDP}]}]}}}}`
	for _, seed := range []string{
		`{"spec": {"replicas": 0, "selector": null, "updateStrategy": {"type": "OnDelete"}}, "kind": "\u00e9\n"}`,
		"\ufeff---\r\nmetadata:\r\n  labels: &l {a: b}\r\n  annotations: {<<: *l, c: !!str 1}\r\n---\r\n",
		`spec: {template: {spec: {containers: [{name: app, env: [{name: A, value: $(B)}], resources: {limits: {cpu: 0.5}}}]}}}`,
		`spec: {template: {spec: {containers: [{name: app, ports: [{containerPort: 53, $patch: delete}], $setElementOrder/env: [{name: B}]}]}}}`,
		`spec: {template: {spec: {volumes: [{name: v, $retainKeys: [name, secret], secret: {defaultMode: 0644}}, {$patch: replace}]}}}`,
		`metadata: {$deleteFromPrimitiveList/finalizers: [a], finalizers: [c], creationTimestamp: 2024-01-01T00:00:00Z}`,
		"\xff\xfek\x00:\x00 \x001\x00",
		"a: &a [*a]\n---\nb: no",
	} {
		f.Add([]byte(seed))
	}
	const containers = "spec.template.spec.containers"
	keys := []merge.Option{
		merge.WithKey(containers, "name"), merge.WithKey(containers+".env", "name"),
		merge.WithKey(containers+".ports", "containerPort", "protocol"), merge.WithSet("metadata.finalizers"),
	}
	typed, untyped := decode[*appsv1.StatefulSet](f, base), decode[*unstructured.Unstructured](f, base)
	f.Fuzz(func(t *testing.T, doc []byte) {
		checkAnyDocument(t, typed, doc)
		checkAnyDocument(t, untyped, doc, keys...)
		checkJSONIsReadAsJSON(t, doc)
	})
}

func checkAnyDocument[T runtime.Object](t *testing.T, base T, doc []byte, opts ...merge.Option) {
	before := base.DeepCopyObject()
	got, err := merge.Patch(base, doc, opts...)
	assertIdentical[runtime.Object](t, base, before)
	if err != nil {
		assertOneLine(t, err)
		if !reflect.ValueOf(got).IsNil() {
			t.Fatal("an error came with a result")
		}
		return
	}
	assertDisjoint(t, got, base, doc)
	again, err := merge.Patch(base, doc, opts...)
	must(t, err)
	assertIdentical(t, again, got)
}

func checkJSONIsReadAsJSON(t *testing.T, doc []byte) {
	if !json.Valid(doc) {
		return
	}
	// Within a list, so that no directive or null applies.
	wrapped := bytes.Join([][]byte{[]byte(`{"data": [`), doc, []byte(`]}`)}, nil)
	got, err := merge.Patch(appsv1.ControllerRevision{}, wrapped)
	if err != nil {
		return // a duplicate key, or bad UTF-8
	}
	values := make([]any, 2)
	for i, text := range [][]byte{doc, got.Data.Raw[1 : len(got.Data.Raw)-1]} {
		decoder := json.NewDecoder(bytes.NewReader(text))
		decoder.UseNumber()
		must(t, decoder.Decode(&values[i]))
	}
	assertIdentical(t, values[1], values[0])
}
