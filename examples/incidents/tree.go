package main

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	"sigs.k8s.io/controller-runtime/pkg/config"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/safereconcile/safereconcile/examples/internal/embedded"
	ipam "github.com/safereconcile/safereconcile/examples/ipam/controller"
	"github.com/safereconcile/safereconcile/examples/ipam/samples"
)

const treeSubnets = 9

// A tree is the ipam sample in a namespace, with an operator of its own.
type tree struct {
	server       *embedded.Server
	client       client.WithWatch
	namespace    string
	history      *history
	stopOperator func() error
}

func newIPAMClient(cfg *rest.Config) (client.WithWatch, error) {
	scheme := runtime.NewScheme()
	if err := ipam.AddToScheme(scheme); err != nil {
		return nil, err
	}
	return client.NewWithWatch(cfg, client.Options{Scheme: scheme})
}

// createTree returns once every Subnet has its range. The operator's calls go
// through intercept.
func createTree(ctx context.Context, s *transcript, namespace string, intercept interceptor.Funcs) (t *tree, err error) {
	t = &tree{namespace: namespace}
	if t.server, err = s.server.get(ctx); err != nil {
		return nil, err
	}
	if t.client, err = newIPAMClient(t.server.Config()); err != nil {
		return nil, err
	}
	operator, err := t.newOperator(ctx, intercept)
	if err != nil {
		return nil, err
	}
	if t.history, err = recordHistory(ctx, t.client, namespace); err != nil {
		return nil, err
	}
	t.stopOperator = background(ctx, operator.Start)
	if err := t.create(ctx); err != nil {
		return nil, errors.Join(err, t.close())
	}
	return t, nil
}

func (t *tree) close() error { return errors.Join(t.stopOperator(), t.history.stop()) }

func (t *tree) newOperator(ctx context.Context, intercept interceptor.Funcs) (ctrl.Manager, error) {
	mgr, err := ctrl.NewManager(t.server.Config(), ctrl.Options{
		Scheme:     t.client.Scheme(),
		Cache:      cache.Options{DefaultNamespaces: map[string]cache.Config{t.namespace: {}}},
		Metrics:    metricsserver.Options{BindAddress: "0"},
		Controller: config.Controller{SkipNameValidation: new(true)},
		NewClient: func(cfg *rest.Config, options client.Options) (client.Client, error) {
			c, err := client.NewWithWatch(cfg, options)
			return interceptor.NewClient(c, intercept), err
		},
	})
	if err != nil {
		return nil, err
	}
	return mgr, ipam.Setup(ctx, embedded.WithoutEvents(mgr))
}

func (t *tree) create(ctx context.Context) error {
	for manifest := range strings.SplitSeq(samples.Tree, "\n---\n") {
		var object unstructured.Unstructured
		if err := yaml.Unmarshal([]byte(manifest), &object); err != nil {
			return err
		}
		object.SetNamespace(t.namespace)
		if err := t.client.Create(ctx, &object); err != nil {
			return err
		}
	}
	return eventually(ctx, func() error {
		state, reserved := t.history.replay(), 0
		for _, v := range state.present {
			if v.reserved != "" && state.present[v.parent].holds(v) {
				reserved++
			}
		}
		return require(reserved == treeSubnets, "%d of %d Subnets got a range", reserved, treeSubnets)
	})
}

func (t *tree) deleteAll(ctx context.Context) error {
	_, err := deleteTree(ctx, t.client, t.namespace)
	return err
}

// deleteTree does what "kubectl delete networks,subnets --all" does, and returns
// the objects in the order of their deletion.
func deleteTree(ctx context.Context, c client.Client, namespace string) (deleted []client.Object, err error) {
	for _, kind := range []client.ObjectList{&ipam.NetworkList{}, &ipam.SubnetList{}} {
		if err := c.List(ctx, kind, client.InNamespace(namespace)); err != nil {
			return nil, err
		}
		if err := meta.EachListItem(kind, func(item runtime.Object) error {
			object := item.(client.Object)
			deleted = append(deleted, object)
			return c.Delete(ctx, object)
		}); err != nil {
			return nil, err
		}
	}
	return deleted, nil
}

// awaitOnly waits until just the named objects are left.
func (t *tree) awaitOnly(ctx context.Context, names ...string) (state treeState, err error) {
	err = eventually(ctx, func() error {
		state = t.history.replay()
		left := slices.Sorted(maps.Keys(state.present))
		left = slices.DeleteFunc(left, func(name string) bool { return slices.Contains(names, name) })
		return require(len(left) == 0, "%s never went away", list(left))
	})
	if err != nil {
		return state, err
	}
	return state, require(len(state.present) == len(names), "%s should stay, but these went: %s", list(names), list(state.gone))
}

// awaitDrained waits until nothing is left, and checks how it went.
func (t *tree) awaitDrained(ctx context.Context) (treeState, error) {
	end, err := t.awaitOnly(ctx)
	if err != nil {
		return end, err
	}
	return end, errors.Join(
		require(len(end.orphans) == 0, "%s outlived their parents", list(end.orphans)),
		require(len(end.returned) == treeSubnets, "only %d of %d ranges went back", len(end.returned), treeSubnets))
}
