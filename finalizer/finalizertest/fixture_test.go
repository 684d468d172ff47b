package finalizertest_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/finalizertest"
)

// A volume has a disk in the cloud, and may take a share of a parent volume.
type volume struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Parent            string `json:"parent,omitempty"`
	Status            struct {
		Disk string `json:"disk,omitempty"`
	} `json:"status"`
}

func (v *volume) DeepCopyObject() runtime.Object {
	copied := *v
	v.DeepCopyInto(&copied.ObjectMeta)
	return &copied
}

var volumeKind = schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "Volume"}

const cleanup = "example.com/cleanup"

// tree returns n volumes, each but the first owned by an earlier one, three to a parent.
func tree(n int) []*volume {
	volumes := make([]*volume, n)
	for i := range volumes {
		v := &volume{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: fmt.Sprint("v", i)}}
		if i > 0 {
			v.Parent = volumes[(i-1)/3].Name
			v.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(volumes[(i-1)/3], volumeKind)}
		}
		volumes[i] = v
	}
	return volumes
}

func volumeLink(policy finalizer.Policy) finalizer.Link[*volume] {
	return finalizer.Link[*volume]{
		Annotation: "example.com/parent", ParentFinalizer: cleanup, Policy: policy,
		ParentName: func(v *volume) string { return v.Parent },
	}
}

type bug string

const (
	none                  bug = "none"
	failsIfAlreadyDeleted bug = "a step fails on already deleted"
	duplicatesOnRetry     bug = "provisioning duplicates on a retry"
	swallowsError         bug = "a cleanup error is swallowed"
	needsWhatLaterRemoves bug = "a step needs what a later step destroyed"
	releaseCountsTwice    bug = "a release counts twice"
	waitsForEver          bug = "a wait never ends"
	forgetsToWait         bug = "a parent does not wait for its children"
	forgetsToAdmit        bug = "a child does not ask its parent"
	waitsTooLate          bug = "a parent waits only after it destroyed its disk"
	failsIfAlreadyCreated bug = "provisioning fails on already exists"
	cleansUpByStatus      bug = "cleanup relies on a status that was never written"
	remembersInMemory     bug = "cleanup relies on what the process remembers"
	confusesNewObject     bug = "a tombstone kept by name hits a new object"
	dropsOtherFinalizers  bug = "provisioning overwrites the finalizers"
	panicsIfUnprovisioned bug = "a step panics for an object that was never provisioned"
	trustsCachedStatus    bug = "provisioning takes a stale status for the truth"
)

type disk struct {
	attached bool
	polls    int
}

// A cloud outlives the controller. Its shares are by parent and then child.
type cloud struct {
	*finalizertest.World
	disks    map[string]*disk
	shares   map[[2]types.UID]bool
	used     map[types.UID]int
	retired  map[string]bool
	mistakes []string
}

var errNoDisk = errors.New("no such disk")

// operator is correct, except for its one bug.
type operator struct {
	bug
	*cloud
	volumes    *finalizertest.Kind[*volume]
	tree       *finalizer.Relation[*volume, *volume]
	remembered map[types.UID]bool
	written    map[types.UID]bool
}

func setup(b bug, policy finalizer.Policy, volumes []*volume) func(*finalizertest.World) {
	return func(w *finalizertest.World) {
		c := &cloud{w, map[string]*disk{}, map[[2]types.UID]bool{}, map[types.UID]int{}, map[string]bool{}, nil}
		kind := finalizertest.NewKind(w, volumeKind, volumes...)
		w.OnStart(func() error {
			tree := finalizer.Relate(kind.Store(), kind.Store(), volumeLink(policy))
			o := operator{b, c, kind, tree, map[types.UID]bool{}, map[types.UID]bool{}}
			fin, err := finalizer.New(cleanup, kind.Store(), o.steps()...)
			kind.Control(fin, o.provision, o.tree.Handler)
			return err
		})
		finalizertest.Invariant(w, "no disk is left", nil, func() []string { return slices.Sorted(maps.Keys(c.disks)) })
		finalizertest.Invariant(w, "every share is returned once", nil, func() map[types.UID]int {
			maps.DeleteFunc(c.used, func(_ types.UID, n int) bool { return n == 0 })
			return c.used
		})
		finalizertest.Invariant(w, "the cloud is never misused", nil, func() []string { return c.mistakes })
	}
}

