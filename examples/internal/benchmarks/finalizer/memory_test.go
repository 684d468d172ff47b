package finalizer_test

import (
	"fmt"
	"runtime"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/gentype"

	ipam "github.com/safereconcile/safereconcile/examples/ipam/controller"
	"github.com/safereconcile/safereconcile/finalizer"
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
	// The handler sends no request, so the store needs no client.
	store := finalizer.TypedStore(func(string) *gentype.ClientWithList[*ipam.Subnet, *ipam.SubnetList] { return nil })
	var kept, left float64
	for b.Loop() {
		handler := newTree(store).Handler(func(types.NamespacedName) {})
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
