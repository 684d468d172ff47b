package merge_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/safereconcile/safereconcile/merge"
)

// everyWay merges with Overlay and with Patch, as a T and as untyped data with T's schema.
func everyWay[T any](t *testing.T, base, layer, want string, opts ...merge.Option) {
	t.Helper()
	checkOverlay[T](t, base, layer, want, opts...)
	checkPatch[T](t, base, layer, want, opts...)
	opts = append([]merge.Option{merge.WithSchema[T]("")}, opts...)
	overlayUntyped(t, base, layer, want, opts...)
	patchUntyped(t, base, layer, want, opts...)
}

var (
	mergePod       = everyWay[corev1.PodSpec]
	mergeContainer = everyWay[corev1.Container]
	mergeService   = everyWay[corev1.ServiceSpec]
)

func TestEntriesThatMayRepeatSurvive(t *testing.T) {
	for _, c := range []struct {
		name  string
		check checker
		x     string
	}{
		{"host aliases", mergePod, `{hostAliases: [{ip: X, hostnames: [a]}, {ip: Z}, {ip: X, hostnames: [b]}]}`},
		{"a port with two names", mergeContainer, `{ports: [{containerPort: 80, name: http}, {containerPort: 80, name: metrics}]}`},
		{"a port on two host ports", mergeContainer, `{ports: [{containerPort: 80, hostPort: 1}, {containerPort: 80, hostPort: 2}]}`},
		{"a variable that extends itself", mergeContainer, `{env: [{name: P, value: a}, {name: P, value: "$(P):b"}]}`},
		{"a variable that is used, then changed", mergeContainer,
			`{env: [{name: A, valueFrom: {fieldRef: {fieldPath: p}}}, {name: B, value: $(A)}, {name: A}]}`},
		{"dual-stack addresses", everyWay[corev1.NodeStatus], `{addresses: [{type: InternalIP, address: 10.0.0.1}, {type: InternalIP, address: "fd00::1"}]}`},
		{"two requests of one claim", mergeContainer, `{resources: {claims: [{name: gpu, request: a}, {name: gpu, request: b}]}}`},
		{"owners with one UID", everyWay[metav1.ObjectMeta], `{ownerReferences: [{uid: u, name: a}, {uid: u, name: b}]}`},
		{"secrets of two namespaces", everyWay[corev1.ServiceAccount], `{secrets: [{name: s, namespace: a}, {name: s, namespace: b}]}`},
	} {
		t.Run(c.name, func(t *testing.T) {
			c.check(t, `{}`, c.x, c.x)
			c.check(t, c.x, c.x, c.x)
		})
	}
}

func TestRepeatsOverABase(t *testing.T) {
	const twoNames = `{ports: [{containerPort: 80, name: http}, {containerPort: 80, name: metrics}]}`
	const dualStack = `{addresses: [{type: InternalIP, address: v4}, {type: InternalIP, address: v6}]}`
	runCases(t, []mergeCase{
		{"they take the base's place", mergePod,
			`{hostAliases: [{ip: X, hostnames: [c]}, {ip: Z}]}`, `{hostAliases: [{ip: X, hostnames: [a]}, {ip: X, hostnames: [b]}]}`,
			`{hostAliases: [{ip: X, hostnames: [a]}, {ip: X, hostnames: [b]}, {ip: Z}]}`},
		{"a name picks one of the base's", mergeContainer, twoNames, `{ports: [{containerPort: 80, name: metrics, hostPort: 9}]}`,
			`{ports: [{containerPort: 80, name: http}, {containerPort: 80, name: metrics, hostPort: 9}]}`},
		{"what is unique is not given to all", mergeContainer, twoNames, `{ports: [{containerPort: 80, hostPort: 9}]}`,
			`{ports: [{containerPort: 80, name: http}, {containerPort: 80, name: metrics}, {containerPort: 80, hostPort: 9}]}`},
		{"an entry with nothing to tell it by goes over all", mergeContainer,
			`{ports: [{containerPort: 80, name: a}, {containerPort: 80, name: b}]}`, `{ports: [{containerPort: 80, hostIP: v4}]}`,
			`{ports: [{containerPort: 80, name: a, hostIP: v4}, {containerPort: 80, name: b, hostIP: v4}]}`},
		{"they inherit nothing from a port that they renumber", mergeContainer, `{ports: [{containerPort: 1, name: http, hostPort: 9}]}`, twoNames, twoNames},
		{"they inherit nothing", mergeContainer, `{ports: [{containerPort: 80, name: a, hostPort: 9}]}`, twoNames, twoNames},
		{"another request joins the base's", mergeContainer,
			`{resources: {claims: [{name: gpu, request: a}, {name: gpu, request: b}]}}`, `{resources: {claims: [{name: gpu, request: c}]}}`,
			`{resources: {claims: [{name: gpu, request: a}, {name: gpu, request: b}, {name: gpu, request: c}]}}`},
		{"one address leaves the other", everyWay[corev1.NodeStatus], dualStack, `{addresses: [{type: InternalIP, address: v6}]}`, dualStack},
		{"a set has no repeats", everyWay[metav1.ObjectMeta], `{}`, `{finalizers: [a, b, a]}`, `{finalizers: [a, b]}`},
		{"a pull secret needs no name", mergePod, `{imagePullSecrets: [{name: a}]}`, `{imagePullSecrets: [{}]}`, `{imagePullSecrets: [{name: a}, {}]}`},
	})
	for _, c := range [][3]string{
		{"", "A=1 A=2", "A=1 A=2"},
		{"P=z Q=$(P)", "P=a P=$(P):b", "P=a P=$(P):b Q=$(P)"},
		{"P=z H=h", "P=$(H) P=$(P):b", "H=h P=$(H) P=$(P):b"},
		{"B=0", "A=1 B=$(A) A=2", "A=1 B=$(A) A=2"},
		{"B=0 A=0", "A=$(A) B=$(A) A=1", "A=$(A) B=$(A) A=1"},
		{"A=0 A=1 X=x A=2", "A=3 A=4", "A=3 X=x A=4"},
		{"P=a P=$(P):b", "P=$(P):c", "P=a P=$(P):c"},
	} {
		mergeContainer(t, envList(t, c[0]), envList(t, c[1]), envList(t, c[2]))
	}
}

