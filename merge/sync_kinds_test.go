package merge_test

import (
	"encoding/json"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/safereconcile/safereconcile/merge"
)

// gateway is a kind of a user's own.
type gateway struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Spec struct {
		Enabled     bool                  `json:"enabled"`
		Hosts       []string              `json:"hosts"`
		Size        resource.Quantity     `json:"size"`
		Timeout     *metav1.Duration      `json:"timeout,omitempty"`
		Config      runtime.RawExtension  `json:"config"`
		Primary     *gatewayBackend       `json:"primary,omitempty"`
		Backends    []gatewayBackend      `json:"backends,omitempty"`
		Grants      []gatewayGrant        `json:"grants,omitempty"`
		Tokens      []string              `json:"tokens,omitempty" patchStrategy:"merge"`
		Env         []corev1.EnvVar       `json:"env,omitempty"`
		Tolerations []corev1.Toleration   `json:"tolerations,omitempty"`
		Selector    *metav1.LabelSelector `json:"selector,omitempty"`
	} `json:"spec"`
}

type gatewayBackend struct {
	Name   string `json:"name,omitempty"`
	Zone   string `json:"zone,omitempty"`
	Token  string `json:"token,omitempty"`
	Weight int    `json:"weight,omitempty"`

	Protocol string `json:"protocol,omitempty"`
}

type gatewayGrant struct {
	Admin bool `json:"admin"`
}

func (*gateway) DeepCopyObject() runtime.Object { panic("Sync needs no generated code") }

func specOf(text string) json.RawMessage {
	if text == "" {
		return nil
	}
	return json.RawMessage("spec: {" + text + "}")
}

