package merge_test

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/safereconcile/safereconcile/merge"
)

func ExampleOverlay() {
	defaults := corev1.PodSpec{Containers: []corev1.Container{{
		Name:  "db",
		Image: "postgres:17",
		Env:   []corev1.EnvVar{{Name: "URL", Value: "localhost"}},
		Resources: corev1.ResourceRequirements{
			Limits: corev1.ResourceList{"cpu": resource.MustParse("1"), "memory": resource.MustParse("1Gi")},
		},
	}}}
	template := corev1.PodSpec{Containers: []corev1.Container{{
		Name:      "db",
		Env:       []corev1.EnvVar{{Name: "HOST", Value: "db-0"}, {Name: "URL", Value: "$(HOST):5432"}},
		Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{"memory": resource.MustParse("4Gi")}},
	}}}

	spec, err := merge.Overlay(defaults, template)
	if err != nil {
		fmt.Println(err)
		return
	}
	db := spec.Containers[0]
	fmt.Println(db.Image, db.Resources.Limits.Cpu(), db.Resources.Limits.Memory())
	for _, v := range db.Env {
		fmt.Printf("%s=%s\n", v.Name, v.Value)
	}
	// Output:
	// postgres:17 1 4Gi
	// HOST=db-0
	// URL=$(HOST):5432
}

func ExamplePatch() {
	defaults := corev1.PodSpec{HostNetwork: true, Containers: []corev1.Container{{Name: "db"}, {Name: "metrics"}}}

	spec, err := merge.Patch(defaults, []byte(`
hostNetwork: false
containers:
- name: metrics
  $patch: delete
`))
	fmt.Println(spec.HostNetwork, len(spec.Containers), err)

	_, err = merge.Patch(defaults, []byte(`
containers:
- name: db
  imagePulPolicy: Always
`))
	fmt.Println(err)
	// Output:
	// false 1 <nil>
	// merge: containers[0].imagePulPolicy (line 4): unknown field; did you mean "imagePullPolicy"?
}

func ExampleNew() {
	type Pool struct {
		Name   string `json:"name"`
		Bucket string `json:"bucket,omitempty"`
		Disk   string `json:"disk,omitempty"`
	}
	type Spec struct {
		Pools []Pool `json:"pools"`
	}
	merger, err := merge.New[Spec](merge.WithKey("pools", "name"), merge.WithOneOf("pools[]", "bucket", "disk"))
	if err != nil {
		fmt.Println(err)
		return
	}

	defaults := Spec{Pools: []Pool{{Name: "hot", Disk: "ssd"}}}
	team := Spec{Pools: []Pool{{Name: "cold", Disk: "hdd"}}}
	user := Spec{Pools: []Pool{{Name: "cold", Bucket: "archive"}}}
	spec, err := merger.Overlay(defaults, team, user)
	fmt.Printf("%+v %v\n", spec.Pools, err)
	// Output:
	// [{Name:hot Bucket: Disk:ssd} {Name:cold Bucket:archive Disk:}] <nil>
}

func ExampleCheck() {
	type Spec struct {
		Storage resource.Quantity `json:"storage"`
		Env     []corev1.EnvVar   `json:"env"`
		Zones   []string          `json:"zones"` // WithSet would make it a union.
	}
	report, err := merge.Check[Spec]()
	fmt.Println("whole:", report.WholeValues, "keyed:", report.KeyedLists, "replaced:", report.ReplacedLists, err)
	// Output:
	// whole: [storage] keyed: map[env:[name]] replaced: [zones] <nil>
}

func ExampleWithLocked() {
	defaults := corev1.PodSpec{Containers: []corev1.Container{{Name: "db", Image: "postgres:17"}}}
	locks := merge.WithLocked("containers[name=db].image", "containers[].securityContext", "initContainers[].securityContext")

	_, err := merge.Patch(defaults, []byte(`
containers:
- {name: db, image: null}
- {name: shell, image: busybox, securityContext: {privileged: true}}
`), locks)
	for _, e := range merge.FieldErrors(err, field.NewPath("spec", "pod")) {
		fmt.Println(e)
	}
	// Output:
	// spec.pod.containers[name=db].image: Forbidden: the field is locked, and may not be removed; leave it out
	// spec.pod.containers[name=shell].securityContext: Forbidden: the field is locked, and may not be set; leave it out
}

func ExampleFieldErrors() {
	_, err := merge.Patch(corev1.PodSpec{}, []byte("hostNetwrok: true"))
	if errs := merge.FieldErrors(err, field.NewPath("spec", "pod")); len(errs) > 0 {
		// What a validating webhook returns.
		fmt.Println(apierrors.NewInvalid(schema.GroupKind{Group: "example.com", Kind: "Database"}, "orders", errs))
	}
	// Output:
	// Database.example.com "orders" is invalid: spec.pod.hostNetwrok: Invalid value: line 1: unknown field; did you mean "hostNetwork"?
}

func ExampleWithSchema() {
	defaults := runtime.RawExtension{Raw: []byte(`{"containers": [{"name": "db", "image": "postgres:17"}]}`)}
	template := runtime.RawExtension{Raw: []byte(`{"containers": [{"name": "db", "tty": true}]}`)}

	spec, err := merge.Overlay(defaults, template, merge.WithSchema[corev1.PodSpec](""))
	fmt.Println(string(spec.Raw), err)
	// Output:
	// {"containers":[{"image":"postgres:17","name":"db","tty":true}]} <nil>
}

func ExampleWithOverlayOrder() {
	defaults := corev1.PodSpec{InitContainers: []corev1.Container{{Name: "fetch"}}}
	template := corev1.PodSpec{InitContainers: []corev1.Container{{Name: "trust"}, {Name: "fetch"}}}

	spec, err := merge.Overlay(defaults, template, merge.WithOverlayOrder("initContainers"))
	fmt.Println(spec.InitContainers[0].Name, spec.InitContainers[1].Name, err)
	// Output:
	// trust fetch <nil>
}

func ExampleWithReplace() {
	defaults := corev1.PodSpec{SecurityContext: &corev1.PodSecurityContext{RunAsUser: ptr.To[int64](4000)}}

	spec, err := merge.Patch(defaults, []byte("securityContext: {}"), merge.WithReplace("securityContext"))
	fmt.Println(spec.SecurityContext.RunAsUser, err)
	// Output:
	// <nil> <nil>
}

func ExampleWithGranular() {
	defaults := corev1.ServiceSpec{Selector: map[string]string{"app": "db"}}
	template := corev1.ServiceSpec{Selector: map[string]string{"tier": "a"}}

	spec, err := merge.Overlay(defaults, template, merge.WithGranular("selector"))
	fmt.Println(spec.Selector, err)
	// Output:
	// map[app:db tier:a] <nil>
}
