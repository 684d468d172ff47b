package merge_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"dario.cat/mergo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"pgregory.net/rapid"

	"github.com/safereconcile/safereconcile/merge"
	"github.com/safereconcile/safereconcile/merge/internal/testkit"
)

type template = corev1.PodTemplateSpec

func strategic[T any](t tester, base *T, patch []byte) *T {
	t.Helper()
	out := new(T)
	merged, err := strategicpatch.StrategicMergePatch(toJSON(t, base), patch, out)
	must(t, err)
	must(t, json.Unmarshal(merged, out))
	return out
}

// drawTemplate leaves out the named fields, wherever they are, and what
// strategicpatch cannot merge correctly: duplicate keys, lists whose key only the
// schema has, and names that clash.
func drawTemplate(t *rapid.T, report merge.Report, label string, without ...string) *template {
	without = append(without, "claims", "bindMountOptions", "exitCodes", "serviceAccount", "hostPort", "minDomains", "divisor")
	v := rewrite(t, testkit.Values[*template]().Draw(t, label), func(path string, value any) any {
		name := path[strings.LastIndex(path, ".")+1:]
		switch {
		case slices.Contains(without, name):
			return nil
		case name == "protocol" && strings.Contains(path, "ports[]"):
			return "UDP"
		case strings.HasSuffix(path, "initContainers[].name"):
			return fmt.Sprint("init-", value)
		case name == "whenUnsatisfiable":
			return "DoNotSchedule"
		}
		if port, ok := value.(map[string]any); ok && name == "ports[]" {
			port["protocol"], port["name"] = "UDP", fmt.Sprint("p", port["containerPort"])
		}
		if mount, ok := value.(map[string]any); ok && name == "volumeMounts[]" && label != "to" {
			mount["name"] = mount["mountPath"] // A mount of another volume is replaced, except by a generated patch.
		}
		if variable, ok := value.(map[string]any); ok && name == "env[]" && label == "overlay" && variable["value"] == nil {
			variable["value"] = "v" // Without one, an overlay empties the variable.
		}
		if device, ok := value.(map[string]any); ok && name == "volumeDevices[]" {
			device["devicePath"] = fmt.Sprint("/dev/", device["devicePath"])
			device["name"] = device["devicePath"]
		}
		return value
	})
	return withoutDuplicates(t, v, report)
}

// oneOfs are left out where a peer would combine their members.
var oneOfs = []string{
	"volumes", "valueFrom", "subPathExpr", "exec", "tcpSocket", "grpc", "sleep",
	"seccompProfile", "appArmorProfile", "resourceClaimTemplateName",
}

