package merge_test

import (
	"encoding/json"
	"fmt"
	"testing"

	"dario.cat/mergo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/client-go/applyconfigurations"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/yaml"

	"github.com/safereconcile/safereconcile/merge"
)

type result = *corev1.PodTemplateSpec

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func run[T any](b *testing.B, name string, work func() (T, error)) {
	b.Run(name, func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			must(work())
		}
	})
}

// BenchmarkTemplates takes every contender from typed inputs to a typed result
// that shares nothing with them.
func BenchmarkTemplates(b *testing.B) {
	base, overlay := templates()
	merged := must(merge.Overlay(base, overlay))
	asJSON := must(json.Marshal(overlay))
	asYAML := must(yaml.JSONToYAML(asJSON))

	run(b, "DeepCopy", func() (result, error) { return merged.DeepCopy(), nil })
	run(b, "Overlay", func() (result, error) { return merge.Overlay(base, overlay) })
	run(b, "mergo", func() (result, error) {
		dst := base.DeepCopy()
		return dst, mergo.Merge(dst, overlay.DeepCopy(), mergo.WithOverride)
	})
	run(b, "strategicpatch", func() (result, error) { return strategic(base, must(json.Marshal(overlay))) })
	run(b, "structured-merge-diff", structuredMerge(base, overlay))

	run(b, "PatchJSON", func() (result, error) { return merge.Patch(base, asJSON) })
	run(b, "strategicpatchJSON", func() (result, error) { return strategic(base, asJSON) })
	run(b, "PatchYAML", func() (result, error) { return merge.Patch(base, asYAML) })
	run(b, "strategicpatchYAML", func() (result, error) { return strategic(base, must(yaml.YAMLToJSON(asYAML))) })
}

// BenchmarkCustomResource measures a type that has no part of Kubernetes' own.
func BenchmarkCustomResource(b *testing.B) {
	base, overlay := cluster("base", 0), cluster("overlay", 1)
	merged := must(merge.Overlay(base, overlay))
	run(b, "DeepCopy", func() (*clusterSpec, error) { return merged.DeepCopy(), nil })
	run(b, "Overlay", func() (*clusterSpec, error) { return merge.Overlay(base, overlay) })
}

func strategic(base result, patch []byte) (result, error) {
	out := new(corev1.PodTemplateSpec)
	merged := must(strategicpatch.StrategicMergePatch(must(json.Marshal(base)), patch, out))
	return out, json.Unmarshal(merged, out)
}

func structuredMerge(base, overlay result) func() (result, error) {
	converter := applyconfigurations.NewTypeConverter(scheme.Scheme)
	kind := metav1.TypeMeta{APIVersion: "v1", Kind: "PodTemplate"}
	return func() (result, error) {
		lower := must(converter.ObjectToTyped(&corev1.PodTemplate{TypeMeta: kind, Template: *base}))
		upper := must(converter.ObjectToTyped(&corev1.PodTemplate{TypeMeta: kind, Template: *overlay}))
		merged := must(converter.TypedToObject(must(lower.Merge(upper))))
		var out corev1.PodTemplate
		return &out.Template, runtime.DefaultUnstructuredConverter.FromUnstructured(merged.(runtime.Unstructured).UnstructuredContent(), &out)
	}
}

// BenchmarkGrowth shows how cost grows with the length of an env list. In the
// chain, each of the overlay's variables needs the next, so all of them move.
func BenchmarkGrowth(b *testing.B) {
	for _, count := range []int{1_000, 10_000} {
		base := &corev1.Container{Env: env("base", 0, count)}
		overlay := &corev1.Container{Env: env("overlay", count/2, count)}
		doc := must(json.Marshal(overlay))
		chain := &corev1.Container{Env: env("overlay", 0, count)}
		for i := range chain.Env {
			chain.Env[i] = corev1.EnvVar{Name: base.Env[count-1-i].Name, Value: fmt.Sprintf("$(SETTING_%d)", count-i)}
		}
		run(b, fmt.Sprint("Overlay/", count), func() (*corev1.Container, error) { return merge.Overlay(base, overlay) })
		run(b, fmt.Sprint("OverlayChain/", count), func() (*corev1.Container, error) { return merge.Overlay(base, chain) })
		run(b, fmt.Sprint("PatchJSON/", count), func() (*corev1.Container, error) { return merge.Patch(base, doc) })
	}
}
