package sync_test

import (
	"cmp"
	"fmt"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/merge"
)

// editCase is explained in testdata/edits.yaml.
type editCase struct {
	Name                      string
	Type                      metav1.TypeMeta
	Existing, Desired, Then   tree
	Edits, Has, Lacks         []string
	AtRest, Untyped, Stripped bool
	Schema                    bool
	Granular                  string
}

func (s *server) testEdits(t *testing.T)    { s.runEdits(t, false) }
func (s *server) testStripped(t *testing.T) { s.runEdits(t, true) }

func (s *server) runEdits(t *testing.T, stripped bool) {
	file, err := os.ReadFile("testdata/edits.yaml")
	expect.NoError(t, err)
	var cases []editCase
	expect.NoError(t, yaml.UnmarshalStrict(file, &cases))
	expect.NoError(t, client.IgnoreAlreadyExists(s.Create(t.Context(), &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: synced, Name: "default"}})))
	for _, c := range cases {
		for _, untyped := range []bool{false, true} {
			if c.Untyped && !untyped || stripped && !c.Stripped {
				continue
			}
			t.Run(fmt.Sprintf("%s/unstructured=%v", c.Name, untyped), func(t *testing.T) {
				s := s.newSubject(t, cmp.Or(c.Type, widgetType)).asUnstructured(untyped)
				if s.stripped = stripped; c.Schema {
					s.options = []merge.Option{merge.WithSchema[widget]("")}
				}
				if c.Granular != "" {
					s.options = []merge.Option{merge.WithGranular(c.Granular)}
				}
				s.check(c)
			})
		}
	}
}

func (s *subject) check(c editCase) {
	if c.Existing != nil {
		s.must(s.Create(s.Context(), s.untyped(synced, c.Existing), client.FieldOwner("other")))
	}
	s.sync(c.Desired)
	for _, edit := range c.Edits {
		if !s.interfere(edit) {
			s.Fatalf("the server refused %s", edit)
		}
	}
	if c.Then == nil {
		c.Then = c.Desired
	}
	if s.sync(c.Then) && c.AtRest {
		s.Fatalf("Sync wrote")
	}
	s.assertText(c.Has, c.Lacks)
}

// assertText looks for pieces of JSON in the stored object.
func (s *subject) assertText(has, lacks []string) {
	s.Helper()
	text := string(s.encode(withoutIdentity(s.stored(synced).Object)))
	for _, piece := range has {
		if !strings.Contains(text, piece) {
			s.Fatalf("%s is missing from %s", piece, text)
		}
	}
	for _, piece := range lacks {
		if strings.Contains(text, piece) {
			s.Fatalf("%s is in %s", piece, text)
		}
	}
}

// A field manager is named after the program, unless the client names it.
func (s *server) testRenamedManager(t *testing.T) {
	object := s.newSubject(t, widgetType)
	object.sync(object.parse("spec: {settings: {a: a, b: b}, fallbacks: [{name: a}]}"))
	object.manager = "renamed"
	object.sync(object.parse("spec: {settings: {b: b}, fallbacks: [{name: a}]}"))
	object.sync(object.parse("spec: {size: 1}"))
	object.assertText(nil, []string{"settings", "fallbacks"})
}

func (s *server) testUpgrade(t *testing.T) {
	file, err := os.ReadFile("testdata/released.yaml")
	expect.NoError(t, err)
	var cases []struct {
		Type          metav1.TypeMeta
		Annotation    string
		Desired, Then tree
		Lacks         []string
	}
	expect.NoError(t, yaml.UnmarshalStrict(file, &cases))
	for _, c := range cases {
		for _, stripped := range []bool{false, true} {
			for _, restsFirst := range []bool{false, true} {
				s := s.newSubject(t, c.Type)
				s.stripped = stripped
				written := s.object(c.Desired)
				written.SetAnnotations(map[string]string{annotation: c.Annotation})
				s.must(s.Create(s.Context(), written, client.FieldOwner(s.manager)))
				if before := s.stored(synced); restsFirst {
					s.sync(c.Desired)
					s.assertSameAs("before", before)
				}
				s.must(s.patch(synced, types.MergePatchType, s.parse("metadata: {labels: {theirs: z}}")))
				s.sync(c.Then)
				s.assertText([]string{"theirs"}, c.Lacks)
			}
		}
	}
}
