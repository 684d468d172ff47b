package sync_test

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

var (
	deployment = metav1.TypeMeta{APIVersion: "apps/v1", Kind: "Deployment"}
	service    = metav1.TypeMeta{APIVersion: "v1", Kind: "Service"}
	widgetType = metav1.TypeMeta{APIVersion: widgetKind.GroupVersion().String(), Kind: widgetKind.Kind}
)

func (s *subject) apply(desired tree) error {
	return s.Apply(s.Context(), client.ApplyConfigurationFromUnstructured(s.untyped(reference, desired)), client.FieldOwner("controller"), client.ForceOwnership)
}

// interfere has another writer patch both objects.
func (s *subject) interfere(patch string) {
	kind := types.StrategicMergePatchType
	if s.kind == widgetType {
		kind = types.MergePatchType
	}
	for _, namespace := range []string{synced, reference} {
		s.must(s.patch(namespace, kind, s.parse(patch)))
	}
}

// draw writes YAML at random.
type draw struct{ *rapid.T }

func (d draw) oneOf(choices ...string) string { return rapid.SampledFrom(choices).Draw(d.T, "choice") }

// some returns some of the items, in any order.
func (d draw) some(items ...string) string {
	shuffled := rapid.Permutation(items).Draw(d.T, "order")
	return strings.Join(shuffled[rapid.IntRange(0, len(items)).Draw(d.T, "left out"):], ", ")
}

// fields returns some of the items, each followed by a comma. Empty lists and
// maps are left out, since a struct cannot set them.
func (d draw) fields(items ...string) (text string) {
	for _, item := range items {
		if !strings.HasSuffix(item, ": []") && !strings.HasSuffix(item, ": {}") && rapid.Bool().Draw(d.T, "set") {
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
		"securityContext: {"+d.some("privileged: false", "runAsUser: 0")+"}",
		"readinessProbe: {"+d.fields("periodSeconds: 3")+d.oneOf("httpGet: {port: 80}", "httpGet: {port: 80, path: /a}", "exec: {command: [a]}")+"}") + "}"
}

func (d draw) deployment() string {
	containers := d.container("app")
	containers = d.oneOf(containers, containers+", "+d.container("proxy"), d.container("proxy")+", "+containers)
	return "{" + d.metadata() + "spec: {selector: {matchLabels: {app: a}}, " +
		d.fields("minReadySeconds: 5", "paused: true", "revisionHistoryLimit: 0", "strategy: {rollingUpdate: {"+d.oneOf("maxSurge: 1", "maxUnavailable: 50%")+"}}") +
		"template: {metadata: {" + d.fields("annotations: {a: a}") + "labels: {app: a}}, spec: {containers: [" + containers + "], " + d.fields(
		"initContainers: ["+d.some("{name: a, image: a}", "{name: b, image: b}")+"]",
		"securityContext: {runAsNonRoot: true}",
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
		"backends: ["+d.some("{name: a, "+extras()+"}", "{name: a, zone: away}", "{name: b}")+"]",
		"fallbacks: ["+d.some("{name: a, "+extras()+"}", "{name: b}")+"]") + "}}"
}

func inPod(spec string) string { return "spec: {template: {spec: {" + spec + "}}}" }

func (s *server) testRandomChanges(t *testing.T) {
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
		}},
		{service, draw.service, []string{label, "spec: {ports: [{name: z, port: 99}]}", "spec: {sessionAffinity: ClientIP}"}},
		{widgetType, draw.widget, []string{label, "spec: {size: 9}"}},
	} {
		t.Run(c.kind.Kind, rapid.MakeCheck(func(t *rapid.T) {
			s, d := s.newSubject(t, c.kind).asUnstructured(rapid.Bool().Draw(t, "unstructured")), draw{t}
			for range 5 {
				desired := s.parse(c.desired(d))
				for _, interfered := range []bool{false, true} {
					if interfered {
						s.interfere(d.oneOf(c.others...))
					}
					s.sync(desired)
					s.must(s.apply(desired))
					s.assertSameAs("apply", s.stored(reference))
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
		{"a dropped field that another writer has changed", deployment,
			workload("replicas: 2, ", ""), "spec: {replicas: 7}", workload("", ""), `"replicas":7`, reference},
		{"a field added within a value that is replaced whole", widgetType,
			"spec: {fallbacks: [{name: a}]}", "spec: {fallbacks: [{name: a, note: edited}]}", "spec: {fallbacks: [{name: a}]}", "edited", synced},
		{"a zero in a struct", deployment,
			workload("paused: false, ", ""), "spec: {paused: true}", workload("paused: false, ", ""), `"paused":true`, synced},
		{"another writer's key in nodeSelector", deployment,
			workload("", "nodeSelector: {a: a}"), inPod("nodeSelector: {pool: z}"), workload("", "nodeSelector: {a: a}"), "pool", synced},
		{"a dropped serviceAccountName", deployment,
			workload("", "serviceAccountName: robot"), "{}", workload("", ""), "robot", reference},
		{"a new strategy beside the old one's defaults", deployment,
			workload("", ""), "{}", workload("strategy: {type: Recreate}, ", ""), "Recreate", refused},
		{"a dropped type beside another writer's field that needs it", service,
			"spec: {type: LoadBalancer, ports: [{port: 80}]}", "spec: {loadBalancerSourceRanges: [10.0.0.0/8]}", "spec: {ports: [{port: 80}]}", `"type":"ClusterIP"`, refused},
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
				if spec := string(s.encode(s.stored(namespace).Object["spec"])); strings.Contains(spec, c.marker) != want {
					t.Errorf("%s: want %s: %v, got %s", namespace, c.marker, want, spec)
				}
			}
		})
	}
}
