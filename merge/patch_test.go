package merge_test

import (
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/safereconcile/safereconcile/merge"
)

// checkPatch applies doc as it is written, and again as JSON.
func checkPatch[T any](t *testing.T, base, doc, want string, opts ...merge.Option) {
	t.Helper()
	asJSON, err := yaml.YAMLToJSON([]byte(doc))
	must(t, err)
	for _, text := range [][]byte{[]byte(doc), asJSON} {
		b := decode[T](t, base)
		got, err := merge.Patch(b, text, opts...)
		must(t, err)
		assertEqual(t, "result", got, decode[T](t, want))
		assertEqual(t, "base afterwards", b, decode[T](t, base))
		assertDisjoint(t, got, b)
	}
}

type checker func(t *testing.T, base, layer, want string, opts ...merge.Option)

type mergeCase struct {
	name              string
	check             checker
	base, layer, want string
}

func runCases(t *testing.T, cases []mergeCase, opts ...merge.Option) {
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) { c.check(t, c.base, c.layer, c.want, opts...) })
	}
}

var (
	patchPod       = checkPatch[*corev1.PodSpec]
	patchContainer = checkPatch[corev1.Container]
	patchService   = checkPatch[corev1.ServiceSpec]
	patchUntyped   = checkPatch[map[string]any]
)

func TestPatchCountsWhateverIsWritten(t *testing.T) {
	runCases(t, []mergeCase{
		{"false, 0 and the empty string override", patchPod,
			`{hostNetwork: true, hostname: a, priority: 5}`, `{hostNetwork: false, hostname: "", priority: 0}`, `{priority: 0}`},
		{"null deletes a field and a map entry", patchPod,
			`{priority: 5, nodeSelector: {a: b, c: d}}`, `{priority: null, nodeSelector: {a: null, absent: null}}`, `{nodeSelector: {c: d}}`},
		{"null deletes a keyed list", patchPod, `{containers: [{name: a}]}`, `containers:`, `{}`},
		{"[] clears a replaced list", patchContainer, `{args: [a]}`, `{args: []}`, `{}`},
		{"[] leaves a keyed list", patchPod, `{containers: [{name: a}]}`, `{containers: []}`, `{containers: [{name: a}]}`},
		{"a replaced list's entries start empty", patchPod,
			`{tolerations: [{key: a, value: b}]}`, `{tolerations: [{key: c}]}`, `{tolerations: [{key: c}]}`},
		{"atomic struct merges by field", checkPatch[appsv1.DeploymentSpec],
			`{selector: {matchLabels: {a: b}}}`, `{selector: {matchLabels: {c: d}}}`, `{selector: {matchLabels: {a: b, c: d}}}`},
		{"atomic map merges by key", patchService, `{selector: {a: b}}`, `{selector: {c: d}}`, `{selector: {a: b, c: d}}`},
		{"{} picks a member", patchPod,
			`{volumes: [{name: v, secret: {secretName: s}}]}`, `{volumes: [{name: v, emptyDir: {}}]}`, `{volumes: [{name: v, emptyDir: {}}]}`},
		{"an empty value replaces a reference", patchContainer,
			`{env: [{name: A, valueFrom: {fieldRef: {fieldPath: p}}}]}`, `{env: [{name: A, value: ""}]}`, `{env: [{name: A}]}`},
		{"null picks no member", patchContainer,
			`{env: [{name: A, value: a}]}`, `{env: [{name: A, valueFrom: null}]}`, `{env: [{name: A, value: a}]}`},
		{"a discriminator drops the old member", checkPatch[appsv1.DeploymentStrategy],
			`{rollingUpdate: {maxSurge: 1}}`, `{type: Recreate}`, `{type: Recreate}`},
		{"a variable moves ahead of its user", patchContainer,
			`{env: [{name: URL}]}`, `{env: [{name: H, value: h}, {name: URL, value: $(H)}]}`, `{env: [{name: H, value: h}, {name: URL, value: $(H)}]}`},
		{"a port without protocol is TCP", patchService,
			`{ports: [{port: 53, protocol: UDP, name: u}]}`, `{ports: [{port: 53, name: t}]}`, `{ports: [{port: 53, protocol: UDP, name: u}, {port: 53, name: t}]}`},
		{"part of a key finds the only such entry", patchPod,
			`{topologySpreadConstraints: [{topologyKey: z, whenUnsatisfiable: DoNotSchedule}]}`,
			`{topologySpreadConstraints: [{topologyKey: z, maxSkew: 2}]}`,
			`{topologySpreadConstraints: [{topologyKey: z, whenUnsatisfiable: DoNotSchedule, maxSkew: 2}]}`},
		{"all of the base's duplicates change", patchContainer,
			`{env: [{name: A, value: a}, {name: A, value: b}]}`, `{env: [{name: A, value: c}]}`, `{env: [{name: A, value: c}, {name: A, value: c}]}`},
		{"a nested key", checkPatch[appsv1.StatefulSetSpec],
			`{volumeClaimTemplates: [{metadata: {name: d}, spec: {volumeName: v, resources: {requests: {storage: 1Gi}}}}]}`,
			`{volumeClaimTemplates: [{metadata: {name: d}, spec: {resources: {requests: {storage: 500M}}}}]}`,
			`{volumeClaimTemplates: [{metadata: {name: d}, spec: {volumeName: v, resources: {requests: {storage: 500M}}}}]}`},
		{"a raw extension is replaced", checkPatch[appsv1.ControllerRevision], `{data: {a: 1}}`, `{data: {b: [2, x]}}`, `{data: {b: [2, x]}}`},
		{"slashes in YAML are text", patchContainer, `{}`, `{args: [//share, /*, ls /*]}`, `{args: ["//share", "/*", "ls /*"]}`},
		{"bytes are base64", checkPatch[corev1.Secret], `{data: {k: YWFhYQ==}}`, `{data: {k: YmI=}}`, `{data: {k: YmI=}}`},
		{"Unstructured", checkPatch[*unstructured.Unstructured],
			`{kind: K, spec: {a: 1, b: [1], c: {d: 1}, e: s}}`, `{spec: {a: null, b: [], c: {$ref: x, f: null}, e: {g: 1.5}}}`,
			`{kind: K, spec: {b: [], c: {d: 1, $ref: x}, e: {g: 1.5}}}`},
	})
}

