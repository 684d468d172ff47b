package merge_test

import (
	"encoding/json"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	appsac "k8s.io/client-go/applyconfigurations/apps/v1"
	coreac "k8s.io/client-go/applyconfigurations/core/v1"
	"pgregory.net/rapid"

	"github.com/safereconcile/safereconcile/merge"
	"github.com/safereconcile/safereconcile/merge/internal/testkit"
)

func convert[To any](t tester, from any) To {
	var to To
	must(t, json.Unmarshal(toJSON(t, from), &to))
	return to
}

// mergesAsTyped holds the Form of generated values against the values themselves.
func mergesAsTyped[T, Form any](toForm func(tester, any) Form, opts ...merge.Option) func(*testing.T) {
	return func(t *testing.T) {
		rapid.Check(t, func(t *rapid.T) {
			base, layer := testkit.Values[*T]().Draw(t, "base"), testkit.Values[*T]().Draw(t, "layer")
			want, err := merge.Overlay(base, layer)
			must(t, err)
			b, l := toForm(t, base), toForm(t, layer)
			got, err := merge.Overlay(b, l, opts...)
			must(t, err)
			assertDisjoint(t, got, b, l)
			assertEqual(t, "the result", convert[*T](t, got), want)
		})
	}
}

func TestUntypedDataMergesAsItsSchema(t *testing.T) {
	t.Run("map", mergesAsTyped[appsv1.DeploymentSpec](convert[map[string]any], merge.WithSchema[appsv1.DeploymentSpec]("")))
	t.Run("RawExtension", mergesAsTyped[corev1.ServiceSpec](convert[runtime.RawExtension], merge.WithSchema[corev1.ServiceSpec]("")))
}

func TestOtherFormsOfADeployment(t *testing.T) {
	deployment := func(strategy, containers string) string {
		return `{kind: Deployment, spec: {strategy: ` + strategy + `, template: {spec: {containers: ` + containers + `}}}}`
	}
	base := deployment(`{rollingUpdate: {maxSurge: 1}}`, `[{name: app, image: i, env: [{name: A, valueFrom: {fieldRef: {fieldPath: p}}}, {name: B, value: b}]}, {name: side}]`)
	layer := deployment(`{type: Recreate}`, `[{name: app, env: [{name: A, value: $(B)}]}]`)
	want := deployment(`{type: Recreate}`, `[{name: app, image: i, env: [{name: B, value: b}, {name: A, value: $(B)}]}, {name: side}]`)
	checkOverlay[*appsac.DeploymentApplyConfiguration](t, base, layer, want)
	checkPatch[*appsac.DeploymentApplyConfiguration](t, base, layer, want)
	checkOverlay[*unstructured.Unstructured](t, base, layer, want, merge.WithSchema[appsv1.Deployment](""))
	checkPatch[*unstructured.Unstructured](t, base, layer, want, merge.WithSchema[*appsv1.Deployment](""))

	type holder struct {
		Raw  *runtime.RawExtension
		Free map[string]any
	}
	holding := func(text string) string { return `{Raw: ` + text + `, Free: {a: {b: ` + text + `}}}` }
	for _, check := range []checker{checkOverlay[holder], checkPatch[holder]} {
		check(t, holding(base), holding(layer), holding(want), merge.WithSchema[appsv1.Deployment]("Raw"), merge.WithSchema[appsv1.Deployment]("Free.a.b"))
	}
}

func TestAListOfRawExtensionsMergesByItsSchema(t *testing.T) {
	type spec struct{ Sidecars []runtime.RawExtension }
	schema := merge.WithSchema[corev1.Container]("Sidecars[]")
	for _, check := range []checker{checkOverlay[spec], checkPatch[spec]} {
		check(t, `Sidecars: [{name: a, image: i}]`, `Sidecars: [{name: b}, {name: a, tty: true}]`, `Sidecars: [{name: a, image: i, tty: true}, {name: b}]`, schema)
	}
	_, err := merge.Patch(spec{}, []byte(`Sidecars: [{name: a, image: j}]`), schema, merge.WithLocked("Sidecars[name=a].image"))
	assertError(t, err, "Sidecars[name=a].image", "locked")
}

func TestApplyConfigurationsFollowEveryRule(t *testing.T) {
	service, pod := checkOverlay[*coreac.ServiceSpecApplyConfiguration], checkOverlay[*coreac.PodSpecApplyConfiguration]
	runCases(t, []mergeCase{
		{"a type drops node ports", service, `{type: NodePort, ports: [{port: 1, nodePort: 9}]}`, `{type: ClusterIP}`, `{type: ClusterIP, ports: [{port: 1}]}`},
		{"a port is renumbered", service, `{ports: [{name: a, port: 1}]}`, `{ports: [{name: a, port: 2}]}`, `{ports: [{name: a, port: 2}]}`},
		{"a selector is replaced", service, `{selector: {a: b}}`, `{selector: {c: d}}`, `{selector: {c: d}}`},
		{"a volume has one source", pod, `{volumes: [{name: v, emptyDir: {}}]}`, `{volumes: [{name: v, secret: {}}]}`, `{volumes: [{name: v, secret: {}}]}`},
		{"two spellings agree", pod, `{serviceAccountName: a}`, `{serviceAccount: b}`, `{serviceAccountName: b, serviceAccount: b}`},
		{"false is set", pod, `{hostNetwork: true}`, `{hostNetwork: false}`, `{hostNetwork: false}`},
	})
	typed, err := merge.Check[appsv1.StatefulSet]()
	must(t, err)
	configured, err := merge.Check[appsac.StatefulSetApplyConfiguration]()
	must(t, err)
	assertEqual(t, "keyed lists", configured.KeyedLists, typed.KeyedLists)
	assertEqual(t, "sets", configured.Sets, typed.Sets)
}

