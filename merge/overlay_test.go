package merge_test

import (
	"reflect"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/safereconcile/safereconcile/merge"
)

var (
	overlayPod       = checkOverlay[*corev1.PodSpec]
	overlayContainer = checkOverlay[corev1.Container]
	overlayService   = checkOverlay[corev1.ServiceSpec]
	overlayUntyped   = checkOverlay[map[string]any]
)

func TestWhatCountsAsSet(t *testing.T) {
	runCases(t, []mergeCase{
		{"zero values and empty lists are not", overlayContainer, `{image: i, tty: true, args: [a]}`, `{image: "", tty: false, args: []}`, `{image: i, tty: true, args: [a]}`},
		{"an empty atomic map is not", overlayService, `{selector: {a: b}}`, `{selector: {}}`, `{selector: {a: b}}`},
		{"pointers to zero are", overlayPod, `{priority: 1, runtimeClassName: r}`, `{priority: 0, runtimeClassName: ""}`, `{priority: 0, runtimeClassName: ""}`},
		{"a pointer to an empty selector is", checkOverlay[appsv1.DeploymentSpec], `{selector: {matchLabels: {a: b}}}`, `{selector: {}}`, `{selector: {}}`},
		{"an empty map entry is", overlayPod, `{nodeSelector: {a: b}}`, `{nodeSelector: {a: ""}}`, `{nodeSelector: {a: ""}}`},
		{"a quantity of zero is", checkOverlay[corev1.LimitRangeItem], `{max: {cpu: 1}}`, `{max: {cpu: 0}}`, `{max: {cpu: 0}}`},
		{"an untyped null is not", overlayUntyped, `{a: 1, b: null}`, `{a: null, c: {d: null}}`, `{a: 1, b: null, c: {}}`},
		{"an untyped empty list is", overlayUntyped, `{a: [1], m: {k: 1}}`, `{a: [], m: {}}`, `{a: [], m: {k: 1}}`},
	})
}

func TestFaultsOfOtherMergers(t *testing.T) {
	const dns = `{ports: [{port: 53, protocol: TCP}, {port: 53, protocol: UDP}]}`
	const mounts = `{volumeMounts: [{name: cfg, mountPath: /a, subPath: a}, {name: cfg, mountPath: /b, subPath: b}]}`
	runCases(t, []mergeCase{
		{"ports on both protocols survive once", overlayService, dns, dns, dns},
		{"a host alias leaves the containers", overlayPod, `{containers: [{name: a}]}`, `{hostAliases: [{ip: 10.0.0.1}]}`, `{containers: [{name: a}], hostAliases: [{ip: 10.0.0.1}]}`},
		{"entries do not merge by position", overlayContainer,
			`{env: [{name: POD, valueFrom: {fieldRef: {fieldPath: p}}}]}`, `{env: [{name: MODE, value: m}]}`,
			`{env: [{name: POD, valueFrom: {fieldRef: {fieldPath: p}}}, {name: MODE, value: m}]}`},
		{"one volume stays mounted twice", overlayContainer, mounts, mounts, mounts},
	})

	t.Run("a quantity is taken by value and by string", func(t *testing.T) {
		got, err := merge.Overlay(decode[corev1.EmptyDirVolumeSource](t, `sizeLimit: 2Gi`), decode[corev1.EmptyDirVolumeSource](t, `sizeLimit: 300Mi`))
		must(t, err)
		if got.SizeLimit.Value() != 300<<20 || got.SizeLimit.String() != "300Mi" {
			t.Errorf("got %d, printed as %s", got.SizeLimit.Value(), got.SizeLimit)
		}
	})
	t.Run("a zero time leaves the base, in any zone", func(t *testing.T) {
		base := metav1.Condition{LastTransitionTime: metav1.Unix(1e9, 0)}
		got, err := merge.Overlay(base, metav1.Condition{LastTransitionTime: metav1.NewTime(time.Time{}.Local())})
		must(t, err)
		assertEqual(t, "result", got, base)
	})
	t.Run("whole values stay whole at the top level", func(t *testing.T) {
		quantity, err := merge.Overlay(resource.MustParse("1Gi"), resource.MustParse("500M"))
		must(t, err)
		port, err := merge.Overlay(intstr.FromString("http"), intstr.FromInt32(80))
		must(t, err)
		if quantity.String() != "500M" || port != intstr.FromInt32(80) {
			t.Errorf("got %s and %#v", &quantity, port)
		}
	})
}

