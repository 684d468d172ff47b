package merge_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	coreac "k8s.io/client-go/applyconfigurations/core/v1"

	"github.com/safereconcile/safereconcile/merge"
)

const lockedPod = `{serviceAccountName: sa, nodeSelector: {a.b/c: d}, containers: [
	{name: app, image: i, securityContext: {runAsUser: 1}, env: [{name: A, value: a}], resources: {limits: {cpu: "1"}}}, {name: side, image: s}]}`

var podLocks = merge.WithLocked("containers[name=app].image", "containers[].securityContext", "containers[name=app].env[name=A]",
	"serviceAccountName", "hostNetwork", `nodeSelector.a\.b/c`)

func breaches(t *testing.T, err error) []string {
	t.Helper()
	var paths []string
	for _, e := range merge.FieldErrors(err, nil) {
		if assertOneLine(t, err); e.Type != field.ErrorTypeForbidden {
			t.Fatalf("got %v, want only locked fields", e)
		}
		paths = append(paths, e.Field)
	}
	return paths
}

func patchLocked[T any](t *testing.T, doc string, opts ...merge.Option) []string {
	_, err := merge.Patch(decode[T](t, lockedPod), []byte(doc), append(opts, podLocks)...)
	return breaches(t, err)
}

func TestLocksHoldByEveryMeans(t *testing.T) {
	const image, context, env = "containers[name=app].image", "containers[name=app].securityContext", "containers[name=app].env[name=A]"
	app := func(fields string) string { return `containers: [{name: app, ` + fields + `}]` }
	for doc, want := range map[string][]string{
		lockedPod: nil,
		`containers: [{name: side, image: j}, {name: new, image: k}]`: nil,
		`containers: [{name: side, $patch: delete}]`:                  nil,
		`$setElementOrder/containers: [{name: side}, {name: app}]`:    nil,
		`{serviceAccount: sa, nodeSelector: {e: f}}`:                  nil,
		app(`image: j`):    {image},
		app(`image: null`): {image},
		app(`image: ""`):   {image},
		app(`securityContext: {privileged: true}`):                       {context},
		app(`securityContext: {$patch: replace}`):                        {context},
		app(`$retainKeys: [name, image]`):                                {context, env},
		app(`$patch: replace`):                                           {image, context, env},
		app(`$patch: delete`):                                            {image, context, env},
		app(`env: [{name: A, valueFrom: {fieldRef: {fieldPath: p}}}]`):   {env},
		app(`env: [{name: A, value: a}, {name: A, value: $(A)b}]`):       {env},
		`containers: null`:                                               {image, context, env},
		`containers: [{$patch: replace}, {name: other}]`:                 {image, context, env},
		`initContainers: [{name: app}]`:                                  {image, context, env},
		`containers: [{name: new, securityContext: {privileged: true}}]`: {"containers[name=new].securityContext"},
		`containers: [{name: side, securityContext: {}}]`:                nil,
		`hostNetwork: true`:                                              {"hostNetwork"},
		`serviceAccount: root`:                                           {"serviceAccountName", "serviceAccount"},
		`nodeSelector: {$patch: replace}`:                                {`nodeSelector["a.b/c"]`},
		`$patch: delete`:                                                 {image, context, env, "serviceAccountName", `nodeSelector["a.b/c"]`},
	} {
		t.Run(doc, func(t *testing.T) {
			schema := merge.WithSchema[corev1.PodSpec]("")
			assertIdentical(t, patchLocked[*corev1.PodSpec](t, doc), want)
			assertIdentical(t, patchLocked[coreac.PodSpecApplyConfiguration](t, doc), want)
			assertIdentical(t, patchLocked[map[string]any](t, doc, schema), want)
			assertIdentical(t, patchLocked[runtime.RawExtension](t, doc, schema), want)
		})
	}
}

func overlayLocked[T any](t *testing.T, base, layer string, paths ...string) []string {
	_, err := merge.Overlay(decode[T](t, base), decode[T](t, layer), merge.WithLocked(paths...))
	return breaches(t, err)
}

