package finalizer_test

import (
	"fmt"
	"runtime"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	ipam "github.com/safereconcile/safereconcile/examples/ipam/controller"
	"github.com/safereconcile/safereconcile/finalizer/ctrlruntime"
)

// BenchmarkMemory reports what a relation keeps per child, while the children
// exist and after they are gone.
func BenchmarkMemory(b *testing.B) {
	const children = 10_000
	child := func(i int) *ipam.Subnet {
		return &ipam.Subnet{
			ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: fmt.Sprint("subnet-", i), UID: uuid.NewUUID(), ResourceVersion: fmt.Sprint(i)},
			Spec:       ipam.SubnetSpec{ParentSubnetName: fmt.Sprint("subnet-", i/fanOut)},
		}
	}
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	c := fake.NewClientBuilder().Build()
	var kept, left float64
	for b.Loop() {
		handler := newTree(ctrlruntime.ClientStore(c, c, client.RawPatch, &ipam.Subnet{}, &ipam.SubnetList{})).Handler(func(types.NamespacedName) {})
		empty := heap()
		for i := range children {
			handler.OnAdd(child(i), true)
		}
		kept = heap() - empty
		for i := range children {
			handler.OnDelete(child(i))
		}
		left = heap() - empty
		runtime.KeepAlive(handler)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(kept/children, "B/child")
	b.ReportMetric(left/children, "B/deleted-child")
}