func TestOneOfs(t *testing.T) {
	const loadBalancer = `{type: LoadBalancer, loadBalancerClass: c, externalTrafficPolicy: Local, healthCheckNodePort: 30001, ports: [{port: 80, nodePort: 30000}]}`
	strategy := checkOverlay[appsv1.DeploymentStrategy]
	runCases(t, []mergeCase{
		{"the same member merges", checkOverlay[corev1.Probe], `{httpGet: {port: 80, path: /a}}`, `{httpGet: {path: /b}}`, `{httpGet: {port: 80, path: /b}}`},
		{"several members in the overlay pass", checkOverlay[corev1.Probe], `{grpc: {port: 1}}`, `{exec: {}, httpGet: {}}`, `{exec: {}, httpGet: {}}`},
		{"several members in the base pass", checkOverlay[corev1.Probe], `{exec: {}, httpGet: {}}`, `{periodSeconds: 1}`, `{exec: {}, httpGet: {}, periodSeconds: 1}`},
		{"a value replaces a reference", checkOverlay[corev1.EnvVar], `{name: A, valueFrom: {fieldRef: {}}}`, `{value: v}`, `{name: A, value: v}`},
		{"members that go together", checkOverlay[corev1.FCVolumeSource], `{wwids: [w], fsType: f}`, `{targetWWNs: [t], lun: 0}`, `{targetWWNs: [t], lun: 0, fsType: f}`},
		{"one of them keeps the other", checkOverlay[corev1.FCVolumeSource], `{targetWWNs: [t], lun: 0}`, `{lun: 1}`, `{targetWWNs: [t], lun: 1}`},
		{"the same discriminator keeps its member", strategy, `{rollingUpdate: {maxSurge: 1}}`, `{type: RollingUpdate}`, `{type: RollingUpdate, rollingUpdate: {maxSurge: 1}}`},
		{"a member corrects the discriminator", strategy, `{type: Recreate}`, `{rollingUpdate: {maxSurge: 1}}`, `{type: RollingUpdate, rollingUpdate: {maxSurge: 1}}`},
		{"an overlay at odds with itself passes", strategy, `{type: RollingUpdate}`, `{type: Recreate, rollingUpdate: {}}`, `{type: Recreate, rollingUpdate: {}}`},
		{"security profile", checkOverlay[corev1.SeccompProfile], `{type: Localhost, localhostProfile: p}`, `{type: RuntimeDefault}`, `{type: RuntimeDefault}`},
		{"disruption budget", checkOverlay[policyv1.PodDisruptionBudgetSpec], `{minAvailable: 1}`, `{maxUnavailable: 0}`, `{maxUnavailable: 0}`},
		{"completion mode", checkOverlay[batchv1.JobSpec], `{completionMode: Indexed, backoffLimitPerIndex: 1}`, `{completionMode: NonIndexed}`, `{completionMode: NonIndexed}`},
		{"to ClusterIP", overlayService, loadBalancer, `{type: ClusterIP}`, `{type: ClusterIP, ports: [{port: 80}]}`},
		{"to NodePort", overlayService, loadBalancer, `{type: NodePort}`, `{type: NodePort, externalTrafficPolicy: Local, ports: [{port: 80, nodePort: 30000}]}`},
		{"from headless", overlayService, `{clusterIP: None}`, `{type: LoadBalancer}`, `{type: LoadBalancer}`},
		{"nothing exposes a Service unasked", overlayService, `{type: ClusterIP}`, `{loadBalancerClass: c}`, `{type: ClusterIP, loadBalancerClass: c}`},
	})
}

// The members are found by reflection, so newer Kubernetes versions add their own.
func TestEveryMemberReplacesEveryOther(t *testing.T) {
	t.Run("VolumeSource", everyMember[corev1.VolumeSource])
	t.Run("PersistentVolumeSource", everyMember[corev1.PersistentVolumeSource])
	t.Run("VolumeProjection", everyMember[corev1.VolumeProjection])
	t.Run("ProbeHandler", everyMember[corev1.ProbeHandler])
	t.Run("LifecycleHandler", everyMember[corev1.LifecycleHandler])
	t.Run("EnvVarSource", everyMember[corev1.EnvVarSource])
	t.Run("EnvFromSource", everyMember[corev1.EnvFromSource])
	t.Run("PodResourceClaim", everyMember[corev1.PodResourceClaim])
	t.Run("ContainerState", everyMember[corev1.ContainerState])
}

func everyMember[T any](t *testing.T) {
	var members []T
	for i := range reflect.TypeFor[T]().NumField() {
		var v T
		if field := reflect.ValueOf(&v).Elem().Field(i); field.Kind() == reflect.Pointer {
			field.Set(reflect.New(field.Type().Elem()))
			members = append(members, v)
		}
	}
	if len(members) < 2 {
		t.Fatal("not a one-of")
	}
	for _, base := range members {
		for _, overlay := range members {
			got, err := merge.Overlay(base, overlay)
			must(t, err)
			assertEqual(t, "result", got, overlay)
		}
	}
}