func TestSyncOwnKinds(t *testing.T) {
	byNameAndZone := merge.WithKey("spec.backends", "name", "zone")
	for _, c := range []struct {
		name, last, live, desired, want string
		paths                           []string
		option                          merge.Option
		needsSchema                     bool
	}{{
		name: "defaults within a list that has no key",
		last: `backends: [{name: a}]`, live: `backends: [{name: a, weight: 1}]`,
	}, {
		name: "a field goes from a list that has no key",
		last: `backends: [{name: a, weight: 2}]`, live: `backends: [{name: a, weight: 2}]`,
		desired: `backends: [{name: a}]`, want: `backends: [{name: a}]`, paths: []string{"spec.backends[name=a].weight"},
	}, {
		name: "another writer's entry stays, since the CRD may key the list",
		last: `backends: [{name: a}, {name: b}]`, live: `backends: [{name: z}, {name: a}, {name: b}]`,
		desired: `backends: [{name: a}]`, want: `backends: [{name: z}, {name: a}]`, paths: []string{"spec.backends[name=b]"},
	}, {
		name: "so does one without a name",
		last: `backends: [{zone: a}, {zone: b}]`, live: `backends: [{zone: z}, {zone: a, weight: 1}, {zone: b}]`,
	}, {
		name: "no entry without a name goes while any may be another writer's",
		last: `hosts: [a, b, c]`, live: `hosts: [z, a, b, c]`,
		desired: `hosts: [d, a]`, want: `hosts: [d, a, z, b, c]`, paths: []string{"spec.hosts"},
	}, {
		name: "entries without a name change places",
		last: `hosts: [a, b]`, live: `hosts: [a, b]`, desired: `hosts: [b, a]`, want: `hosts: [b, a]`, paths: []string{"spec.hosts"},
	}, {
		name: "a key that the server fills in", option: byNameAndZone,
		last: `backends: [{name: a}, {name: a, zone: x}]`, live: `backends: [{name: a, zone: default}, {name: a, zone: x}, {name: a, zone: z}]`,
	}, {
		name: "an entry goes although the server filled in its key", option: byNameAndZone,
		last: `backends: [{name: a}, {name: b}]`, live: `backends: [{name: a, zone: default}, {name: b, zone: default}, {name: a, zone: z}]`,
		desired: `backends: [{name: b}]`, want: `backends: [{name: b, zone: default}, {name: a, zone: z}]`, paths: []string{"spec.backends[name=a]"},
	}, {
		name: "a repeated key that the server fills in", option: byNameAndZone,
		last: `backends: [{name: a, weight: 1}, {name: a, weight: 2}]`, live: `backends: [{name: a, zone: default, weight: 1}, {name: a, zone: default, weight: 2}]`,
	}, {
		name: "a protocol whose default is not TCP", option: merge.WithKey("spec.backends", "name", "protocol"),
		last: `backends: [{name: a}]`, live: `backends: [{name: a, protocol: HTTP}]`,
	}, {
		name: "TCP is not taken for another protocol", option: merge.WithKey("spec.backends", "name", "protocol"),
		last: `backends: [{name: a, protocol: TCP}]`, live: `backends: [{name: a, protocol: UDP}]`,
		want: `backends: [{name: a, protocol: UDP}, {name: a, protocol: TCP}]`, paths: []string{"spec.backends[name=a]"},
	}, {
		name: "a false that was sent is no room for a default",
		last: `grants: [{admin: false}]`, live: `grants: [{admin: true}]`, want: `grants: [{admin: false}]`, paths: []string{"spec.grants"},
	}, {
		name: "true becomes false in a list that has no key",
		last: `grants: [{admin: true}]`, live: `grants: [{admin: true}]`,
		desired: `grants: [{admin: false}]`, want: `grants: [{admin: false}]`, paths: []string{"spec.grants"},
	}, {
		name: "a dropped object keeps what may be another writer's",
		last: `primary: {name: a}, enabled: true`, live: `primary: {name: a, weight: 1}, enabled: true`,
		desired: `tokens: [a]`, want: `tokens: [a], primary: {weight: 1}`, paths: []string{"spec.enabled", "spec.primary.name", "spec.tokens"},
	}, {
		name: "raw JSON goes by its meaning",
		last: `config: {a: 1, b: [{}]}`, live: `config: {a: 1, b: [{default: true}], c: default}`,
	}, {
		name: "a field goes from raw JSON", option: merge.WithReplace("spec.config"),
		last: `config: {a: 1, b: false}`, live: `config: {a: 1, b: false}`,
		desired: `config: {a: 1}`, want: `config: {a: 1}`, paths: []string{"spec.config"},
	}, {
		name: "raw JSON by key", option: merge.WithGranular("spec.config"),
		last: `config: {a: 1, b: false}`, live: `config: {a: 2, b: false, z: 1}`,
		desired: `config: {a: 0}`, want: `config: {a: 0, z: 1}`, paths: []string{"spec.config.a", "spec.config.b"},
	}, {
		name: "raw JSON with a schema", option: merge.WithSchema[corev1.PodSpec]("spec.config"),
		last: `config: {hostPID: false, containers: [{name: a}, {name: b}]}`, live: `config: {hostPID: true, containers: [{name: a}, {name: b}, {name: z}]}`,
		desired: `config: {hostPID: false, containers: [{name: a}]}`, want: `config: {hostPID: false, containers: [{name: a}, {name: z}]}`,
		paths: []string{"spec.config.containers[name=b]", "spec.config.hostPID"},
	}, {
		name: "a selector by key", option: merge.WithGranular("spec.selector"),
		last: `selector: {matchLabels: {a: a}}`, live: `selector: {matchLabels: {a: a, z: z}}`,
	}, {
		name: "a struct that is replaced", option: merge.WithReplace("spec.primary"),
		last: `primary: {name: a}`, live: `primary: {name: z, zone: z}`, want: `primary: {name: a}`, paths: []string{"spec.primary"},
	}, {
		name: "the usual keys", needsSchema: true,
		last: `env: [{name: A}]`, live: `env: [{name: A}, {name: Z}], tolerations: [{key: a, effect: NoExecute}]`,
		desired: `tolerations: [{key: a}]`, want: `env: [{name: Z}], tolerations: [{key: a, effect: NoExecute}, {key: a}]`,
		paths: []string{"spec.env[name=A]", "spec.tolerations[0]"},
	}, {
		name: "another spelling of a value", needsSchema: true,
		last: `size: 0.5, timeout: 90s`, live: `size: 500m, timeout: 1m30s`,
	}, {
		name: "a lock does not bind the controller", option: merge.WithLocked("spec.primary"),
		last: `primary: {name: a}`, live: `primary: {name: z}`, want: `primary: {name: a}`, paths: []string{"spec.primary.name"},
	}, {
		name: "a one-of", option: merge.WithOneOf("spec", "primary", "backends"),
		last: `primary: {name: a}`, live: `backends: [{name: z}]`, want: `primary: {name: a}`, paths: []string{"spec.primary"},
	}} {
		t.Run(c.name, func(t *testing.T) {
			full := syncCase{Kind: "Gateway", Last: specOf(c.last), Live: specOf(c.live), Desired: specOf(c.desired), Want: specOf(c.want), Paths: c.paths}
			checkSyncCase[*gateway](t, full, c.option)
			checkSyncCase[*unstructured.Unstructured](t, full, c.option, merge.WithSchema[gateway](""))
			if !c.needsSchema {
				checkSyncCase[*unstructured.Unstructured](t, full, c.option)
			}
		})
	}
}

func TestSyncSetsTheZerosThatAStructWritesOut(t *testing.T) {
	live := withRecordOf(created(t, &gateway{}), decode[*gateway](t, `spec: {enabled: true, size: 1Gi, hosts: [z], tokens: [z]}`))
	next, _ := synced(t, live, &gateway{})
	assertEqual(t, "next", next, withRecordOf(next, decode[*gateway](t, `spec: {hosts: [z], tokens: [z]}`)))
}