// sorted hides the one other difference, the order of merged lists.
func sorted(t tester, v *template, report merge.Report) *template {
	return rewrite(t, v, func(path string, value any) any {
		if list, ok := value.([]any); ok && (report.KeyedLists[path] != nil || slices.Contains(report.Sets, path)) {
			slices.SortFunc(list, func(a, b any) int { return cmp.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
		}
		return value
	})
}

func TestPatchReproducesWhatStrategicPatchGenerates(t *testing.T) {
	report, err := merge.Check[template]()
	must(t, err)
	rapid.Check(t, func(t *rapid.T) {
		from, to := drawTemplate(t, report, "from", oneOfs...), drawTemplate(t, report, "to", oneOfs...)
		slices.Sort(from.Finalizers) // the generator assumes so, and would miss a change of order
		patch, err := strategicpatch.CreateTwoWayMergePatch(toJSON(t, from), toJSON(t, to), from)
		must(t, err)
		got, err := merge.Patch(from, patch)
		must(t, err)
		assertEqual(t, "the result", got, to)
	})
}

func TestPatchAgreesWithStrategicPatch(t *testing.T) {
	report, err := merge.Check[template]()
	must(t, err)
	rapid.Check(t, func(t *rapid.T) {
		base := drawTemplate(t, report, "base", oneOfs...)
		doc := toJSON(t, drawTemplate(t, report, "document", oneOfs...))
		got, err := merge.Patch(base, doc)
		must(t, err)
		assertDisjoint(t, got, base)
		assertEqual(t, "the result", sorted(t, got, report), sorted(t, strategic(t, base, doc), report))
	})
}

func TestElementOrderAgreesWithStrategicPatch(t *testing.T) {
	names := rapid.SliceOfNDistinct(rapid.StringMatching("[a-f]"), 1, 6, rapid.ID)
	rapid.Check(t, func(t *rapid.T) {
		var base corev1.Container
		var order, added []corev1.EnvVar
		for _, name := range names.Draw(t, "base") {
			base.Env = append(base.Env, corev1.EnvVar{Name: name})
		}
		for _, name := range names.Draw(t, "order") {
			order = append(order, corev1.EnvVar{Name: name})
		}
		doc := map[string]any{"$setElementOrder/env": order}
		if added = order[:rapid.IntRange(0, len(order)).Draw(t, "written")]; len(added) > 0 {
			doc["env"] = added
		}
		got, err := merge.Patch(&base, toJSON(t, doc))
		must(t, err)
		assertEqual(t, "the result", got, strategic(t, &base, toJSON(t, doc)))
	})
}

func TestOverlayAgreesWithStrategicPatch(t *testing.T) {
	report, err := merge.Check[template]()
	must(t, err)
	// Besides one-ofs: atomic structs, and structs whose required fields JSON
	// writes when they are zero.
	without := slices.Concat(oneOfs, []string{"affinity", "labelSelector", "ownerReferences", "os", "evictionResponders"})
	rapid.Check(t, func(t *rapid.T) {
		base, overlay := drawTemplate(t, report, "base", without...), drawTemplate(t, report, "overlay", without...)
		var doc any
		must(t, json.Unmarshal(toJSON(t, overlay), &doc))
		doc = *rewrite(t, &doc, func(path string, value any) any {
			if value == 0.0 && strings.HasSuffix(path, ".maxSkew") {
				return nil
			}
			return value
		})
		got, err := merge.Overlay(base, overlay)
		must(t, err)
		assertEqual(t, "the result", sorted(t, got, report), sorted(t, strategic(t, base, toJSON(t, doc)), report))
	})
}

func TestOverlayAgreesWithMergoOnPlainData(t *testing.T) {
	type leaf struct {
		Text   string
		Count  int
		On     bool
		List   []string
		Labels map[string]string
	}
	type plain struct {
		Value   leaf
		Pointer *leaf
		Leaves  []leaf
		Numbers map[string]int64
	}
	rapid.Check(t, func(t *rapid.T) {
		base, overlay := testkit.Values[plain]().Draw(t, "base"), testkit.Values[plain]().Draw(t, "overlay")
		got, err := merge.Overlay(base, overlay)
		must(t, err)
		must(t, mergo.Merge(&base, overlay, mergo.WithOverride))
		assertEqual(t, "the result", got, base)
	})
}

// difference runs one document through both, and checks both results.
func difference[T any](base, doc, theirs, ours string) func(*testing.T) {
	return func(t *testing.T) {
		patch := toJSON(t, decode[any](t, doc))
		if theirs == ours {
			t.Fatal("this is no difference")
		}
		assertEqual(t, "strategicpatch's result", strategic(t, decode[*T](t, base), patch), decode[*T](t, theirs))
		if ours != refused {
			checkPatch[T](t, base, doc, ours)
		} else if _, err := merge.Patch(decode[T](t, base), patch); err == nil {
			t.Error("Patch accepted the document")
		}
	}
}

const refused = "an error"

// Each subtest is a row of docs/migrating-from-strategicpatch.md.
func TestDifferencesFromStrategicPatch(t *testing.T) {
	t.Run("new entries go last", difference[corev1.PodSpec](
		`{containers: [{name: app}]}`, `{containers: [{name: sidecar}]}`,
		`{containers: [{name: sidecar}, {name: app}]}`, `{containers: [{name: app}, {name: sidecar}]}`))
	t.Run("the base's entries keep their order", difference[corev1.PodSpec](
		`{containers: [{name: a}, {name: b}]}`, `{containers: [{name: b}, {name: a}]}`,
		`{containers: [{name: b}, {name: a}]}`, `{containers: [{name: a}, {name: b}]}`))
	t.Run("one-ofs resolve", difference[appsv1.DeploymentStrategy](
		`{rollingUpdate: {}}`, `{type: Recreate}`, `{type: Recreate, rollingUpdate: {}}`, `{type: Recreate}`))
	t.Run("ports keep their protocol", difference[corev1.ServiceSpec](
		`{ports: [{name: t, port: 53, protocol: TCP}]}`, `{ports: [{name: u, port: 53, protocol: UDP}]}`,
		`{ports: [{name: u, port: 53, protocol: UDP}]}`, `{ports: [{name: t, port: 53, protocol: TCP}, {name: u, port: 53, protocol: UDP}]}`))
	t.Run("a named port is renumbered", difference[corev1.ServiceSpec](
		`{ports: [{name: q, port: 1}]}`, `{ports: [{name: q, port: 2}]}`, `{ports: [{name: q, port: 2}, {name: q, port: 1}]}`, `{ports: [{name: q, port: 2}]}`))
	t.Run("a mount of another volume inherits nothing", difference[corev1.Container](
		`{volumeMounts: [{name: a, mountPath: /p, subPath: s}]}`, `{volumeMounts: [{name: b, mountPath: /p}]}`,
		`{volumeMounts: [{name: b, mountPath: /p, subPath: s}]}`, `{volumeMounts: [{name: b, mountPath: /p}]}`))
	t.Run("another spelling follows the patch", difference[corev1.Secret](
		`{stringData: {k: a}}`, `{data: {k: Yg==}}`, `{stringData: {k: a}, data: {k: Yg==}}`, `{data: {k: Yg==}}`))
	t.Run("entries that may repeat all stay", difference[corev1.PodSpec](
		`{hostAliases: [{ip: z}]}`, `{hostAliases: [{ip: z, hostnames: [a]}, {ip: z, hostnames: [b]}]}`,
		`{hostAliases: [{ip: z, hostnames: [b]}]}`, `{hostAliases: [{ip: z, hostnames: [a]}, {ip: z, hostnames: [b]}]}`))
	t.Run("a deletion takes one port", difference[corev1.ServiceSpec](
		`{ports: [{port: 53}, {port: 53, protocol: UDP}]}`, `{ports: [{port: 53, $patch: delete}]}`,
		`{}`, `{ports: [{port: 53, protocol: UDP}]}`))
	t.Run("claim templates merge by name", difference[appsv1.StatefulSetSpec](
		`{volumeClaimTemplates: [{metadata: {name: a}}]}`, `{volumeClaimTemplates: [{metadata: {name: b}}]}`,
		`{volumeClaimTemplates: [{metadata: {name: b}}]}`, `{volumeClaimTemplates: [{metadata: {name: a}}, {metadata: {name: b}}]}`))
	t.Run("keys come from the schema", difference[corev1.ResourceRequirements](
		`{claims: [{name: a}]}`, `{claims: [{name: b}]}`, `{claims: [{name: b}]}`, `{claims: [{name: a}, {name: b}]}`))
	t.Run("deleting a struct removes it", difference[corev1.Container](
		`{livenessProbe: {periodSeconds: 1}}`, `{livenessProbe: {$patch: delete}}`, `{livenessProbe: {}}`, `{}`))
	t.Run("replacing an entry keeps the others", difference[corev1.PodSpec](
		`{containers: [{name: a, image: i}, {name: b}]}`, `{containers: [{name: a, $patch: replace}]}`,
		`{}`, `{containers: [{name: a}, {name: b}]}`))
	t.Run("a field tagged replace merges", difference[policyv1.PodDisruptionBudgetSpec](
		`{selector: {matchLabels: {a: b}}}`, `{selector: {matchLabels: {c: d}}}`,
		`{selector: {matchLabels: {c: d}}}`, `{selector: {matchLabels: {a: b, c: d}}}`))
	t.Run("a variable moves ahead of its user", difference[corev1.Container](
		`{env: [{name: U}, {name: V}]}`, `{env: [{name: U, value: $(V)}]}`,
		`{env: [{name: U, value: $(V)}, {name: V}]}`, `{env: [{name: V}, {name: U, value: $(V)}]}`))
	t.Run("an unknown field is refused", difference[corev1.Container](`{image: a}`, `{imgae: b}`, `{image: a}`, refused))
	t.Run("an entry given twice is refused", difference[corev1.PodSpec](
		`{containers: [{name: a}]}`, `{containers: [{name: a, image: i}, {name: a, image: j}]}`, `{containers: [{name: a, image: j}]}`, refused))
}