// The order is a contract: a change to these results would roll users' pods.
func TestEnvOrder(t *testing.T) {
	for _, c := range []struct{ name, base, overlay, want string }{
		{"declared order is kept", "ZONE=z ADDR=$(ZONE)", "B=b A=a ZONE=y", "ZONE=y ADDR=$(ZONE) B=b A=a"},
		{"a base variable moves up", "X=x U=u Y=y V=v", "U=$(V)", "X=x V=v U=$(V) Y=y"},
		{"with what it depends on", "U=u A=a X=x B=$(A) V=$(B)", "U=$(V)", "A=a B=$(A) V=$(B) U=$(V) X=x"},
		{"moved variables keep their order", "U=u A=a B=b C=$(A)", "U=$(C)$(B)", "A=a B=b C=$(A) U=$(C)$(B)"},
		{"before its first user", "U=u W=w V=v", "W=$(V) U=$(V)", "V=v U=$(V) W=$(V)"},
		{"not if the overlay lists it later", "U=u", "U=$(V) V=v", "U=$(V) V=v"},
		{"not for the base's references", "U=$(V)", "V=v W=$(V)", "U=$(V) V=v W=$(V)"},
		{"not for an escaped reference", "U=u V=v", "U=$$(V)", "U=$$(V) V=v"},
		{"but for one after an escape", "U=u V=v", "U=$$$(V)", "V=v U=$$$(V)"},
		{"not for an unclosed or unknown one", "U=u V=v", "U=$(W)$(V", "U=$(W)$(V V=v"},
		{"not on a cycle", "A=a B=$(A)", "A=$(B)", "A=$(B) B=$(A)"},
		{"not towards a cycle", "U=u A=$(B) B=$(A)", "U=$(A)", "U=$(A) A=$(B) B=$(A)"},
		{"a cycle stops no other move", "A=a B=$(A) U=u V=v", "A=$(B) U=$(V)", "A=$(B) B=$(A) V=v U=$(V)"},
		{"a reference to itself is no cycle", "P=p V=$(V)", "P=$(P):$(V)", "V=$(V) P=$(P):$(V)"},
		{"the overlay's repeats go in as written", "A=0", "A=1 B=1 A=2 B=2", "A=1 B=1 A=2 B=2"},
		{"one entry goes over all of the base's", "A=0 B=b A=1", "A=2", "A=2 B=b A=2"},
		{"which otherwise stay", "P=a P=$(P):b", "B=b", "P=a P=$(P):b B=b"},
	} {
		t.Run(c.name, func(t *testing.T) {
			overlayContainer(t, envList(t, c.base), envList(t, c.overlay), envList(t, c.want))
			overlayUntyped(t, envList(t, c.base), envList(t, c.overlay), envList(t, c.want), merge.WithKey("env", "name"))
		})
	}
}

func envList(t *testing.T, pairs string) string {
	var env []corev1.EnvVar
	for _, pair := range strings.Fields(pairs) {
		name, value, _ := strings.Cut(pair, "=")
		env = append(env, corev1.EnvVar{Name: name, Value: value})
	}
	return encode(t, map[string]any{"env": env})
}

func TestNilPointersAreEmpty(t *testing.T) {
	pod := &corev1.PodSpec{Hostname: "h"}
	for _, c := range [][3]*corev1.PodSpec{{nil, pod, pod}, {pod, nil, pod}, {nil, nil, {}}} {
		got, err := merge.Overlay(c[0], c[1])
		must(t, err)
		assertEqual(t, "result", got, c[2])
		assertDisjoint(t, got, pod)
	}
}

func TestMergerTakesAnyNumberOfLayers(t *testing.T) {
	built, err := merge.New[map[string]int](merge.Option{})
	must(t, err)
	base := map[string]int{"a": 1, "b": 1, "c": 1}
	for _, m := range []*merge.Merger[map[string]int]{built, {}} {
		got, err := m.Overlay(base, map[string]int{"b": 2, "c": 2}, nil, map[string]int{"c": 3})
		must(t, err)
		assertEqual(t, "three layers", got, map[string]int{"a": 1, "b": 2, "c": 3})
		got, err = m.Overlay(base)
		must(t, err)
		assertEqual(t, "no layers", got, base)
		assertDisjoint(t, got, base)
		got, err = m.Patch(base, []byte("{a: null, b: 0}"))
		must(t, err)
		assertEqual(t, "a document", got, map[string]int{"b": 0, "c": 1})
	}
}

func TestAnOverlayEmptiesAVariable(t *testing.T) {
	const base = `env: [{name: HTTP_PROXY, value: p}, {name: TOKEN, valueFrom: {secretKeyRef: {name: s, key: k}}}, {name: A, value: a}]`
	const layer, want = `env: [{name: HTTP_PROXY, value: ""}, {name: TOKEN}]`, `env: [{name: HTTP_PROXY}, {name: TOKEN}, {name: A, value: a}]`
	overlayContainer(t, base, layer, want)
	checkOverlay[struct{ Env []*corev1.EnvVar }](t, base, layer, want)
}

func TestAMountOfAnotherVolumeInheritsNothing(t *testing.T) {
	const base = `volumeMounts: [{name: a, mountPath: /p, subPath: s, readOnly: true}, {name: a, mountPath: /q, subPathExpr: s}]`
	mergeContainer(t, base, `volumeMounts: [{name: b, mountPath: /p}, {name: a, mountPath: /q, readOnly: true}]`,
		`volumeMounts: [{name: b, mountPath: /p}, {name: a, mountPath: /q, subPathExpr: s, readOnly: true}]`)
}

func TestAPointerToAnEmptyUnstructuredIsSet(t *testing.T) {
	type holder struct{ Object *unstructured.Unstructured }
	got, err := merge.Overlay(holder{}, holder{&unstructured.Unstructured{}})
	must(t, err)
	assertIdentical(t, got, holder{&unstructured.Unstructured{}})
}