func TestLocksInOverlays(t *testing.T) {
	for _, c := range []struct{ got, want []string }{
		{overlayLocked[corev1.PodSpec](t, `{}`, `{serviceAccount: root}`, "serviceAccountName"), []string{"serviceAccount"}},
		{overlayLocked[corev1.Secret](t, `{data: {k: YQ==}}`, `{stringData: {k: b, j: b}}`, "data.k"), []string{"stringData.k"}},
		{overlayLocked[corev1.PodSpec](t, `{overhead: {cpu: 1}}`, `{overhead: {cpu: 1000m}}`, "overhead.*"), nil},
		{overlayLocked[corev1.PodSpec](t, `{}`, `{volumes: [{name: a, emptyDir: {}}, {name: b, hostPath: {}}]}`, "volumes.hostPath"), []string{"volumes[name=b].hostPath"}},
		{overlayLocked[corev1.PodSpec](t, `{tolerations: [{key: a}]}`, `{tolerations: [{key: b}, {key: a}]}`, "tolerations[key=a]"), nil},
		{overlayLocked[appsv1.DeploymentSpec](t, `{selector: {matchLabels: {a: b}}}`, `{selector: {}}`, "selector.matchLabels.a"), []string{"selector.matchLabels.a"}},
		{overlayLocked[map[string]any](t, `{a: {b: 1}}`, `{a: text}`, "a.b"), []string{"a.b"}},
		{overlayLocked[map[string]any](t, `{l: [{k: a, v: 1}]}`, `{l: [{k: a, v: 1}, {k: a, v: 2}]}`, "l[k=a].v"), []string{"l[k=a].v"}},
		{overlayLocked[map[string]any](t, `{}`, `{HostPID: true}`, "hostPID"), []string{"HostPID"}},
	} {
		assertIdentical(t, c.got, c.want)
	}
}

func TestLocksCannotBeWorkedAround(t *testing.T) {
	type untyped = map[string]any
	type own struct {
		Sidecars []corev1.Container `patchStrategy:"replace"`
	}
	const app = `{name: app, securityContext: {runAsUser: 1}}`
	for name, c := range map[string]struct {
		merge             func(t *testing.T, base, layer string, paths ...string) []string
		base, layer, lock string
		want              string
	}{
		"the text of data as stringData": {overlayLocked[corev1.Secret], `data: {k: YQ==}`, `stringData: {k: YQ==}`, "data.k", "stringData.k"},
		"the same for all of data":       {overlayLocked[corev1.Secret], `data: {k: YQ==}`, `stringData: {k: YQ==}`, "data", "stringData"},
		"a later variable of that name": {overlayLocked[corev1.Container], `env: [{name: A, value: a}]`,
			`env: [{name: A, value: a}, {name: B, value: $(A)}, {name: A, valueFrom: {fieldRef: {fieldPath: p}}}]`, "env[name=A].value", "env[name=A]"},
		"a second mount of the volume": {overlayLocked[corev1.Container], `volumeMounts: [{name: v, mountPath: /a, readOnly: true}]`,
			`volumeMounts: [{name: v, mountPath: /b}]`, "volumeMounts[name=v].readOnly", "volumeMounts[name=v]"},
		"a protocol that is left out": {overlayLocked[corev1.Container], `{}`,
			`ports: [{containerPort: 1, hostPort: 1}]`, "ports[protocol=TCP].hostPort", "ports[protocol=TCP].hostPort"},
		"a decoy in a list that is replaced": {overlayLocked[own], `Sidecars: [` + app + `]`,
			`Sidecars: [{name: decoy, securityContext: {runAsUser: 1}}, {name: app}]`, "Sidecars[].securityContext",
			"Sidecars[name=app].securityContext"},
		"what encloses it, in another case": {overlayLocked[untyped], `l: [` + app + `]`,
			`l: [{name: app, securityContext: {runAsUser: 1}, securitycontext: null}]`, "l[].securityContext.runAsUser", "l[name=app].securitycontext"},
		"an entry's key in another case": {overlayLocked[untyped], `env: [{name: A, value: a}]`,
			`env: [{name: A, value: a}, {name: B, Name: A, value: b}]`, "env[name=A]", "env[name=B]"},
	} {
		t.Run(name, func(t *testing.T) {
			assertIdentical(t, c.merge(t, c.base, c.layer, c.lock), strings.Fields(c.want))
		})
	}
	_, err := merge.Overlay(untyped{}, untyped{"ServiceAccount": "root"}, merge.WithSchema[corev1.PodSpec](""), merge.WithLocked("serviceAccountName"))
	assertIdentical(t, breaches(t, err), []string{"ServiceAccount"})
}

