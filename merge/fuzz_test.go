package merge_test

import (
	"bytes"
	"encoding/json"
	"reflect"
	"testing"
	"unicode/utf8"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/safereconcile/safereconcile/merge"
)

// forms is how many ways FuzzPatch has of applying a document. A run takes one.
const forms = 5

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
		`spec: {template: {spec: {containers: [{name: app, env: [{name: A, value: $(B)}, {name: B, value: $(A)}, {name: A, value: $(A)x}]}]}}}`,
		`spec: {template: {spec: {containers: [{name: app, ports: [{containerPort: 53, name: a, hostPort: 1}, {containerPort: 53, name: dns}]}]}}}`,
		`spec: {template: {spec: {initContainers: [{name: app}], serviceAccount: a, hostAliases: [{ip: a}, {ip: a, hostnames: [b]}]}}}`,
		`spec: {template: {spec: {tolerations: [{operator: Exists}, {key: a, value: b}], $setElementOrder/containers: [{name: b}, {name: app}]}}}`,
		"{\n  // note\n  \"spec\": {\"replicas\": 1 /* one */}\n}",
	} {
		for form := range uint8(forms) {
			f.Add(form, []byte(seed))
		}
	}
	const pod = "spec.template.spec."
	const containers = pod + "containers"
	keys := []merge.Option{
		merge.WithKey(containers, "name"), merge.WithKey(containers+".env", "name"),
		merge.WithKey(containers+".ports", "containerPort", "protocol"), merge.WithSet("metadata.finalizers"),
	}
	everything := []merge.Option{
		merge.WithSchema[appsv1.StatefulSet](""), merge.WithOverlayOrder(containers), merge.WithKey(pod+"tolerations", "key"),
		merge.WithReplace(pod + "volumes[]"), merge.WithLocked(containers+"[name=app].args", containers+"[].securityContext"),
	}
	checks := [forms]func(*testing.T, []byte){
		anyDocument[*appsv1.StatefulSet](f, base),
		anyDocument[*unstructured.Unstructured](f, base, keys...),
		anyDocument[*unstructured.Unstructured](f, base, everything...),
		anyDocument[*runtime.RawExtension](f, base, everything...),
		checkJSONIsReadAsJSON,
	}
	f.Fuzz(func(t *testing.T, form uint8, doc []byte) { checks[form%forms](t, doc) })
}

func anyDocument[T any](f *testing.F, text string, opts ...merge.Option) func(*testing.T, []byte) {
	base, before := decode[T](f, text), decode[T](f, text)
	m, err := merge.New[T](opts...)
	must(f, err)
	return func(t *testing.T, doc []byte) {
		got, err := m.Patch(base, doc)
		assertIdentical(t, base, before)
		if err != nil {
			assertOneLine(t, err)
			if !reflect.ValueOf(got).IsNil() {
				t.Fatal("an error came with a result")
			}
			return
		}
		assertDisjoint(t, got, base, doc)
		again, err := m.Patch(base, doc)
		must(t, err)
		assertIdentical(t, again, got)
	}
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
	if bytes.ContainsRune(got.Data.Raw, utf8.RuneError) {
		return // decoders differ in how much of a broken surrogate pair they replace
	}
	assertIdentical(t, values[1], values[0])
}