var reference = regexp.MustCompile(`\$\(\w+\)`)

// expanded is what the kubelet makes of env.
func expanded(env []corev1.EnvVar) map[string]string {
	values := map[string]string{}
	for _, v := range env {
		values[v.Name] = reference.ReplaceAllStringFunc(v.Value, func(use string) string {
			if value, ok := values[strings.Trim(use, "$()")]; ok {
				return value
			}
			return use
		})
	}
	return values
}

func TestRepeatsKeepTheirMeaning(t *testing.T) {
	variable := rapid.Custom(func(t *rapid.T) corev1.EnvVar {
		return corev1.EnvVar{Name: rapid.StringMatching(`[A-C]`).Draw(t, "name"), Value: rapid.StringMatching(`([12]|\$\([A-C]\)){0,2}`).Draw(t, "value")}
	})
	port := rapid.Custom(func(t *rapid.T) corev1.ContainerPort {
		return corev1.ContainerPort{ContainerPort: rapid.Int32Range(1, 2).Draw(t, "number"), Name: rapid.StringMatching(`[a-d]`).Draw(t, "name")}
	})
	rapid.Check(t, func(t *rapid.T) {
		for range 10 {
			x := corev1.Container{
				Env:   rapid.SliceOfN(variable, 0, 6).Draw(t, "env"),
				Ports: rapid.SliceOfNDistinct(port, 0, 4, func(p corev1.ContainerPort) string { return p.Name }).Draw(t, "ports"),
			}
			for _, base := range []corev1.Container{{}, x} {
				overlaid, err := merge.Overlay(base, x)
				must(t, err)
				patched, err := merge.Patch(base, toJSON(t, x))
				must(t, err)
				for _, got := range []corev1.Container{overlaid, patched} {
					assertEqual(t, fmt.Sprint("the meaning of ", x.Env, " over ", base.Env, ", merged to ", got.Env), expanded(got.Env), expanded(x.Env))
					assertEqual(t, "ports", got.Ports, x.Ports)
				}
			}
		}
	})
}