func TestLocksLetPassWhatChangesNothingLocked(t *testing.T) {
	locks := merge.WithLocked("hostNetwork", "containers[].resources", "nodeSelector.zone", "containers[].ports[protocol=TCP].hostPort")
	const base = `{containers: [{name: a, ports: [{containerPort: 1}]}]}`
	const layer = `{hostNetwork: false, nodeSelector: {Zone: z}, containers: [{name: a, ports: [{containerPort: 2}]}, {name: b, resources: {}}]}`
	_, err := merge.Patch(decode[corev1.PodSpec](t, base), []byte(layer), locks)
	must(t, err)
	_, err = merge.Patch(decode[map[string]any](t, base), []byte(layer), locks, merge.WithSchema[corev1.PodSpec](""))
	must(t, err)
	assertIdentical(t, overlayLocked[map[string]any](t, `l: [{name: a, v: 1}]`, `l: [{name: b}, {name: a, v: 1}]`, "l[].v"), nil)
}

func TestLocksThatWouldLockNothing(t *testing.T) {
	for path, want := range map[string][2]string{
		"container[].image":           {"container", `did you mean "containers"?`},
		"containers[label=a].image":   {"containers[].label", "no such field"},
		"containers[name= db].image":  {"", "malformed"},
		"containers[name=db ].image":  {"", "malformed"},
		"containers[ name=db].image":  {"", "malformed"},
		"containers[].env[name=LD_*]": {"", "malformed"},
		"containers[name='db']":       {"", "malformed"},
		"containers[name=*]":          {"", "malformed"},
		"volumes[name=a,name=b]":      {"", "malformed"},
		"containers.":                 {"", "malformed"},
		"hostname.more":               {"hostname", "does not have"},
		"securityContext[]":           {"securityContext", "does not have"},
		"overhead.cpu.Format":         {"overhead.cpu", "whole value"},
	} {
		_, err := merge.New[corev1.PodSpec](merge.WithLocked(path))
		assertError(t, err, want[0], want[1])
		_, err = merge.New[map[string]any](merge.WithLocked(path), merge.WithSchema[corev1.PodSpec](""))
		assertError(t, err, want[0], want[1])
	}
}

func TestErrorsNameTheirLayer(t *testing.T) {
	m, err := merge.New[corev1.PodSpec](merge.WithLocked("serviceAccountName", "hostNetwork"))
	must(t, err)
	got, err := m.Overlay(corev1.PodSpec{}, corev1.PodSpec{Hostname: "h"}, corev1.PodSpec{HostNetwork: true, ServiceAccountName: "root"})
	assertIdentical(t, got, corev1.PodSpec{})
	assertIdentical(t, err.Error(), "merge: layer 2: serviceAccountName: the field is locked, and may not be set; leave it out (and 1 more, starting with hostNetwork)")
	assertIdentical(t, merge.FieldErrors(err, field.NewPath("spec"))[1].Error(), "spec.hostNetwork: Forbidden: layer 2: the field is locked, and may not be set; leave it out")

	loop := &tree{}
	loop.Next = loop
	_, err = new(merge.Merger[*tree]).Overlay(nil, nil, nil, loop)
	if e := new(merge.Error); !errors.As(err, &e) || e.Layer != 3 {
		t.Errorf("got %v, want an error in layer 3", err)
	}
}

func TestFieldErrors(t *testing.T) {
	root := field.NewPath("spec", "patch")
	for doc, want := range map[string]string{
		"a.b: text": `spec.patch["a.b"]: Invalid value: line 1: got a string, want a number; write it without quotes or other text`,
		"[]":        `spec.patch: Invalid value: line 1: got a list, want a map of fields; correct the value or its indentation`,
	} {
		_, err := merge.Patch(map[string]int{}, []byte(doc))
		assertIdentical(t, merge.FieldErrors(fmt.Errorf("wrapped: %w", err), root).ToAggregate().Error(), want)
	}
	assertIdentical(t, merge.FieldErrors(nil, root), nil)
	assertIdentical(t, merge.FieldErrors(errors.New("other"), root)[0].Type, field.ErrorTypeInternal)
}

func TestALockThroughAnEntryThatTheBaseLacksIsAnError(t *testing.T) {
	base := decode[corev1.PodSpec](t, lockedPod)
	_, err := merge.Patch(base, []byte("containers: [{name: app, image: j}]"), merge.WithLocked("containers[name=ap].image"))
	assertError(t, err, "containers[name=ap]", "the base has no such entry")
	_, err = merge.Overlay(base, base, merge.WithLocked("containers[].volumeMounts[mountPath=/data].readOnly"))
	assertError(t, err, "containers[].volumeMounts[mountPath=/data]", "the base has no such entry")
	_, err = merge.Overlay(base, base, merge.WithLocked("containers[5].image"))
	assertError(t, err, "containers[5]", "the base has no such entry")
	deployment := map[string]any{"apiVersion": "apps/v1", "kind": "Deployment"}
	_, err = merge.Overlay(deployment, deployment, merge.WithLocked("spec.replica"))
	assertError(t, err, "spec.replica", `did you mean "replicas"?`)
}

