package sync_test

import (
	"errors"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/safereconcile/safereconcile/merge"
)

var (
	deployment = metav1.TypeMeta{APIVersion: "apps/v1", Kind: "Deployment"}
	service    = metav1.TypeMeta{APIVersion: "v1", Kind: "Service"}
	policy     = metav1.TypeMeta{APIVersion: "networking.k8s.io/v1", Kind: "NetworkPolicy"}
	binding    = metav1.TypeMeta{APIVersion: "rbac.authorization.k8s.io/v1", Kind: "RoleBinding"}
	widgetType = metav1.TypeMeta{APIVersion: widgetKind.GroupVersion().String(), Kind: widgetKind.Kind}
)

func (s *subject) apply(desired tree) error {
	s.compared = true
	return s.Apply(s.Context(), client.ApplyConfigurationFromUnstructured(s.untyped(reference, desired)), client.FieldOwner("controller"), client.ForceOwnership)
}

// interfere has another writer edit both objects: with a JSON patch if the text is a
// list, with a forced apply if it starts with "apply", and otherwise with a merge patch.
// It reports whether the server accepted the edit.
func (s *subject) interfere(edit string) bool {
	manifest, applies := strings.CutPrefix(edit, "apply ")
	send := func(namespace string, dryRun ...string) error {
		switch opts := (&client.PatchOptions{DryRun: dryRun}); {
		case applies:
			return s.Apply(s.Context(), client.ApplyConfigurationFromUnstructured(s.untyped(namespace, s.parse(manifest))),
				&client.ApplyOptions{DryRun: dryRun}, client.FieldOwner("applier"), client.ForceOwnership)
		case strings.HasPrefix(edit, "["):
			return s.patch(namespace, types.JSONPatchType, s.parse("ops: " + edit)["ops"], opts)
		case strings.HasPrefix(s.kind.APIVersion, "sync."):
			return s.patch(namespace, types.MergePatchType, s.parse(edit), opts)
		default:
			return s.patch(namespace, types.StrategicMergePatchType, s.parse(edit), opts)
		}
	}
	if !s.compared {
		return send(synced) == nil
	}
	// Equal objects may differ in what they accept. A JSON patch tells an empty list from none, which a
	// Go type does not. And the server refuses an apply that empties a list which an update created.
	if send(synced, metav1.DryRunAll) != nil || send(reference, metav1.DryRunAll) != nil {
		return false
	}
	s.must(errors.Join(send(synced), send(reference)))
	return true
}

// draw writes YAML at random.
type draw struct{ *rapid.T }

func (d draw) oneOf(choices ...string) string { return rapid.SampledFrom(choices).Draw(d.T, "choice") }

// some returns some of the items, in any order.
func (d draw) some(items ...string) string {
	shuffled := rapid.Permutation(items).Draw(d.T, "order")
	return strings.Join(shuffled[rapid.IntRange(0, len(items)).Draw(d.T, "left out"):], ", ")
}

// fields returns some of the items, each followed by a comma.
func (d draw) fields(items ...string) (text string) {
	for _, item := range items {
		if rapid.Bool().Draw(d.T, "set") {
			text += item + ", "
		}
	}
	return text
}

func (d draw) metadata() string {
	return "metadata: {" + d.fields(
		"labels: {"+d.some("a: "+d.oneOf("p", "q"), "b: b")+"}",
		"annotations: {"+d.some("example.com/a: a", "b: b")+"}",
		"finalizers: ["+d.oneOf("example.com/a", "example.com/b")+"]") + "}, "
}

