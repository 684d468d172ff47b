package ctrlruntime_test

import (
	"context"
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/ctrlruntime"
)

func refusal[T finalizer.Object](store *finalizer.Store[T]) error {
	_, err := finalizer.New(ours, store)
	return err
}

func withScheme(scheme *runtime.Scheme) ctrlruntime.Cluster {
	return ctrlruntime.FromClient(fake.NewClientBuilder().WithScheme(scheme).Build())
}

func TestStoreNamesWhatIsWrong(t *testing.T) {
	m := newManager(interceptor.Funcs{})
	noList := runtime.NewScheme()
	noList.AddKnownTypes(corev1.SchemeGroupVersion, &corev1.Service{})
	for want, err := range map[string]error{
		"nil cluster":                     refusal(ctrlruntime.Store(nil, &corev1.Service{})),
		"or object":                       refusal(ctrlruntime.Store(m, service(nil))),
		"*v1.Service: call its AddToSche": refusal(ctrlruntime.Store(withScheme(runtime.NewScheme()), &corev1.Service{})),
		"needs ServiceList in the scheme": refusal(ctrlruntime.Store(withScheme(noList), &corev1.Service{})),
		"apiVersion and kind":             refusal(ctrlruntime.Store(m, &unstructured.Unstructured{})),
		"*v1.PartialObjectMetadata":       refusal(ctrlruntime.Store(m, &metav1.PartialObjectMetadata{})),
	} {
		wantError(t, err, want)
	}
}

func TestCachedReaderIsRefusedInsideEveryWrapper(t *testing.T) {
	m := newManager(interceptor.Funcs{})
	build := func(cache *client.CacheOptions) client.Client {
		return must(client.New(m.GetConfig(), client.Options{Mapper: m.GetRESTMapper(), Cache: cache}))
	}
	open := func(reader client.Reader) error {
		return refusal(ctrlruntime.ClientStore(m.server, reader, client.RawPatch, &corev1.Service{}, &corev1.ServiceList{}))
	}
	wantError(t, open(m.GetCache()), "reads from a cache")
	for name, wrap := range map[string]func(client.Client) client.Client{
		"bare":        func(c client.Client) client.Client { return c },
		"field owner": func(c client.Client) client.Client { return client.WithFieldOwner(c, "me") },
		"nested": func(c client.Client) client.Client {
			return client.NewNamespacedClient(client.WithFieldValidation(client.NewDryRunClient(c), "Strict"), "default")
		},
	} {
		t.Run(name, func(t *testing.T) {
			wantError(t, open(wrap(build(&client.CacheOptions{Reader: m.GetCache()}))), "reads from a cache")
			if err := open(wrap(build(nil))); err != nil {
				t.Errorf("a client with no cache was refused: %v", err)
			}
		})
	}
}

func TestFakeClientsListChildrenByOwnerAndSelector(t *testing.T) {
	m := newManager(interceptor.Funcs{})
	store := ctrlruntime.ClientStore(m.server, m.server, client.RawPatch, &corev1.Service{}, &corev1.ServiceList{})
	fin := must(finalizer.New(ours, store, finalizer.Relate(store, store, finalizer.Link[service]{
		Owner: schema.GroupKind{Kind: "Service"}, Policy: finalizer.Block,
		Selector: func(parent metav1.Object) (labels.Set, fields.Set) { return under(parent.GetName()), nil },
	}).WaitForChildren()))
	parent, _, err := fin.Reconcile(background, m.create("parent", nil))
	check(err)
	for name, label := range map[string]string{"selected": "parent", "not-selected": "other"} {
		m.create(name, under(label))
		m.edit(name, func(obj service) { check(controllerutil.SetOwnerReference(parent, obj, m.GetScheme())) })
	}
	m.delete("parent")
	if _, res, err := fin.Reconcile(background, m.get("parent")); err != nil || !slices.Equal(res.Blockers, []string{"default/selected"}) {
		t.Errorf("got %+v, %v", res, err)
	}
}

func TestAControllerWithItsOwnReconcileIsEnqueuedByWatch(t *testing.T) {
	m := newManager(interceptor.Funcs{})
	var did lines
	store := m.services()
	tree := finalizer.Relate(store, store, byLabel[service]())
	fin := must(finalizer.New(ours, store, tree.WaitForChildren(), tree.Admit(), step(func(obj service) error {
		did.add("cleaned " + obj.Kind + "/" + obj.Name)
		return nil
	})))
	check(m.forServices().
		WatchesRawSource(ctrlruntime.Watch[ctrl.Request](m.GetCache(), &corev1.Service{}, fin.Handler, tree.Handler)).
		Complete(reconcile.Func(func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
			obj := m.get(req.Name)
			if obj == nil {
				res, err := fin.ReconcileGone(ctx, req.NamespacedName)
				return ctrl.Result{RequeueAfter: res.RequeueAfter}, err
			}
			obj, res, err := fin.Reconcile(ctx, obj)
			did.add(fmt.Sprint(obj.Kind, "/", obj.Name, " ", res.Proceed, " ", res.Reason))
			if res.Reason == finalizer.ChildrenRemain {
				res.RequeueAfter = 0 // Only the watch can enqueue it.
			}
			return ctrl.Result{RequeueAfter: res.RequeueAfter}, err
		})))
	t.Cleanup(m.start())
	m.create("parent", nil)
	m.create("child", under("parent"))
	did.await("Service/child true", 1)
	m.delete("parent")
	did.await("Service/parent false ChildrenRemain", 1)
	m.delete("child")
	m.awaitGone("parent")
	if got := did.with("cleaned"); got[0] != "cleaned Service/child" || got[len(got)-1] != "cleaned Service/parent" {
		t.Errorf("got %q", got)
	}
}