func TestWithSchema(t *testing.T) {
	schema := merge.WithSchema[corev1.PodSpec]("")
	for _, check := range []checker{overlayUntyped, patchUntyped} {
		check(t, `{hostPID: true, future: {a: 1}}`, `{hostPID: false, future: {b: 2}}`, `{hostPID: false, future: {a: 1, b: 2}}`, schema)
		check(t, `{From: 1, To: 2}`, `{To: 5}`, `{From: 1, To: 5}`, merge.WithSchema[span](""))
		check(t, `{l: [{name: a, image: i}]}`, `{l: [{name: b}]}`, `{l: [{name: a, image: i}, {name: b}]}`, merge.WithSchema[corev1.Container]("l[]"))
	}
	for doc, want := range map[string][2]string{
		`hostname: 1.10`:        {"hostname", "in quotes"},
		`containers: {name: a}`: {"containers", "want a list"},
		`overhead: {cpu: lots}`: {"overhead.cpu", "not a quantity"},
		`HostNetwork: true`:     {"HostNetwork", `did you mean "hostNetwork"?`},
	} {
		_, err := merge.Patch(map[string]any{}, []byte(doc), schema)
		assertError(t, err, want[0], want[1])
	}
	_, err := merge.New[map[string]any](schema, merge.WithSet("container.args"))
	assertError(t, err, "container", `did you mean "containers"?`)
	_, err = merge.Overlay(runtime.RawExtension{}, runtime.RawExtension{Raw: []byte("{")}, schema)
	assertError(t, err, "", "no valid JSON form")
}

func TestWithOverlayOrder(t *testing.T) {
	inits := func(names string) string {
		return "initContainers: [{name: " + strings.ReplaceAll(names, " ", "}, {name: ") + "}]"
	}
	for _, c := range [][3]string{
		{"fetch", "trust fetch", "trust fetch"},
		{"a fetch z", "trust fetch last", "a trust fetch z last"},
		{"a x b", "b a", "x b a"},
		{"a b", "c", "a b c"},
	} {
		mergePod(t, inits(c[0]), inits(c[1]), inits(c[2]), merge.WithOverlayOrder("initContainers"))
	}
}

func TestWithReplace(t *testing.T) {
	mergePod(t, `{securityContext: {runAsUser: 4000}}`, `{securityContext: {}}`, `{securityContext: {}}`, merge.WithReplace("securityContext"))
	mergePod(t, `{nodeSelector: {a: b}, priority: 1}`, `{nodeSelector: {c: d}}`, `{nodeSelector: {c: d}, priority: 1}`, merge.WithReplace("nodeSelector"))
	mergePod(t, `{containers: [{name: a, image: i}, {name: b}]}`, `{containers: [{name: a}]}`, `{containers: [{name: a}, {name: b}]}`, merge.WithReplace("containers[]"))
}

func TestWithGranular(t *testing.T) {
	mergeService(t, `{selector: {app: db}}`, `{selector: {tier: a}}`, `{selector: {app: db, tier: a}}`, merge.WithGranular("selector"))
	everyWay[appsv1.DeploymentSpec](t, `{selector: {matchLabels: {a: b}}}`, `{selector: {matchLabels: {c: d}}}`, `{selector: {matchLabels: {a: b, c: d}}}`, merge.WithGranular("selector"))
	everyWay[appsv1.ControllerRevision](t, `{data: {a: 1, b: {c: 1}, l: [{k: 1}]}}`, `{data: {b: {d: false}, l: [{k: 2}]}}`,
		`{data: {a: 1, b: {c: 1, d: false}, l: [{k: 1}, {k: 2}]}}`, merge.WithGranular("data"), merge.WithKey("data.l", "k"))

	got, err := merge.Patch(appsv1.ControllerRevision{Data: runtime.RawExtension{Raw: []byte(`{"big": 9007199254740993, "gone": 1}`)}},
		[]byte(`data: {gone: null, a: <b>}`), merge.WithGranular("data"))
	must(t, err)
	assertIdentical(t, string(got.Data.Raw), `{"a":"<b>","big":9007199254740993}`)

	// A RawExtension is read as encoding/json reads it, and a null in an overlay is not set.
	raw := func(text string) runtime.RawExtension { return runtime.RawExtension{Raw: []byte(text)} }
	merged, err := merge.Overlay(raw("{\"z\": 1,\n\"a\": 1, \"a\": 2}"), raw(`{"z": null, "b": [null]}`), merge.WithGranular(""))
	must(t, err)
	assertIdentical(t, string(merged.Raw), `{"a":2,"b":[null],"z":1}`)
}