func TestPatchDirectives(t *testing.T) {
	const abc = `{env: [{name: A, value: a}, {name: B}, {name: C}]}`
	const dns = `{ports: [{port: 53, protocol: UDP}, {port: 80}, {port: 53, protocol: TCP}]}`
	runCases(t, []mergeCase{
		{"delete an entry", patchContainer, abc, `{env: [{name: A, $patch: delete}, {name: Z, $patch: delete}]}`, `{env: [{name: B}, {name: C}]}`},
		{"delete and add again", patchContainer, abc, `{env: [{name: A}, {name: A, $patch: delete}]}`, `{env: [{name: B}, {name: C}, {name: A}]}`},
		{"replace a list", patchContainer, abc, `{env: [{name: A}, {$patch: replace}]}`, `{env: [{name: A}]}`},
		{"replace a list that is replaced anyway", patchPod, `{tolerations: [{key: a}]}`, `{tolerations: [{$patch: replace}, {key: b}]}`, `{tolerations: [{key: b}]}`},
		{"replace a map", patchService, `{selector: {a: b}}`, `{selector: {$patch: replace, c: d}}`, `{selector: {c: d}}`},
		{"replace a struct", patchPod, `{securityContext: {runAsUser: 1}}`, `{securityContext: {$patch: replace, fsGroup: 2}}`, `{securityContext: {fsGroup: 2}}`},
		{"replace a whole value", checkPatch[appsv1.ControllerRevision], `{data: {a: 1}}`, `{data: {$patch: replace, b: 2}}`, `{data: {b: 2}}`},
		{"replace everything", patchContainer, abc, `{$patch: replace, image: i}`, `{image: i}`},
		{"delete everything", patchContainer, abc, `{$patch: delete}`, `{}`},
		{"retain fields", patchContainer, `{name: a, image: i, tty: true}`, `{$retainKeys: [name, args], args: [x]}`, `{name: a, args: [x]}`},
		{"retain map keys", patchUntyped, `{a: 1, b: 2}`, `{$retainKeys: [a]}`, `{a: 1}`},
		{"order", patchContainer, abc, `{$setElementOrder/env: [{name: C}, {name: D}, {name: A}, {name: Z}], env: [{name: D}]}`,
			`{env: [{name: B}, {name: C}, {name: D}, {name: A, value: a}]}`},
		{"order and delete in a set", checkPatch[corev1.Pod], `{metadata: {finalizers: [a, b, c]}}`,
			`{metadata: {$deleteFromPrimitiveList/finalizers: [b], $setElementOrder/finalizers: [d, c, a], finalizers: [d, d]}}`,
			`{metadata: {finalizers: [d, c, a]}}`},
		{"delete from a replaced list", patchContainer, `{args: [a, b, a]}`, `{$deleteFromPrimitiveList/args: [a]}`, `{args: [b]}`},
		{"delete from an untyped list", patchUntyped, `{l: [1, "1"]}`, `{$deleteFromPrimitiveList/l: [1], $deleteFromPrimitiveList/absent: [1]}`, `{l: ["1"]}`},
		{"a number alone is the only port with it", patchService, `{ports: [{port: 53, protocol: UDP}]}`, `{ports: [{port: 53, $patch: delete}]}`, `{}`},
		{"or else the TCP port", patchService, dns, `{ports: [{port: 53, $patch: delete}]}`, `{ports: [{port: 53, protocol: UDP}, {port: 80}]}`},
		{"a full key deletes only its port", patchService, dns, `{ports: [{port: 53, protocol: UDP, $patch: delete}]}`, `{ports: [{port: 80}, {port: 53, protocol: TCP}]}`},
		{"an order may be ambiguous, as generated ones are", patchPod,
			`{topologySpreadConstraints: [{topologyKey: z, whenUnsatisfiable: A}, {topologyKey: z, whenUnsatisfiable: B}]}`,
			`{$setElementOrder/topologySpreadConstraints: [{topologyKey: z}, {topologyKey: z}]}`,
			`{topologySpreadConstraints: [{topologyKey: z, whenUnsatisfiable: A}, {topologyKey: z, whenUnsatisfiable: B}]}`},
		{"a generated patch edits the only port with its number", patchService, `{ports: [{port: 80}, {port: 53, protocol: UDP}]}`,
			`{$setElementOrder/ports: [{port: 53}, {port: 80}], ports: [{port: 53, name: u}]}`, `{ports: [{port: 53, protocol: UDP, name: u}, {port: 80}]}`},
	})
}

