package secretsource_test

import (
	"context"
	"errors"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	cachetesting "k8s.io/client-go/tools/cache/testing"
)

var errForbidden = apierrors.NewForbidden(corev1.Resource("secrets"), "cloud", errors.New("no Role"))

// cluster stands for a clientset, which would compile every API group.
type cluster struct {
	store     *cachetesting.FakeControllerSource
	forbidden atomic.Bool
	lists     atomic.Int32
	// misrouted answers a list with 404, as a proxy in front of the server can.
	misrouted atomic.Bool
	// refusedWatches, if set, receives a value for each watch, which is refused.
	refusedWatches chan struct{}
	// scripted, if set, receives each watch, which then shows no change by itself.
	scripted chan *watch.RaceFreeFakeWatcher
}

func newCluster(secrets ...*corev1.Secret) *cluster {
	c := &cluster{store: cachetesting.NewFakeControllerSource()}
	for _, s := range secrets {
		c.store.Add(s)
	}
	return c
}

func (c *cluster) informer() cache.SharedIndexInformer {
	return cache.NewSharedIndexInformer(c.store, &corev1.Secret{}, 0, nil)
}

func (c *cluster) Secrets(string) *cluster { return c }

func (c *cluster) List(_ context.Context, options metav1.ListOptions) (*corev1.SecretList, error) {
	c.lists.Add(1)
	if c.forbidden.Load() {
		return nil, errForbidden
	}
	if c.misrouted.Load() {
		return nil, apierrors.NewNotFound(corev1.Resource("secrets"), "")
	}
	all, err := c.store.List(options)
	if err != nil {
		return nil, err
	}
	list := &corev1.SecretList{ListMeta: metav1.ListMeta{ResourceVersion: all.(metav1.ListInterface).GetResourceVersion()}}
	return list, meta.EachListItem(all, func(item runtime.Object) error {
		list.Items = append(list.Items, *item.(*corev1.Secret))
		return nil
	})
}

func (c *cluster) Watch(_ context.Context, options metav1.ListOptions) (watch.Interface, error) {
	if c.refusedWatches != nil {
		c.refusedWatches <- struct{}{}
		return nil, errForbidden
	}
	if c.scripted == nil {
		return c.store.Watch(options)
	}
	w := watch.NewRaceFreeFake()
	c.scripted <- w
	return w, nil
}

// oneConfigMap stands for a clientset with a ConfigMap that never changes.
type oneConfigMap struct{ corev1.ConfigMap }

func (c *oneConfigMap) ConfigMaps(string) *oneConfigMap { return c }

func (c *oneConfigMap) List(context.Context, metav1.ListOptions) (*corev1.ConfigMapList, error) {
	return &corev1.ConfigMapList{Items: []corev1.ConfigMap{c.ConfigMap}}, nil
}

func (c *oneConfigMap) Watch(context.Context, metav1.ListOptions) (watch.Interface, error) {
	return watch.NewRaceFreeFake(), nil
}