const hardenedPod = `{securityContext: {runAsUser: 1000, seccompProfile: {type: RuntimeDefault}},
volumes: [{name: data, emptyDir: {}}, {name: tmp, emptyDir: {}}],
initContainers: [{name: sysctl, image: i, securityContext: {privileged: true}}],
containers: [{name: app, image: i, securityContext: ` + hardened + `, ports: [{containerPort: 80}], resources: {limits: {memory: 1Gi}},
livenessProbe: {httpGet: {port: 80}}, volumeMounts: [{name: data, mountPath: /data, readOnly: true}]}, {name: plain, image: i}]}`

const hardened = `{allowPrivilegeEscalation: false, capabilities: {drop: [ALL], add: [NET_BIND_SERVICE]}}`

func lockedEveryWay[T any](t *testing.T, layer, want string, opts ...merge.Option) {
	t.Helper()
	_, err := merge.Patch(decode[T](t, hardenedPod), []byte(layer), opts...)
	assertEqual(t, "what Patch refuses", breaches(t, err), strings.Fields(want))
	_, err = merge.Overlay(decode[T](t, hardenedPod), decode[T](t, layer), opts...)
	assertEqual(t, "what Overlay refuses", breaches(t, err), strings.Fields(want))
}

func TestLocksCompareMeaningAndCannotBeSidestepped(t *testing.T) {
	const contexts, mount = "containers[].securityContext", "containers[name=app].volumeMounts[mountPath=/data]"
	app := func(fields string) string { return `containers: [{name: app, ` + fields + `}]` }
	added := func(list, context string) string {
		return list + `: [{name: new, image: i, securityContext: ` + context + `}]`
	}
	mountAt := func(path string) string { return app(`volumeMounts: [{name: tmp, mountPath: ` + path + `}]`) }
	const mounts = "containers[name=app].volumeMounts"
	for name, c := range map[string]struct{ lock, layer, want string }{
		"a trailing slash":               {mount, mountAt("/data/"), mounts + "[mountPath=/data/]"},
		"dots in a path":                 {mount, mountAt("//tmp/../data"), mounts + "[mountPath=//tmp/../data]"},
		"a relative path":                {mount, mountAt("data"), mounts + "[mountPath=data]"},
		"a path below the mount":         {mount + ".readOnly", mountAt("/data/db"), mounts + "[mountPath=/data/db]"},
		"a mount that is locked by name": {mounts + "[name=data]", mountAt("/data/"), mounts + "[mountPath=/data/]"},
		"all read-only mounts":           {"containers[].volumeMounts[].readOnly", mountAt("/data/."), mounts + "[mountPath=/data/.]"},
		"a path beside the mount":        {mount, mountAt("/database"), ""},
		"the mount's volume":             {mount, `volumes: [{name: data, hostPath: {path: /}}]`, "volumes[name=data]"},
		"another volume":                 {mount, `volumes: [{name: tmp, emptyDir: {medium: Memory}}]`, ""},

		"a privileged init container":        {contexts, added("initContainers", `{privileged: true}`), "initContainers[name=new].securityContext"},
		"an ephemeral container":             {contexts, added("ephemeralContainers", `{runAsUser: 0}`), "ephemeralContainers[name=new].securityContext"},
		"an init container's image":          {"containers[].image", `initContainers: [{name: sysctl, image: j}]`, "initContainers[name=sysctl].image"},
		"root in a container":                {"securityContext", app(`securityContext: {runAsUser: 0}`), "containers[name=app].securityContext.runAsUser"},
		"root in an init container":          {"securityContext.runAsUser", added("initContainers", `{runAsUser: 0}`), "initContainers[name=new].securityContext.runAsUser"},
		"another profile":                    {"securityContext.seccompProfile.type", app(`securityContext: {seccompProfile: {type: Unconfined}}`), "containers[name=app].securityContext.seccompProfile.type"},
		"privileged under the pod's profile": {"securityContext", app(`securityContext: {privileged: true}`), "containers[name=app].securityContext.privileged"},
		"root inherited from the pod":        {"containers[name=app].securityContext", `securityContext: {runAsUser: 0}`, "securityContext.runAsUser"},
		"privileged beside one locked field": {contexts + ".capabilities", added("containers", `{privileged: true}`), "containers[name=new].securityContext.privileged"},
		"privileged beside a locked profile": {"securityContext.seccompProfile", app(`securityContext: {privileged: true}`), "containers[name=app].securityContext.privileged"},
		"the user that it inherits anyway":   {contexts, app(`securityContext: {runAsUser: 1000}`), ""},
		"the pod's user again":               {"securityContext", app(`securityContext: {runAsUser: 1000, readOnlyRootFilesystem: true}`), ""},
		"a field that is not inherited":      {contexts, `securityContext: {fsGroup: 1}`, ""},

		"an empty security context":       {contexts, `containers: [{name: plain, securityContext: {capabilities: {}}}]`, ""},
		"a default that is written out":   {contexts, app(`securityContext: {privileged: false}`), ""},
		"the default protocol":            {"containers[].ports", app(`ports: [{containerPort: 80, protocol: TCP}]`), ""},
		"a probe's defaults":              {"containers[name=app]", app(`livenessProbe: {httpGet: {port: 80, scheme: HTTP}, periodSeconds: 10}`), ""},
		"another period":                  {"containers[name=app]", app(`livenessProbe: {periodSeconds: 1}`), "containers[name=app]"},
		"a quantity in bytes":             {"containers[].resources", app(`resources: {limits: {memory: 1073741824}}`), ""},
		"a byte more":                     {"containers[].resources", app(`resources: {limits: {memory: 1073741825}}`), "containers[name=app].resources"},
		"a sidecar as hardened":           {contexts, added("containers", hardened), ""},
		"an init container as hardened":   {contexts, added("initContainers", hardened), ""},
		"a sidecar with the locked field": {contexts + ".allowPrivilegeEscalation", added("containers", `{allowPrivilegeEscalation: false}`), ""},
		"a sidecar less hardened":         {contexts, added("containers", `{allowPrivilegeEscalation: false}`), "containers[name=new].securityContext"},
		"a sidecar as privileged":         {contexts, added("containers", `{privileged: true}`), "containers[name=new].securityContext"},

		"an entry that is forbidden": {"containers[].env[name=LD_PRELOAD]", app(`env: [{name: LD_PRELOAD, value: a}]`), "containers[name=app].env[name=LD_PRELOAD]"},
		"an entry that is not":       {"containers[].env[name=LD_PRELOAD]", app(`env: [{name: A, value: a}]`), ""},
		"a quoted name":              {`containers[name="app"].image`, app(`image: j`), "containers[name=app].image"},
		"a position":                 {"containers[1].image", `containers: [{name: plain, image: j}, {name: app, image: j}]`, "containers[name=plain].image"},
	} {
		t.Run(name, func(t *testing.T) {
			lock := merge.WithLocked(c.lock)
			lockedEveryWay[corev1.PodSpec](t, c.layer, c.want, lock)
			lockedEveryWay[coreac.PodSpecApplyConfiguration](t, c.layer, c.want, lock)
			lockedEveryWay[map[string]any](t, c.layer, c.want, lock, merge.WithSchema[corev1.PodSpec](""))
		})
	}
}