func TestWhatMustBeUniqueStaysSo(t *testing.T) {
	runCases(t, []mergeCase{
		{"a named port is renumbered in its place", mergeService,
			`{ports: [{name: queue, port: 7000, targetPort: 9}, {name: web, port: 80}]}`, `{ports: [{name: queue, port: 7001}]}`,
			`{ports: [{name: queue, port: 7001, targetPort: 9}, {name: web, port: 80}]}`},
		{"a number is renamed", mergeService, `{ports: [{name: a, port: 1}]}`, `{ports: [{name: b, port: 1}]}`, `{ports: [{name: b, port: 1}]}`},
		{"a name moves to a new number, and its old one is renamed", mergeService,
			`{ports: [{name: a, port: 1}]}`, `{ports: [{name: a, port: 2}, {name: b, port: 1}]}`, `{ports: [{name: b, port: 1}, {name: a, port: 2}]}`},
		{"a name moves to another's number", mergeService,
			`{ports: [{name: a, port: 1}, {name: b, port: 2}]}`, `{ports: [{name: a, port: 2}]}`, `{ports: [{name: a, port: 2}]}`},
		{"a renumbered port without protocol is TCP", mergeService,
			`{ports: [{name: a, port: 1, protocol: UDP}]}`, `{ports: [{name: a, port: 2}]}`, `{ports: [{name: a, port: 2}]}`},
		{"the only port is renumbered", mergeService, `{ports: [{port: 1}]}`, `{ports: [{port: 2}]}`, `{ports: [{port: 2}]}`},
		{"the only port is named when another joins it", mergeService,
			`{ports: [{port: 1}]}`, `{ports: [{port: 1, protocol: UDP}]}`, `{ports: [{name: port-1, port: 1}, {name: port-1-udp, port: 1, protocol: UDP}]}`},
		{"a node port moves", mergeService,
			`{ports: [{name: a, port: 1, nodePort: 9}]}`, `{ports: [{name: b, port: 2, nodePort: 9}]}`, `{ports: [{name: a, port: 1}, {name: b, port: 2, nodePort: 9}]}`},
		{"a container's port is renumbered", mergeContainer,
			`{ports: [{name: a, containerPort: 1}]}`, `{ports: [{name: a, containerPort: 2}]}`, `{ports: [{name: a, containerPort: 2}]}`},
		{"an inherited name yields", mergeContainer,
			`{ports: [{name: a, containerPort: 1}]}`, `{ports: [{containerPort: 1}, {name: a, containerPort: 2}]}`, `{ports: [{containerPort: 1}, {name: a, containerPort: 2}]}`},
		{"a host port moves", mergeContainer,
			`{ports: [{containerPort: 1, hostPort: 9}]}`, `{ports: [{containerPort: 2, hostPort: 9}]}`, `{ports: [{containerPort: 1}, {containerPort: 2, hostPort: 9}]}`},
		{"a host port is not brought to a protocol that has it", mergeContainer,
			`{ports: [{containerPort: 1, hostPort: 9}, {name: a, containerPort: 2, hostPort: 9, protocol: UDP}]}`, `{ports: [{name: a, containerPort: 2}]}`,
			`{ports: [{containerPort: 1, hostPort: 9}, {name: a, containerPort: 2}]}`},
		{"a host port is not brought to an address that has it", mergeContainer,
			`{ports: [{containerPort: 1, hostPort: 9, hostIP: a}, {containerPort: 2, hostPort: 9}]}`, `{ports: [{containerPort: 2, hostIP: a}]}`,
			`{ports: [{containerPort: 1, hostPort: 9, hostIP: a}, {containerPort: 2, hostIP: a}]}`},
		{"an inherited address yields", mergeContainer,
			`{ports: [{containerPort: 1, hostPort: 8, hostIP: a}]}`, `{ports: [{containerPort: 1, hostPort: 9}, {containerPort: 2, hostPort: 9, hostIP: a}]}`,
			`{ports: [{containerPort: 1, hostPort: 9}, {containerPort: 2, hostPort: 9, hostIP: a}]}`},
		{"a device gets another path", mergeContainer,
			`{volumeDevices: [{name: v, devicePath: /a}]}`, `{volumeDevices: [{name: v, devicePath: /b}]}`, `{volumeDevices: [{name: v, devicePath: /b}]}`},
	})
}

func TestBuiltinEntriesUnderAKeyOfYours(t *testing.T) {
	const both = `{tolerations: [{key: a, effect: NoSchedule}, {key: a, effect: NoExecute}, {operator: Exists}]}`
	runCases(t, []mergeCase{
		{"repeats stay, and an optional key may be left out", mergePod, `{}`, both, both},
		{"an entry finds its like", mergePod, both, `{tolerations: [{key: a, effect: NoExecute, tolerationSeconds: 5}]}`,
			`{tolerations: [{key: a, effect: NoSchedule}, {key: a, effect: NoExecute, tolerationSeconds: 5}, {operator: Exists}]}`},
		{"Exists drops the value", mergePod, `{tolerations: [{key: a, value: v}]}`, `{tolerations: [{key: a, operator: Exists}]}`, `{tolerations: [{key: a, operator: Exists}]}`},
		{"a value drops Exists", mergePod, `{tolerations: [{key: a, operator: Exists}]}`, `{tolerations: [{key: a, value: v}]}`, `{tolerations: [{key: a, value: v}]}`},
		{"another effect drops the seconds", mergePod,
			`{tolerations: [{key: a, effect: NoExecute, tolerationSeconds: 5}]}`, `{tolerations: [{key: a, effect: NoSchedule}]}`, `{tolerations: [{key: a, effect: NoSchedule}]}`},
	}, merge.WithKey("tolerations", "key"))
	mergePod(t, `{tolerations: [{key: b}]}`, `{tolerations: [{key: a}, {operator: Exists}]}`,
		`{tolerations: [{key: b}, {key: a}, {operator: Exists}]}`, merge.WithKey("tolerations", "key", "effect"))
	mergeContainer(t, `{volumeMounts: [{name: a, mountPath: /p}]}`, `{volumeMounts: [{name: b, mountPath: /p}, {name: b, mountPath: /q}]}`,
		`{volumeMounts: [{name: b, mountPath: /p}, {name: b, mountPath: /q}]}`, merge.WithKey("volumeMounts", "name"))
	mergeContainer(t, `{ports: [{name: a, containerPort: 1}]}`, `{ports: [{containerPort: 2}, {containerPort: 3}]}`,
		`{ports: [{name: a, containerPort: 1}, {containerPort: 2}, {containerPort: 3}]}`, merge.WithKey("ports", "name"))
	mergeService(t, `{ports: [{name: a, port: 1}]}`, `{ports: [{name: b, port: 1}]}`, `{ports: [{name: b, port: 1}]}`, merge.WithKey("ports", "name"))
}