func (d draw) container(name string) string {
	return "{name: " + name + ", image: " + d.oneOf("'a:1'", "'a:2'") + ", " + d.fields(
		"args: ["+d.some("a", "b")+"]",
		"tty: true",
		"imagePullPolicy: "+d.oneOf("Always", "Never"),
		"env: ["+d.some("{name: A, value: a}", "{name: B, value: $(A)}",
			"{name: C, "+d.oneOf("value: c", "valueFrom: {fieldRef: {fieldPath: metadata.name}}", "valueFrom: {secretKeyRef: {name: a, key: a, "+d.fields("optional: true")+"}}")+"}")+"]",
		"ports: ["+d.some("{containerPort: 53}", "{containerPort: 53, protocol: UDP}", "{name: "+name+", containerPort: "+d.oneOf("80", "81")+"}")+"]",
		"resources: {limits: {"+d.oneOf("cpu: '0.5'", "memory: 1024Mi", "cpu: '1', memory: 1G")+"}}",
		"securityContext: {"+d.oneOf("privileged: false", "runAsUser: 0", "privileged: false, runAsUser: 0")+"}",
		"readinessProbe: {"+d.fields("periodSeconds: 3")+d.oneOf("httpGet: {port: 80}", "httpGet: {port: 80, path: /a}", "exec: {command: [a]}")+"}") + "}"
}

func (d draw) deployment() string {
	containers := d.container("app")
	containers = d.oneOf(containers, containers+", "+d.container("proxy"), d.container("proxy")+", "+containers)
	return "{" + d.metadata() + "spec: {selector: {matchLabels: {app: a}}, " +
		d.fields("replicas: "+d.oneOf("0", "2"), "minReadySeconds: 5", "paused: true", "revisionHistoryLimit: 0", "strategy: {rollingUpdate: {"+d.oneOf("maxSurge: 1", "maxUnavailable: 50%")+"}}") +
		"template: {metadata: {" + d.fields("annotations: {a: a}") + "labels: {app: a}}, spec: {containers: [" + containers + "], " + d.fields(
		"initContainers: ["+d.some("{name: a, image: a}", "{name: b, image: b}")+"]",
		"securityContext: {runAsNonRoot: true}",
		"nodeSelector: {"+d.some("a: a", "b: b")+"}",
		"tolerations: ["+d.some("{key: a, operator: Exists, "+d.fields("effect: NoSchedule")+"}", "{key: b, value: b}")+"]",
		"volumes: ["+d.some("{name: a, "+d.oneOf("emptyDir: {}", "secret: {secretName: a}")+"}",
			"{name: b, projected: {sources: [{serviceAccountToken: {path: a, "+d.fields("audience: a", "expirationSeconds: 600")+"}}]}}")+"]") + "}}}}"
}

func (d draw) service() string {
	return "{" + d.metadata() + "spec: {" + d.fields("type: "+d.oneOf("ClusterIP", "NodePort", "LoadBalancer"), "selector: {"+d.some("a: a", "b: b")+"}", "publishNotReadyAddresses: true") +
		"ports: [{name: web, port: " + d.oneOf("80", "81") + ", " + d.fields("targetPort: web", "appProtocol: http") + "}, " +
		d.some("{name: tcp, port: 53}", "{name: udp, port: 53, protocol: UDP}") + "]}}"
}

func (d draw) widget() string {
	extras := func() string { return d.fields("weight: 2", "note: a") }
	return "{" + d.metadata() + "spec: {size: " + d.oneOf("1", "2") + ", " + d.fields("public: false", "backup: {name: a, "+extras()+"}",
		"backends: ["+d.some(d.oneOf("", "{name: a, zone: away}, ")+"{name: a, "+extras()+"}", "{name: c, zone: away}", "{name: b}")+"]",
		"fallbacks: ["+d.some("{name: a, "+extras()+"}", "{name: b}")+"]",
		"replicas: "+d.oneOf("0", "2"),
		"tags: ["+d.some("a", "b", "c")+"]",
		"hosts: ["+d.some("a", "b", "c")+"]",
		"settings: {"+d.some("a: a", "b: "+d.oneOf("p", "q"))+"}",
		"selector: {"+d.some("a: a", "b: b")+"}",
		"env: ["+d.some("{name: A, value: a}", "{name: B}")+"]",
		"listeners: ["+d.some("{port: 1, "+d.fields("note: a", "timeout: 5")+"}", "{port: 2, "+d.fields("routes: [{name: a, "+extras()+"}]")+"}", "{port: 3}")+"]") + "}}"
}

func (d draw) networkPolicy() string {
	rules := func(peers string) string {
		return d.some("{ports: [{port: 80}]}", "{"+peers+": [{podSelector: {"+d.fields("matchLabels: {a: a}")+"}}]}")
	}
	return "{spec: {policyTypes: [Ingress, Egress], podSelector: {" + d.fields("matchLabels: {a: a}") + "}, ingress: [" + rules("from") + "], egress: [" + rules("to") + "]}}"
}