func TestSyncWritesAnEmptyListThatASchemaMayRequire(t *testing.T) {
	desired := decode[*gateway](t, `spec: {enabled: true, hosts: []}`)
	for _, live := range []*gateway{nil, {}, created(t, decode[*gateway](t, `spec: {hosts: [a]}`))} {
		if next, _ := synced(t, live, desired); next.Spec.Hosts == nil || len(next.Spec.Hosts) > 0 {
			t.Errorf("got hosts %#v, want an empty list", next.Spec.Hosts)
		}
	}
}

func TestSyncFollowsAChangeOfOptions(t *testing.T) {
	last, desired := decode[*gateway](t, `spec: {backends: [{name: a, token: a, weight: 1}, {name: b, token: b}]}`), decode[*gateway](t, `spec: {backends: [{name: a, token: a}]}`)
	options := []merge.Option{{}, merge.WithKey("spec.backends", "name"), merge.WithKey("spec.backends", "token"), merge.WithReplace("spec")}
	for _, before := range options {
		for _, after := range options {
			next, _ := synced(t, created(t, last, before), desired, after)
			assertEqual(t, "backends", next.Spec.Backends, desired.Spec.Backends)
		}
	}
}

func TestSyncReadsUnstructuredOfAnyGoTypes(t *testing.T) {
	byPort := merge.WithKey("spec.ports", "port")
	desired := &unstructured.Unstructured{Object: map[string]any{
		"kind":     "Gateway",
		"metadata": map[string]any{"labels": map[string]string{"a": "a"}, "creationTimestamp": nil},
		"spec": map[string]any{
			"numbers": []any{1, int32(2), uint8(3), 4.0, json.Number("5.0"), float32(0.5), int64(1<<53 + 1)},
			"ports":   []map[string]any{{"port": 80.0, "weight": 1}},
			"hosts":   []string{"a"},
		},
	}}
	want := &unstructured.Unstructured{}
	must(t, want.UnmarshalJSON([]byte(`{"kind": "Gateway", "metadata": {"labels": {"a": "a"}},
		"spec": {"numbers": [1, 2, 3, 4, 5, 0.5, 9007199254740993], "ports": [{"port": 80, "weight": 1}], "hosts": ["a"]}}`)))
	next := created(t, desired, byPort)
	assertEqual(t, "next", next.DeepCopy(), withRecordOf(next, want))

	want.Object["spec"].(map[string]any)["numbers"].([]any)[6] = int64(1 << 53)
	_, paths := synced(t, want, desired, byPort)
	assertEqual(t, "the paths", paths, []string{"spec.numbers"})
}

func TestSyncEnforcesAZeroInUnstructured(t *testing.T) {
	for apiVersion, whenAbsent := range map[string][]string{
		"example.com/v1":               {"spec.paused"},
		"gateway.networking.k8s.io/v1": {"spec.paused"},
		"storage.k8s.io/v1":            nil,
		"apps/v1":                      nil, // The server does not store it.
	} {
		object := func(spec string) *unstructured.Unstructured {
			return decode[*unstructured.Unstructured](t, "{kind: K, apiVersion: "+apiVersion+", spec: "+spec+"}")
		}
		desired := object(`{paused: false}`)
		_, paths := synced(t, withRecordOf(created(t, desired), object(`{paused: true}`)), desired)
		assertEqual(t, "the paths for true", paths, []string{"spec.paused"})
		_, paths = synced(t, withRecordOf(created(t, desired), object(`{}`)), desired)
		assertEqual(t, "the paths for an absent field", paths, whenAbsent)
		_, paths = synced(t, object(`{}`), desired)
		assertEqual(t, "the paths at adoption", paths, []string{"spec.paused"})
	}
}

func TestSyncWithASchemaKeepsWhatTheTypeLacks(t *testing.T) {
	checkSyncCase[*unstructured.Unstructured](t, syncCase{
		Kind: "Container", Last: []byte(`{tty: false, newer: {a: 1}}`), Live: []byte(`{tty: true, newer: {a: 2, z: 1}, newest: z}`),
		Want: []byte(`{tty: false, newer: {a: 1, z: 1}, newest: z}`), Paths: []string{"newer.a", "tty"},
	}, merge.WithSchema[appsv1.Deployment](""), merge.WithOverlayOrder("spec.template.spec.containers"))
}

func TestSyncDoesNotExpandAHugeQuantity(t *testing.T) {
	_, paths := synced(t, decode[*gateway](t, `spec: {size: "1"}`), decode[*gateway](t, `spec: {size: "1e999999999"}`))
	assertEqual(t, "the paths", paths, []string{"spec.size"})
}
