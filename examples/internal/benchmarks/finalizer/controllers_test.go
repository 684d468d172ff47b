// Package finalizer_test measures package finalizer beside a textbook
// controller-runtime finalizer, on the embedded API server.
package finalizer_test

import (
	"context"
	"encoding/json"
	"errors"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	ipam "github.com/safereconcile/safereconcile/examples/ipam/controller"
	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/ctrlruntime"
)

const name = "example.com/release"

// A contender adds its reconciler to b. It calls ready for an object that it
// would provision.
type contender func(mgr ctrl.Manager, b *builder.Builder, ready func(*ipam.Subnet), releases *ledger) error

// A ledger takes the releases. Each is a real status write, to a Network named
// after the parent. The parent itself would often be gone for the textbook
// finalizer, whose releases would then be cheap 404s.
type ledger struct {
	client client.Client
	count  atomic.Int64
}

func (l *ledger) release(ctx context.Context, child *ipam.Subnet) error {
	l.count.Add(1)
	patch, err := json.Marshal(map[string]ipam.PoolStatus{"status": {
		Allocations: map[types.UID]ipam.Allocation{"last": {Name: child.Name, CIDR: string(child.UID)}}}})
	if err != nil {
		return err
	}
	page := &ipam.Network{ObjectMeta: metav1.ObjectMeta{Namespace: child.Namespace, Name: child.Spec.ParentSubnetName}}
	return l.client.Status().Patch(ctx, page, client.RawPatch(types.MergePatchType, patch))
}

func textbook(mgr ctrl.Manager, b *builder.Builder, ready func(*ipam.Subnet), releases *ledger) error {
	c := mgr.GetClient()
	return b.Complete(reconcile.AsReconciler(c, objectFunc(func(ctx context.Context, s *ipam.Subnet) (ctrl.Result, error) {
		if s.DeletionTimestamp == nil {
			if controllerutil.AddFinalizer(s, name) {
				if err := c.Update(ctx, s); err != nil {
					return ctrl.Result{}, err
				}
			}
			ready(s)
			return ctrl.Result{}, nil
		}
		if !controllerutil.RemoveFinalizer(s, name) {
			return ctrl.Result{}, nil
		}
		if s.Spec.ParentSubnetName != "" {
			if err := releases.release(ctx, s); err != nil {
				return ctrl.Result{}, err
			}
		}
		return ctrl.Result{}, client.IgnoreNotFound(c.Update(ctx, s))
	})))
}

func newTree(store *finalizer.Store[*ipam.Subnet]) *finalizer.Relation[*ipam.Subnet, *ipam.Subnet] {
	return finalizer.Relate(store, store, finalizer.Link[*ipam.Subnet]{
		Annotation: "example.com/parent", ParentFinalizer: name, Policy: finalizer.DeleteOwned,
		ParentName: func(s *ipam.Subnet) string { return s.Spec.ParentSubnetName },
	})
}

func library(mgr ctrl.Manager, b *builder.Builder, ready func(*ipam.Subnet), releases *ledger) error {
	store := ctrlruntime.Store(mgr, &ipam.Subnet{})
	tree := newTree(store)
	fin, err := finalizer.New(name, store, tree.WaitForChildren(),
		tree.Release(func(ctx context.Context, _, child *ipam.Subnet) error { return releases.release(ctx, child) }))
	if err != nil {
		return err
	}
	// Complete would also record Events, which the peer does not and this server cannot store.
	wakes := source.Func(func(ctx context.Context, queue workqueue.TypedRateLimitingInterface[ctrl.Request]) error {
		informer, err := mgr.GetCache().GetInformer(ctx, &ipam.Subnet{})
		if err != nil {
			return err
		}
		enqueue := func(key types.NamespacedName) { queue.Add(ctrl.Request{NamespacedName: key}) }
		_, childErr := informer.AddEventHandler(tree.Handler(enqueue))
		_, parentErr := informer.AddEventHandler(tree.ParentHandler(enqueue))
		return errors.Join(childErr, parentErr)
	})
	return b.WatchesRawSource(wakes).
		Complete(reconcile.AsReconciler(mgr.GetClient(), objectFunc(func(ctx context.Context, s *ipam.Subnet) (ctrl.Result, error) {
			s, res, err := fin.Reconcile(ctx, s)
			if res.Proceed {
				ready(s)
			}
			return ctrl.Result{RequeueAfter: res.RequeueAfter}, err
		})))
}

type objectFunc func(context.Context, *ipam.Subnet) (ctrl.Result, error)

func (f objectFunc) Reconcile(ctx context.Context, s *ipam.Subnet) (ctrl.Result, error) {
	return f(ctx, s)
}
