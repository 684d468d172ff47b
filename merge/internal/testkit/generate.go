package testkit

import (
	"math/rand/v2"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
	"pgregory.net/rapid"
)

// Values generates any Kubernetes type by reflection, so new fields are covered
// unasked. Strings and numbers come from small pools, so that keys often meet.
// The values are not valid objects: they may set several members of a one-of.
func Values[T any]() *rapid.Generator[T] {
	return rapid.Custom(func(t *rapid.T) T {
		// A draw for each field would shrink better, but is fifty times slower.
		g := generator{
			density: rapid.IntRange(5, 70).Draw(t, "percent of fields set"),
			random:  rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0)),
		}
		var v T
		g.fill(reflect.ValueOf(&v).Elem())
		return v
	})
}

type generator struct {
	density int
	random  *rand.Rand
}

func pick[T any](g generator, from ...T) T { return from[g.random.IntN(len(from))] }

var keyFields = []string{"Name", "MountPath", "DevicePath", "ContainerPort", "Port", "IP", "UID", "TopologyKey", "Spec", "Template", "Containers", "Env", "Volumes"}

func (g generator) fill(v reflect.Value) {
	if special, ok := g.special(v.Type()); ok {
		v.Set(reflect.ValueOf(special))
		return
	}
	switch v.Kind() {
	case reflect.String:
		v.SetString(pick(g, "a", "b", "c", "d"))
	case reflect.Bool:
		v.SetBool(pick(g, false, true))
	case reflect.Int, reflect.Int32, reflect.Int64:
		v.SetInt(pick[int64](g, 0, 1, 2, 3))
	case reflect.Uint8:
		v.SetUint(pick[uint64](g, 1, 2))
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		g.fill(v.Elem())
	case reflect.Slice:
		length := g.random.IntN(4)
		if v.Type() == reflect.TypeFor[[]corev1.EnvVar]() {
			length = pick(g, length, 8)
		}
		v.Set(reflect.MakeSlice(v.Type(), length, length))
		for i := range length {
			g.fill(v.Index(i))
		}
	case reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		for range g.random.IntN(4) {
			key, entry := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
			g.fill(key)
			g.fill(entry)
			v.SetMapIndex(key, entry)
		}
	case reflect.Interface:
		v.Set(reflect.ValueOf(g.untyped()))
	case reflect.Struct:
		g.fillStruct(v)
	}
}

func (g generator) fillStruct(v reflect.Value) {
	density := g.density
	if v.Type() == reflect.TypeFor[corev1.VolumeSource]() {
		density = 3
		g.fill(v.FieldByName(pick(g, "EmptyDir", "ConfigMap", "Secret", "PersistentVolumeClaim", "HostPath")))
	}
	for i := range v.NumField() {
		f := v.Type().Field(i)
		if f.IsExported() && (f.Anonymous || slices.Contains(keyFields, f.Name) || g.random.IntN(100) < density) {
			g.fill(v.Field(i))
		}
	}
	if env, ok := v.Addr().Interface().(*corev1.EnvVar); ok {
		env.Name = pick(g, env.Name, "e", "f", "g", "h")
		env.Value = pick(g, env.Value, env.Value, "$(a)", "$(e)/$(b)", "$(h)", "$$(f)")
	}
}

func (g generator) untyped() any {
	var v any
	switch g.random.IntN(7) {
	case 0:
		v = new([]any)
	case 1, 2:
		v = new(map[string]any)
	default:
		return pick[any](g, "", "a", int64(0), int64(1), 0.5, false, true)
	}
	target := reflect.ValueOf(v).Elem()
	g.fill(target)
	return target.Interface()
}

func (g generator) special(t reflect.Type) (any, bool) {
	switch t {
	case reflect.TypeFor[resource.Quantity]():
		// The last is too large for an int64, so it is held behind a private pointer.
		return resource.MustParse(pick(g, "0", "500m", "1Gi", "123456789012345678901234")), true
	case reflect.TypeFor[intstr.IntOrString]():
		return pick(g, intstr.FromInt32(1), intstr.FromInt32(2), intstr.FromString("25%")), true
	case reflect.TypeFor[metav1.Time]():
		return metav1.NewTime(time.Unix(pick[int64](g, 1e9, 2e9), 0)), true
	case reflect.TypeFor[metav1.FieldsV1]():
		var fields metav1.FieldsV1
		err := fields.UnmarshalJSON([]byte(`{"f:a":{}}`))
		return fields, err == nil
	case reflect.TypeFor[runtime.RawExtension]():
		return runtime.RawExtension{Raw: []byte(pick(g, `{"a":1}`, `{"b":2}`))}, true
	case reflect.TypeFor[corev1.Protocol]():
		return pick(g, corev1.ProtocolTCP, corev1.ProtocolUDP), true
	case reflect.TypeFor[corev1.ServiceType]():
		return pick[corev1.ServiceType](g, "ClusterIP", "NodePort", "LoadBalancer", "ExternalName"), true
	case reflect.TypeFor[corev1.SeccompProfileType]():
		return pick[corev1.SeccompProfileType](g, "Localhost", "RuntimeDefault"), true
	}
	return nil, false
}
