package merge_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/yaml"

	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/merge"
)

var (
	lawPairs = flag.Int("law.pairs", 40, "how many pairs of objects to merge for each kind")
	lawSeed  = flag.Uint64("law.seed", 1, "the seed for those objects")
)

// checkLaws holds merge to this: if the server accepts the base and the overlay,
// it accepts the result, and the overlay's meaning is in it.
func checkLaws(t *testing.T, s server) {
	s.variants = readVariants(t, "law.yaml")
	t.Run("Pod", law[corev1.Pod](s, "pods"))
	t.Run("Pod with other keys", law[corev1.Pod](s, "pods", merge.WithKey("spec.tolerations", "key", "effect"),
		merge.WithKey("spec.containers.volumeMounts", "name"), merge.WithKey("spec.topologySpreadConstraints", "topologyKey")))
	t.Run("Deployment", law[appsv1.Deployment](s, "deployments"))
	t.Run("DaemonSet", law[appsv1.DaemonSet](s, "daemonsets"))
	t.Run("StatefulSet", law[appsv1.StatefulSet](s, "statefulsets"))
	t.Run("ReplicaSet on the host's network", law[appsv1.ReplicaSet](s, "replicasets"))
	t.Run("Job", law[batchv1.Job](s, "jobs"))
	t.Run("CronJob", law[batchv1.CronJob](s, "cronjobs"))
	t.Run("PersistentVolumeClaim", law[corev1.PersistentVolumeClaim](s, "persistentvolumeclaims"))
	t.Run("Service", law[corev1.Service](s, "services"))
	t.Run("Service keyed by name", law[corev1.Service](s, "services", merge.WithKey("spec.ports", "name")))
	t.Run("Secret", law[corev1.Secret](s, "secrets"))
	t.Run("ConfigMap", law[corev1.ConfigMap](s, "configmaps"))
	t.Run("IngressClass", law[networkingv1.IngressClass](s, "ingressclasses"))
}

func law[T any](s server, resource string, opts ...merge.Option) func(*testing.T) {
	return func(t *testing.T) {
		random := rand.New(rand.NewPCG(*lawSeed, 0))
		pool := s.validObjects(t, resource, random, max(10, *lawPairs/4))
		for range *lawPairs {
			base, layer := pool[random.IntN(len(pool))], pool[random.IntN(len(pool))]
			overlaid, err := merge.Overlay(as[T](t, base.doc), as[T](t, layer.doc), opts...)
			expect.NoError(t, err)
			patched, err := merge.Patch(as[T](t, base.doc), layer.doc, opts...)
			expect.NoError(t, err)
			results := map[string]T{"Overlay": overlaid}
			if !reflect.DeepEqual(as[any](t, encode(t, patched)), as[any](t, encode(t, overlaid))) {
				results["Patch"] = patched
			}
			for way, result := range results {
				if err := s.judge(t, resource, layer, result); err != nil {
					t.Fatalf("%s: %v\nbase:    %s\noverlay: %s\nresult:  %s", way, err, base.doc, layer.doc, encode(t, result))
				}
			}
		}
	}
}

// valid is an object as it was written, and as the server would store it.
type valid struct {
	doc    []byte
	stored map[string]any
}

func (s server) validObjects(t *testing.T, resource string, random *rand.Rand, count int) []valid {
	var pool []valid
	for tries := 0; len(pool) < count; tries++ {
		text, err := yaml.YAMLToJSON([]byte(s.draw(s.Objects[resource], random)))
		expect.NoError(t, err)
		doc := encode(t, withoutEmptyLists(as[any](t, text)))
		stored, err := s.dryRun(t, resource, json.RawMessage(doc))
		if err == nil {
			pool = append(pool, valid{doc, stored})
		} else if !apierrors.IsInvalid(err) || tries > 20*count {
			t.Fatalf("the grammar gives too few valid objects: %v", err)
		}
	}
	return pool
}

var drawPattern = regexp.MustCompile(`\$\{(\w+)([?*=]?)\}`)

