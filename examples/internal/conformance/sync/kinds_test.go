package sync_test

import (
	"fmt"
	"os"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/safereconcile/safereconcile/examples/internal/expect"
)

type history struct {
	Type     metav1.TypeMeta
	Versions []tree
	Edit     []tree
}

func (s *server) testKinds(t *testing.T) {
	file, err := os.ReadFile("testdata/kinds.yaml")
	expect.NoError(t, err)
	var histories []history
	expect.NoError(t, yaml.UnmarshalStrict(file, &histories))
	for _, h := range histories {
		for _, untyped := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/unstructured=%v", h.Type.Kind, untyped), func(t *testing.T) {
				s.newSubject(t, h.Type).asUnstructured(untyped).follow(h)
				for _, version := range h.Versions {
					s.newSubject(t, h.Type).asUnstructured(untyped).adopt(version)
				}
			})
		}
	}
}

// follow checks that no earlier version and no edit leaves a trace.
func (s *subject) follow(h history) {
	syncTo := func(version tree) {
		if !s.sync(version) {
			s.Fatalf("no change was seen for %s", s.encode(version))
		}
		fresh := s.untyped(reference, version)
		s.must(s.Create(s.Context(), fresh, client.DryRunAll))
		s.assertSameAs("created afresh", fresh)
	}
	syncTo(h.Versions[0])
	s.must(s.patch(synced, types.JSONPatchType, h.Edit))
	for _, version := range h.Versions {
		syncTo(version)
	}
}

// adopt checks that taking over an object that is as desired only adds the annotation.
func (s *subject) adopt(version tree) {
	s.must(s.Create(s.Context(), s.object(version)))
	before := s.stored(synced)
	s.sync(version)
	s.assertSameAs("before", before)
}
