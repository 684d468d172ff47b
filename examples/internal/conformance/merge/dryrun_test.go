package merge_test

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/safereconcile/safereconcile/examples/internal/controlplane"
	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/merge"
)

type variants struct {
	Objects map[string]string
	Slots   map[string][]string
}

// expand fills each slot with its nth member, so that n and n+1 differ in all.
func (v variants) expand(text string, n int) string {
	return slotPattern.ReplaceAllStringFunc(text, func(slot string) string {
		members := v.Slots[strings.Trim(slot, "${}")]
		return v.expand(members[n%len(members)], n)
	})
}

var slotPattern = regexp.MustCompile(`\$\{\w+\}`)

type server struct {
	variants
	client dynamic.Interface
}

func TestServerAcceptsMerges(t *testing.T) {
	config := controlplane.StartAPIServer(t).Config()
	config.WarningHandler = rest.NoWarnings{}
	s := server{client: dynamic.NewForConfigOrDie(config)}
	t.Run("across every one-of", func(t *testing.T) { checkOneOfs(t, s) })
	t.Run("of generated objects", func(t *testing.T) { checkLaws(t, s) })
}

func checkOneOfs(t *testing.T, s server) {
	s.variants = readVariants(t, "variants.yaml")
	const anyTwo, neighbours = 100, 1
	checkMerges[appsv1.Deployment](t, s, "deployments", len(s.Slots["VOLUME"]), neighbours)
	checkMerges[appsv1.DaemonSet](t, s, "daemonsets", 2, anyTwo)
	checkMerges[appsv1.StatefulSet](t, s, "statefulsets", 2, anyTwo)
	checkMerges[batchv1.Job](t, s, "jobs", 2, anyTwo)
	checkMerges[corev1.PersistentVolumeClaim](t, s, "persistentvolumeclaims", 2, anyTwo)
	checkMerges[corev1.Service](t, s, "services", len(s.Slots["SERVICE"]), anyTwo)
	checkMerges[policyv1.PodDisruptionBudget](t, s, "poddisruptionbudgets", 2, anyTwo)
}

// checkMerges merges those of the first count variants that are within reach of each other.
func checkMerges[T any](t *testing.T, s server, resource string, count, reach int) {
	t.Run(resource, func(t *testing.T) {
		objects, docs := make([]*T, count), make([][]byte, count)
		for n := range objects {
			var err error
			docs[n], err = yaml.YAMLToJSON([]byte(s.expand(s.Objects[resource], n)))
			expect.NoError(t, err)
			expect.NoError(t, yaml.UnmarshalStrict(docs[n], &objects[n]))
			if _, err := s.dryRun(t, resource, objects[n]); err != nil {
				t.Fatalf("variant %d is itself refused: %v", n, err)
			}
		}
		naiveRefused := false
		for i, base := range objects {
			for j := max(0, i-reach); j < min(count, i+reach+1); j++ {
				if i == j {
					continue
				}
				overlaid, err := merge.Overlay(base, objects[j])
				expect.NoError(t, err)
				if _, err := s.dryRun(t, resource, overlaid); err != nil {
					t.Errorf("Overlay of %d over %d: %v", j, i, err)
				}
				patched, err := merge.Patch(base, docs[j])
				expect.NoError(t, err)
				if _, err := s.dryRun(t, resource, patched); err != nil {
					t.Errorf("Patch of %d over %d: %v", j, i, err)
				}
				if !naiveRefused {
					naive, err := strategicpatch.StrategicMergePatch(docs[i], docs[j], base)
					expect.NoError(t, err)
					_, err = s.dryRun(t, resource, json.RawMessage(naive))
					naiveRefused = apierrors.IsInvalid(err)
				}
			}
		}
		if !naiveRefused {
			t.Error("the server also accepts merges that ignore one-ofs, so these variants prove nothing")
		}
	})
}

// dryRun returns what the server would store.
func (s server) dryRun(t *testing.T, resource string, object any) (map[string]any, error) {
	var u unstructured.Unstructured
	expect.NoError(t, u.UnmarshalJSON(encode(t, object)))
	namespace := metav1.NamespaceDefault
	if resource == "ingressclasses" {
		namespace = metav1.NamespaceNone
	}
	stored, err := s.client.Resource(u.GroupVersionKind().GroupVersion().WithResource(resource)).Namespace(namespace).
		Create(t.Context(), &u, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if err != nil {
		return nil, err
	}
	return stored.Object, nil
}
