package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	ipam "github.com/safereconcile/safereconcile/examples/ipam/controller"
)

// A history is every version of a namespace's Networks and Subnets, as the API
// server stored them.
type history struct {
	stop func() error

	mu       sync.Mutex
	versions []version
}

type version struct {
	// revision orders versions across kinds, which holds for a single etcd.
	revision    int64
	deleted     bool
	name        string
	uid         types.UID
	parent      string
	finalizers  []string
	reserved    string
	allocations map[types.UID]ipam.Allocation
	blocked     string
}

func (v version) holds(child version) bool {
	_, held := v.allocations[child.uid]
	return held
}

func recordHistory(ctx context.Context, c client.WithWatch, namespace string) (*history, error) {
	networks, err := c.Watch(ctx, &ipam.NetworkList{}, client.InNamespace(namespace))
	if err != nil {
		return nil, err
	}
	subnets, err := c.Watch(ctx, &ipam.SubnetList{}, client.InNamespace(namespace))
	if err != nil {
		networks.Stop()
		return nil, err
	}
	h := &history{}
	h.stop = background(ctx, func(ctx context.Context) error {
		var watches errgroup.Group
		watches.Go(func() error { return h.follow(ctx, networks) })
		watches.Go(func() error { return h.follow(ctx, subnets) })
		return watches.Wait()
	})
	return h, nil
}

func (h *history) follow(ctx context.Context, w watch.Interface) error {
	defer w.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case event, open := <-w.ResultChan():
			if !open {
				return errors.New("the watch ended early")
			}
			v, err := versionOf(event)
			if err != nil {
				return err
			}
			h.mu.Lock()
			h.versions = append(h.versions, v)
			h.mu.Unlock()
		}
	}
}

func versionOf(event watch.Event) (v version, err error) {
	var object client.Object
	var status ipam.PoolStatus
	switch o := event.Object.(type) {
	case *ipam.Network:
		object, status = o, o.Status
	case *ipam.Subnet:
		object, status = o, o.Status.PoolStatus
		v.parent, v.reserved = cmp.Or(o.Spec.ParentSubnetName, o.Spec.NetworkName), o.Status.Reserved
	default:
		return v, fmt.Errorf("the watch failed: %v", o)
	}
	v.name, v.uid, v.finalizers = object.GetName(), object.GetUID(), object.GetFinalizers()
	v.deleted, v.allocations = event.Type == watch.Deleted, status.Allocations
	if blocked := meta.FindStatusCondition(status.Conditions, ipam.ConditionBlocked); blocked != nil {
		v.blocked = blocked.Message
	}
	v.revision, err = strconv.ParseInt(object.GetResourceVersion(), 10, 64)
	return v, err
}

// A treeState is where a history has led so far.
type treeState struct {
	present map[string]version
	// gone lists the deleted objects in order. Of these, returned had given their
	// range back to a parent that still existed, and orphans had outlived theirs.
	gone, returned, orphans []string
}

func (h *history) replay() treeState {
	h.mu.Lock()
	defer h.mu.Unlock()
	slices.SortStableFunc(h.versions, func(a, b version) int { return cmp.Compare(a.revision, b.revision) })
	state := treeState{present: map[string]version{}}
	for _, v := range h.versions {
		if !v.deleted {
			state.present[v.name] = v
			continue
		}
		delete(state.present, v.name)
		state.gone = append(state.gone, v.name)
		if parent, exists := state.present[v.parent]; exists && !parent.holds(v) {
			state.returned = append(state.returned, v.name)
		} else if !exists && v.parent != "" {
			state.orphans = append(state.orphans, v.name)
		}
	}
	return state
}

// lineage returns name and its ancestors.
func (s treeState) lineage(name string) []string {
	var names []string
	for ; name != ""; name = s.present[name].parent {
		names = append(names, name)
	}
	return names
}