func (o operator) steps() []finalizer.Option[*volume] {
	wait, release := o.tree.WaitForChildren(), o.tree.Release(o.release)
	detach, remove := finalizer.Step("detach", o.detach), finalizer.Step("delete-disk", o.deleteDisk)
	switch o.bug {
	case forgetsToWait:
		return []finalizer.Option[*volume]{detach, remove, release}
	case forgetsToAdmit:
		return []finalizer.Option[*volume]{wait, detach, remove}
	case waitsTooLate:
		return []finalizer.Option[*volume]{detach, remove, wait, release}
	}
	return []finalizer.Option[*volume]{wait, detach, remove, release}
}

func diskOf(v *volume) string { return "disk-" + string(v.UID) }

func (o operator) provision(ctx context.Context, v *volume) error {
	if v.Status.Disk != "" {
		return nil
	}
	if o.bug == trustsCachedStatus && o.written[v.UID] {
		o.mistakes = append(o.mistakes, "formatted a disk that is in use")
	}
	parent, found, err := o.tree.Parent(ctx, v)
	if found {
		err = o.take(parent, v)
	}
	if err != nil {
		return err
	}
	if err := o.Call("create disk", func() error { return o.createDisk(v) }); err != nil {
		return err
	}
	o.remembered[v.UID] = true
	if o.bug == dropsOtherFinalizers {
		patch := fmt.Appendf(nil, `{"metadata":{"finalizers":[%q]}}`, cleanup)
		if v, err = o.volumes.Patch(ctx, types.NamespacedName{Namespace: v.Namespace, Name: v.Name}, types.MergePatchType, patch); err != nil {
			return err
		}
	}
	v.Status.Disk = diskOf(v)
	_, err = o.volumes.UpdateStatus(ctx, v)
	o.written[v.UID] = err == nil
	return err
}

func (o operator) createDisk(v *volume) error {
	name := diskOf(v)
	switch exists := o.disks[name] != nil; {
	case exists && o.bug == failsIfAlreadyCreated:
		return errors.New("the disk already exists")
	case exists && o.bug == duplicatesOnRetry:
		name += "-2"
	}
	o.disks[name] = &disk{attached: true}
	return nil
}

func (o operator) take(parent, child *volume) error {
	return o.Call("take share", func() error {
		if share := [2]types.UID{parent.UID, child.UID}; !o.shares[share] {
			o.shares[share] = true
			o.used[parent.UID]++
		}
		return nil
	})
}

func (o operator) release(_ context.Context, parent, child *volume) error {
	return o.Call("return share", func() error {
		if share := [2]types.UID{parent.UID, child.UID}; o.shares[share] || o.bug == releaseCountsTwice {
			delete(o.shares, share)
			o.used[parent.UID]--
		}
		return nil
	})
}

// detach takes two tries, as a slow cloud would.
func (o operator) detach(_ context.Context, v *volume) error {
	d := o.disks[diskOf(v)]
	switch {
	case d == nil && o.bug == needsWhatLaterRemoves:
		return errNoDisk
	case d == nil && o.bug == waitsForEver:
		return finalizer.NotYet("the disk does not show as detached", time.Hour)
	case d == nil && o.bug == panicsIfUnprovisioned && v.Status.Disk == "":
	case d == nil:
		return nil
	}
	if d.polls++; d.polls < 2 {
		return finalizer.NotYet("detaching", time.Hour)
	}
	d.attached = false
	return nil
}

func (o operator) deleteDisk(_ context.Context, v *volume) error {
	switch {
	case o.bug == cleansUpByStatus && v.Status.Disk == "",
		o.bug == remembersInMemory && !o.remembered[v.UID],
		o.bug == confusesNewObject && o.retired[v.Name]:
		return nil
	}
	err := o.Call("delete disk", func() error {
		d := o.disks[diskOf(v)]
		if d == nil {
			return errNoDisk
		}
		if d.attached || o.used[v.UID] > 0 && o.bug != forgetsToWait {
			o.mistakes = append(o.mistakes, "deleted a disk that is in use")
		}
		delete(o.disks, diskOf(v))
		o.retired[v.Name] = true
		return nil
	})
	if o.bug == swallowsError || errors.Is(err, errNoDisk) && o.bug != failsIfAlreadyDeleted {
		return nil
	}
	return err
}
