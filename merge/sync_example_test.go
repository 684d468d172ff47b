package merge_test

import (
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/safereconcile/safereconcile/merge"
)

func ExampleSync() {
	desired := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: "db", Labels: map[string]string{"tier": "test"}},
		Spec:       corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 5432}}},
	}
	var live *corev1.Service // It does not exist yet.
	reconcile := func() {
		next, changed, err := merge.Sync(live, desired, "example.com/applied")
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println("write:", changed, "labels:", next.Labels)
		live = next // A controller would create or update it.
	}
	reconcile()

	// The server fills in defaults, and someone adds a label.
	live.Spec.ClusterIP, live.Spec.Ports[0].Protocol = "10.0.0.7", corev1.ProtocolTCP
	live.Labels["team"] = "billing"
	reconcile()

	desired.Labels = nil
	reconcile()
	// Output:
	// write: true labels: map[tier:test]
	// write: false labels: map[team:billing tier:test]
	// write: true labels: map[team:billing]
}

func ExampleSyncDiff() {
	desired := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "app:1"}}}}
	live, _, err := merge.Sync(nil, desired, "example.com/applied")
	if err != nil {
		log.Fatal(err)
	}
	live.Spec.Containers[0].Image = "mirror.example.com/app:1" // A webhook does this on every write.

	fmt.Println(merge.SyncDiff(live, desired, "example.com/applied"))
	// Output: [spec.containers[name=app].image] <nil>
}