func TestPrintedPathsAreAccepted(t *testing.T) {
	for _, key := range []string{"app.kubernetes.io/name", "*", `a"]\`, "a b", "é"} {
		base, layer := map[string][]string{key: {"a"}, "other": {"a"}}, map[string][]string{key: {"b"}, "other": {"b"}}
		_, err := merge.Overlay(base, map[string][]string{key: {"b"}}, merge.WithLocked("*"))
		printed := breaches(t, err)[0]

		_, err = merge.Overlay(base, layer, merge.WithLocked(printed))
		assertIdentical(t, breaches(t, err), []string{printed})
		got, err := merge.Overlay(base, layer, merge.WithSet(printed))
		must(t, err)
		assertIdentical(t, got, map[string][]string{key: {"a", "b"}, "other": {"b"}})
		report, err := merge.Check[map[string][]string](merge.WithSet(printed))
		must(t, err)
		assertIdentical(t, report.Sets, []string{printed})
	}
}

func TestAClaimTemplateCannotReplaceTheVolumeOfALockedMount(t *testing.T) {
	const base = `{volumeClaimTemplates: [{metadata: {name: data}}], template: {spec: {volumes: [{name: conf, configMap: {name: c}}],
containers: [{name: db, volumeMounts: [{name: conf, mountPath: /etc/db}, {name: data, mountPath: /data}]}]}}}`
	const layer = `volumeClaimTemplates: [{metadata: {name: conf}}, {metadata: {name: data}, spec: {resources: {requests: {storage: 5Gi}}}}]`
	assertIdentical(t, overlayLocked[appsv1.StatefulSetSpec](t, base, layer, "template.spec.containers[name=db].volumeMounts"),
		[]string{"volumeClaimTemplates[metadata.name=conf]"})
}