func (d draw) roleBinding() string {
	return "{" + d.metadata() + "roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: a}, " +
		d.fields("subjects: ["+d.some("{kind: User, name: a}", "{kind: ServiceAccount, name: a}")+"]") + "}"
}

// add returns a JSON patch that puts a value at a path.
func add(path, value string) string { return "[{op: add, path: " + path + ", value: " + value + "}]" }

func remove(path string) string { return "[{op: remove, path: " + path + "}]" }

func inPod(spec string) string { return "spec: {template: {spec: {" + spec + "}}}" }

func (s *server) testRandomChanges(t *testing.T) {
	const pod = "/spec/template/spec"
	const label = "metadata: {labels: {z: z}, annotations: {z: z}}"
	for _, c := range []struct {
		kind    metav1.TypeMeta
		desired func(draw) string
		others  []string
	}{
		{deployment, draw.deployment, []string{
			label, "metadata: {finalizers: [example.com/z]}", "spec: {replicas: 7}", "spec: {template: {metadata: {annotations: {restartedAt: now}}}}",
			inPod("containers: [{name: injected, image: z}]"), inPod("initContainers: [{name: z, image: z}]"), inPod("volumes: [{name: z, emptyDir: {}}]"),
			inPod("securityContext: {fsGroup: 1}"), inPod("containers: [{name: app, image: edited, env: [{name: Z, value: z}]}]"),
			inPod("containers: [{name: app, resources: {limits: {ephemeral-storage: 1Gi}}}]"),
			inPod("nodeSelector: {z: z}"), inPod("containers: [{name: app, env: [{name: A, value: edited}], securityContext: {runAsGroup: 1}}]"),
			"apply spec: {replicas: 2, minReadySeconds: 5}", "apply metadata: {labels: {b: b}}", "apply " + inPod("initContainers: [{name: b, image: b}]"),
			add(pod+"/tolerations/-", "{key: z}"), add(pod+"/tolerations/0/effect", "NoExecute"), add(pod+"/containers/0/args/-", "z"),
			add(pod+"/containers/0/env/0", "{name: FIRST}"), remove(pod + "/containers/0/env/0"), remove(pod + "/volumes"),
		}},
		{service, draw.service, []string{label, "spec: {ports: [{name: z, port: 99}]}", "spec: {sessionAffinity: ClientIP}", "spec: {selector: {z: z}}"}},
		{policy, draw.networkPolicy, []string{
			"spec: {ingress: [{}]}", add("/spec/egress/-", "{}"), add("/spec/ingress/0/ports/0/protocol", "UDP"), add("/spec/egress/0/to/0/namespaceSelector", "{}"),
		}},
		{binding, draw.roleBinding, []string{label, "subjects: [{kind: User, name: z}]", add("/subjects/-", "{kind: Group, name: z}"), add("/subjects/0/namespace", "z")}},
		{widgetType, draw.widget, []string{
			label, "spec: {size: 9}", "spec: {replicas: 40}", "spec: {public: null}", "spec: {backup: {note: z}}", "spec: {backup: {zone: z}}",
			"spec: {settings: {z: z, b: z}}", "spec: {selector: {z: z}}", "spec: {hosts: [z]}",
			"apply spec: {listeners: [{port: 9}], tags: [z, a]}", "apply spec: {listeners: [{port: 1, timeout: 9}]}", "apply spec: {backends: [{name: z}], settings: {a: a}}",
			add("/spec/fallbacks/0/note", "z"), add("/spec/fallbacks/0/weight", "7"), add("/spec/fallbacks/-", "{name: z}"), add("/spec/hosts/-", "z"),
			add("/spec/tags/0", "first"), add("/spec/env/-", "{name: Z}"), add("/spec/backends/0", "{name: first}"), add("/spec/backends/0/note", "z"),
			add("/spec/listeners/0", "{port: 8}"), add("/spec/listeners/0/note", "z"), add("/spec/listeners/0/routes/0/note", "z"),
			remove("/spec/listeners/0"), remove("/spec/tags/0"), remove("/spec/backup"),
		}},
	} {
		t.Run(c.kind.Kind, rapid.MakeCheck(func(t *rapid.T) {
			s, d := s.newSubject(t, c.kind).asUnstructured(rapid.Bool().Draw(t, "unstructured")), draw{t}
			if s.kind == widgetType && s.unstructured && rapid.Bool().Draw(t, "with a schema") {
				s.options = []merge.Option{merge.WithSchema[widget]("")}
			} else if rapid.Bool().Draw(t, "as a child") {
				s.owner = &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: synced, UID: "owner"}}
			}
			text := c.desired(d)
			for range 10 {
				t.Log("desired:", text)
				if err := s.apply(s.parse(text)); err != nil {
					t.Log("apply is refused, so it can no longer judge:", err)
					break
				}
				s.sync(s.parse(text))
				s.assertSameAs("apply", s.stored(reference))
				for range rapid.IntRange(0, 3).Draw(t, "edits") {
					edit := d.oneOf(c.others...)
					t.Log("edit:", edit, s.interfere(edit))
				}
				if rapid.Bool().Draw(t, "desired changes") {
					text = c.desired(d)
				}
			}
			for _, namespace := range []string{synced, reference} { // Node ports are few.
				s.must(s.patch(namespace, types.MergePatchType, s.parse("metadata: {finalizers: null}")))
				s.must(s.Delete(s.Context(), s.untyped(namespace, nil)))
			}
		}))
	}
}