func (v variants) draw(text string, random *rand.Rand) string {
	drawn := map[string]string{}
	return drawPattern.ReplaceAllStringFunc(text, func(slot string) string {
		parts := drawPattern.FindStringSubmatch(slot)
		if same, ok := drawn[slot]; ok && parts[2] == "=" {
			return same
		}
		members, count := v.Slots[parts[1]], 1
		if most, varies := map[string]int{"?": 1, "*": 3}[parts[2]]; varies {
			count = random.IntN(most + 1)
		}
		drawn[slot] = ""
		for range count {
			drawn[slot] += v.draw(members[random.IntN(len(members))], random)
		}
		return drawn[slot]
	})
}

func withoutEmptyLists(value any) any {
	switch value := value.(type) {
	case map[string]any:
		maps.DeleteFunc(value, func(_ string, field any) bool { return reflect.DeepEqual(withoutEmptyLists(field), []any{}) })
	case []any:
		for _, entry := range value {
			withoutEmptyLists(entry)
		}
	}
	return value
}

func (s server) judge(t *testing.T, resource string, layer valid, result any) error {
	stored, err := s.dryRun(t, resource, result)
	if err != nil {
		return err
	}
	if path := missing(as[any](t, layer.doc), as[any](t, encode(t, result)), ""); path != "" {
		return fmt.Errorf("the result lacks the overlay's %s", path)
	}
	want, got := settled(layer.stored, "", map[string]any{}), settled(stored, "", map[string]any{})
	for path := range want {
		if !reflect.DeepEqual(got[path], want[path]) {
			return fmt.Errorf("the server makes %v of %s, and of the overlay's %v", got[path], path, want[path])
		}
	}
	return nil
}

// settled collects the fields that the server fills in from their twins.
func settled(object map[string]any, path string, found map[string]any) map[string]any {
	for name, field := range object {
		if name == "serviceAccountName" || name == "dataSourceRef" || path == ".data" {
			found[path+"."+name] = field
		} else if inner, ok := field.(map[string]any); ok {
			settled(inner, path+"."+name, found)
		}
	}
	return found
}

// missing returns the path of something in want that got lacks, or "".
func missing(want, got any, path string) string {
	switch want := want.(type) {
	case map[string]any:
		fields, _ := got.(map[string]any)
		if want["containerPort"] != nil && want["protocol"] == nil && fields["protocol"] == "UDP" {
			return path + ".protocol"
		}
		for name := range want {
			if lacks := missing(want[name], fields[name], path+"."+name); lacks != "" {
				return lacks
			}
		}
	case []any:
		entries, _ := got.([]any)
		if strings.HasSuffix(path, ".env") {
			// What the overlay leaves unexpanded, the base may fill in.
			resolved := expand(want)
			maps.DeleteFunc(resolved, func(_ string, value any) bool { return strings.Contains(value.(string), "$(") })
			return missing(resolved, expand(entries), path)
		}
		for i := range want {
			if !slices.ContainsFunc(entries, func(entry any) bool { return missing(want[i], entry, path) == "" }) {
				return fmt.Sprintf("%s[%d]", path, i)
			}
		}
	default:
		if want != got && (want != "TCP" || got != nil) {
			return path
		}
	}
	return ""
}

// expand does as the kubelet does. A valueFrom stands for the name of its source.
func expand(env []any) map[string]any {
	values := map[string]any{}
	for _, entry := range env {
		variable := entry.(map[string]any)
		value, _ := variable["value"].(string)
		if source, ok := variable["valueFrom"].(map[string]any); ok {
			value = fmt.Sprint(slices.Sorted(maps.Keys(source)))
		}
		for name, known := range values {
			if rest, uses := strings.CutPrefix(value, "$("+name+")"); uses {
				value = known.(string) + rest
				break
			}
		}
		values[variable["name"].(string)] = value
	}
	return values
}

func as[T any](t *testing.T, text []byte) T {
	var v T
	expect.NoError(t, json.Unmarshal(text, &v))
	return v
}

func encode(t *testing.T, v any) []byte {
	text, err := json.Marshal(v)
	expect.NoError(t, err)
	return text
}

func readVariants(t *testing.T, name string) (v variants) {
	file, err := os.ReadFile("testdata/" + name)
	expect.NoError(t, err)
	expect.NoError(t, yaml.UnmarshalStrict(file, &v))
	return v
}