func TestPatchErrors(t *testing.T) {
	const secret = "hunter2"
	base := decode[*corev1.Pod](t, `{spec: {containers: [{name: app}], topologySpreadConstraints: [
		{topologyKey: z, whenUnsatisfiable: A}, {topologyKey: z, whenUnsatisfiable: B}]}}`)
	container := func(fields string) string { return `{spec: {containers: [{name: app, ` + fields + `}]}}` }
	const first = "spec.containers[0]"
	for _, c := range []struct{ name, doc, path, reason string }{
		{"unknown field", container(`imgae: hunter2`), first + ".imgae", `did you mean "image"?`},
		{"wrong case", `{"spec": {"HostNetwork": true}}`, "spec.HostNetwork", `did you mean "hostNetwork"?`},
		{"missing level", `{containers: []}`, "containers", `under "spec"`},
		{"unknown field set to null", `{spek: null}`, "spek", `"spec"`},
		{"value run into its name", container(`image:hunter2`), first + `["image:..."]`, "colon and a space"},
		{"duplicate key in YAML", "spec:\n  hostname: a\n  hostname: hunter2", "spec.hostname", "duplicate key"},
		{"duplicate key in JSON", `{"spec": {"hostname": "a", "hostn\u0061me": "hunter2"}}`, "spec.hostname", "duplicate key"},
		{"duplicate key in a long map", `{metadata: {labels: {a,b,c,d,e,f,g,h,i,j,k,l,m,a}}}`, "metadata.labels.a", "duplicate key"},
		{"duplicate entry", `{spec: {volumes: [{name: hunter2}, {name: hunter2}]}}`, "spec.volumes[1]", "entry 0 has the same name"},
		{"string for a number", `{spec: {priority: hunter2}}`, "spec.priority", "want a number"},
		{"string for a boolean", `{spec: {hostNetwork: "true"}}`, "spec.hostNetwork", "true or false"},
		{"map for a list", `{spec: {containers: {name: hunter2}}}`, "spec.containers", "want a list"},
		{"string for an entry", `{spec: {containers: [hunter2]}}`, first, "want a map"},
		{"not a map at all", `hunter2`, "", "want a map"},
		{"fraction", `{spec: {priority: 1.5}}`, "spec.priority", "int32"},
		{"overflow", `{spec: {priority: 2147483648}}`, "spec.priority", "int32"},
		{"unquoted no", container(`env: [{name: A, value: no}]`), first + ".env[0].value", "in quotes"},
		{"unquoted 1.10", `{metadata: {labels: {app.kubernetes.io/version: 1.10}}}`, `metadata.labels["app.kubernetes.io/version"]`, "in quotes"},
		{"unquoted key of an entry", container(`env: [{name: 12}]`), first + ".env[0].name", "in quotes"},
		{"null entry", container(`args: [a, null]`), first + ".args[1]", "empty or null"},
		{"entry without its key", `{spec: {containers: [{image: hunter2}]}}`, first, `add "name"`},
		{"misspelt key", `{spec: {containers: [{Name: hunter2}]}}`, first + ".Name", `"name"`},
		{"ambiguous part of a key", `{spec: {topologySpreadConstraints: [{topologyKey: z}]}}`, "spec.topologySpreadConstraints[0]", "whenUnsatisfiable"},
		{"ambiguous deletion", `{spec: {topologySpreadConstraints: [{topologyKey: z, $patch: delete}]}}`, "spec.topologySpreadConstraints[0]", "whenUnsatisfiable"},
		{"bad quantity", `{spec: {overhead: {cpu: hunter2}}}`, "spec.overhead.cpu", "not a quantity"},
		{"suffix alone", `{spec: {overhead: {memory: Gi}}}`, "spec.overhead.memory", "not a quantity"},
		{"quantity that would take minutes", `{spec: {overhead: {cpu: "1e-999999999"}}}`, "spec.overhead.cpu", "not a quantity"},
		{"bad time", `{metadata: {creationTimestamp: hunter2}}`, "metadata.creationTimestamp", "a time like"},
		{"several documents", "spec: {}\n---\nspec: {hostname: hunter2}", "", "several documents"},
		{"several JSON documents", "{}\n{}", "", "several documents"},
		{"unknown directive", `{spec: {$remove: hunter2}}`, "spec.$remove", "unknown directive"},
		{"unknown action", `{spec: {$patch: hunter2}}`, "spec.$patch", "unknown directive"},
		{"deletion without a key", `{spec: {containers: [{$patch: delete}]}}`, first, `add "name"`},
		{"misspelt part of a key in a deletion", container(`ports: [{containerPort: 53, Protocol: UDP, $patch: delete}]`), first + ".ports[0].Protocol", `"protocol"`},
		{"misspelt part of a key in an order", container(`$setElementOrder/ports: [{containerPort: 53, protocols: UDP}]`), first + ".$setElementOrder/ports[0].protocols", `"protocol"`},
		{"deletion from a replaced list", `{spec: {tolerations: [{key: hunter2, $patch: delete}]}}`, "spec.tolerations[0]", "replaced whole"},
		{"order of a replaced list", container(`$setElementOrder/args: [hunter2]`), first + ".$setElementOrder/args", "replaced whole"},
		{"order of no list", `{spec: {$setElementOrder/securityContext: []}}`, "spec.$setElementOrder/securityContext", "not a list"},
		{"order of no field", `{spec: {$setElementOrder/container: []}}`, "spec.$setElementOrder/container", `"containers"`},
		{"primitive deletion of structs", `{spec: {$deleteFromPrimitiveList/containers: [hunter2]}}`, "spec.$deleteFromPrimitiveList/containers", "list of scalars"},
		{"set but not retained", `{spec: {$retainKeys: [containers], hostname: hunter2}}`, "spec.hostname", "$retainKeys"},
		{"misspelt retained field", `{spec: {$retainKeys: [container]}}`, "spec.$retainKeys[0]", `"containers"`},
		{"value read as an alias", `{spec: {hostname: *hunter2}}`, "", "starts with *"},
		{"value read as a tag", "spec:\n  hostname: !hunter2", "spec.hostname", "starts with !"},
		{"tag that lies", `{spec: {priority: !!int hunter2}}`, "spec.priority", "its tag"},
		{"unrendered template", `{spec: {hostname: {{ hunter2 }}}}`, "spec.hostname", "render the template"},
		{"alias cycle", `spec: &a {hostname: *a}`, "spec.hostname", "cycle"},
		{"tab", "spec:\n\thostname: hunter2", "", "indent with spaces"},
		{"Markdown fence", "```yaml\nspec: {}\n```", "", "Markdown fence"},
		{"slash comment", "// hunter2\n{\n  \"spec\": {}\n}", "", "comments start with #"},
		{"slash comment above JSON on one line", "// hunter2\n{\"spec\":{}}", "", "comments start with #"},
		{"slash comment in JSON", "{\n  // hunter2\n  \"spec\": {}\n}", "", "comments start with #"},
		{"slash comment after a string", "{\"kind\": \"a\" // hunter2\n}", "", "comments start with #"},
		{"slash comment without a space", "{\"kind\": \"a\"//hunter2\n}", "", "comments start with #"},
		{"slash comment after a number", "{\"spec\": {\"priority\": 1 // hunter2\n}}", "spec.priority", "comments start with #"},
		{"slash comment in a list", "{\"metadata\": {\"finalizers\": [\"a\", // hunter2\n\"b\"]}}", "metadata.finalizers[1]", "comments start with #"},
		{"slash comment below JSON", "{\"spec\": {}}\n// hunter2", "", "comments start with #"},
		{"block comment", "/* hunter2 */ {\"spec\":{}}", "", "comments start with #"},
		{"no-break space after a key", "metadata:\n  labels:\n    a:\u00a0hunter2", "metadata.labels", "no-break space"},
		{"no-break space before a key", "metadata:\n  labels:\n    \u00a0a: hunter2", "metadata.labels", "no-break space"},
		{"cut short", `{"spec": {"hostname": "hunter2`, "", "not valid JSON or YAML"},
		{"Latin-1", "spec: {hostname: hunter2\xe9}", "", "save it as UTF-8"},
	} {
		t.Run(c.name, func(t *testing.T) {
			before := base.DeepCopy()
			got, err := merge.Patch(base, []byte(c.doc))
			assertError(t, err, c.path, c.reason)
			if got != nil || strings.Contains(err.Error(), secret) {
				t.Errorf("got result %v and error %q, want no result and no value quoted", got, err)
			}
			assertEqual(t, "base afterwards", base, before)
		})
	}
}

func TestPatchErrorGivesTheLine(t *testing.T) {
	for _, doc := range []string{"# a\nname: a\ntty: 1", "---\n{\"name\": \"a\",\n\"tty\": 1}",
		`{"name": "` + strings.Repeat("a", 10_000) + "\",\r\n\r\n\"tty\":\n1\n}"} {
		_, err := merge.Patch(corev1.Container{}, []byte(doc))
		if err == nil || !strings.HasPrefix(err.Error(), "merge: tty (line 3): ") {
			t.Errorf("%q: got %v, want an error on line 3", doc, err)
		}
	}
}

func TestPatchOfUntypedDataRefusesLikelySlips(t *testing.T) {
	base := map[string]any{"version": "1.9", "country": "se"}
	for doc, path := range map[string]string{"version: 1.10": "version", "country: no": "country"} {
		_, err := merge.Patch(base, []byte(doc))
		assertError(t, err, path, "in quotes")
	}
	_, err := merge.Patch(base, []byte("$pacth: replace"))
	assertError(t, err, "$pacth", "unknown directive")
}
