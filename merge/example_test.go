package merge_test

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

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
		Env     []corev1.EnvVar   `json:"env"` // lacks patchMergeKey:"name"
	}
	report, err := merge.Check[Spec]()
	fmt.Println("whole:", report.WholeValues, "replaced:", report.ReplacedLists, err)
	// Output:
	// whole: [storage] replaced: [env] <nil>
}