// testDifferences is the table in docs/sync.md.
func (s *server) testDifferences(t *testing.T) {
	workload := func(spec, pod string) string {
		return "spec: {" + spec + "selector: {matchLabels: {app: a}}, template: {metadata: {labels: {app: a}}, spec: {containers: [{name: app, image: a}], " + pod + "}}}"
	}
	const refused = "refused"
	for _, c := range []struct {
		name                 string
		kind                 metav1.TypeMeta
		first, other, second string
		marker               string // is in the result of one, and not of the other
		keeper               string // the namespace that has it, or refused if Sync has it and apply fails
	}{
		{"a dropped serviceAccountName", deployment,
			workload("", "serviceAccountName: robot"), "{}", workload("", ""), "robot", reference},
		{"a new strategy beside the old one's defaults", deployment,
			workload("", ""), "{}", workload("strategy: {type: Recreate}, ", ""), "Recreate", refused},
		{"a dropped type beside another writer's field that needs it", service,
			"spec: {type: LoadBalancer, ports: [{port: 80}]}", "spec: {loadBalancerSourceRanges: [10.0.0.0/8]}", "spec: {ports: [{port: 80}]}", `"type":"ClusterIP"`, refused},
		{"a pull secret that the platform adds", metav1.TypeMeta{APIVersion: "v1", Kind: "ServiceAccount"},
			"imagePullSecrets: [{name: a}]", add("/imagePullSecrets/-", "{name: platform}"), "imagePullSecrets: [{name: a}]", "platform", synced},
		{"a rule in a direction that has none", policy,
			"spec: {podSelector: {}}", "spec: {ingress: [{}]}", "spec: {podSelector: {}}", `"ingress"`, reference},
		{"a repeated key", deployment,
			workload("", ""), "{}", workload("", "imagePullSecrets: [{name: twice}, {name: twice}]"), `[{"name":"twice"},{"name":"twice"}]`, refused},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := s.newSubject(t, c.kind)
			s.sync(s.parse(c.first))
			s.must(s.apply(s.parse(c.first)))
			s.interfere(c.other)
			s.sync(s.parse(c.second))
			if err := s.apply(s.parse(c.second)); (err != nil) != (c.keeper == refused) {
				t.Fatalf("apply returned %v", err)
			}
			for namespace, want := range map[string]bool{synced: c.keeper != reference, reference: c.keeper == reference} {
				if spec := string(s.encode(withoutIdentity(s.stored(namespace).Object))); strings.Contains(spec, c.marker) != want {
					t.Errorf("%s: want %s: %v, got %s", namespace, c.marker, want, spec)
				}
			}
		})
	}
}
