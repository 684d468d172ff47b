package finalizertest_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/internal/record"
	"github.com/safereconcile/safereconcile/internal/sim"
)

// A forestLedger is the outside world of the random forests, and their oracle.
// It goes by what was provisioned and by the server's history.
type forestLedger struct {
	server *sim.Server
	mark   int // The length of the history when the current action began.

	provisioned map[types.UID]bool
	tornDown    map[types.UID]bool
	holds       map[types.UID]types.UID // The parent that each child has taken from.
	blockers    map[types.UID][]string

	lost, forgiven map[types.UID]bool
	relists        bool // A broken watch may hide that an object was lost.
	breaches       []string
}

func newForestLedger(server *sim.Server) *forestLedger {
	return &forestLedger{
		server: server, provisioned: map[types.UID]bool{}, tornDown: map[types.UID]bool{}, holds: map[types.UID]types.UID{},
		blockers: map[types.UID][]string{}, lost: map[types.UID]bool{}, forgiven: map[types.UID]bool{},
	}
}

func (l *forestLedger) breach(format string, args ...any) {
	l.breaches = append(l.breaches, fmt.Sprintf(format, args...))
}

// forgiveLost is for a restart, which lost objects' cleanup does not survive.
func (l *forestLedger) forgiveLost() { maps.Copy(l.forgiven, l.lost) }

func (l *forestLedger) live() map[types.UID]finalizer.Object {
	live := map[types.UID]finalizer.Object{}
	for _, change := range l.server.History() {
		if live[change.Object.GetUID()] = change.Object; change.Type == watch.Deleted {
			delete(live, change.Object.GetUID())
		}
	}
	return live
}

// latest returns the last stored state of an object, and whether it still exists.
func (l *forestLedger) latest(uid types.UID) (obj finalizer.Object, exists bool) {
	for _, change := range slices.Backward(l.server.History()) {
		if change.Object.GetUID() == uid {
			return change.Object, change.Type != watch.Deleted
		}
	}
	panic("no object ever had the UID " + uid)
}

// unordered reports whether a child and its parent may go in any order: one of
// them was lost, or the child is a leaf that was orphaned.
func (l *forestLedger) unordered(child, parent types.UID) bool {
	obj, _ := l.latest(child)
	_, isLeaf := obj.(*forestLeaf)
	return l.lost[child] || l.lost[parent] || isLeaf && len(obj.GetOwnerReferences()) == 0
}

func (l *forestLedger) leaks() (leaked []types.UID) {
	for uid := range l.provisioned {
		if !l.forgiven[uid] && (!l.lost[uid] || !l.relists) {
			leaked = append(leaked, uid)
		}
	}
	for child, parent := range l.holds {
		if !l.unordered(child, parent) {
			leaked = append(leaked, child+" in "+parent)
		}
	}
	slices.Sort(leaked)
	return leaked
}

func (l *forestLedger) checkProtected(obj finalizer.Object, doing string) {
	if live, exists := l.latest(obj.GetUID()); !l.lost[obj.GetUID()] && (!exists || !slices.Contains(live.GetFinalizers(), forestFinalizer)) {
		l.breach("%s %s, which the finalizer does not protect", doing, obj.GetName())
	}
}

// couldAdmit reports whether both ever carried the finalizer at one moment
// when the parent was not terminating.
func (l *forestLedger) couldAdmit(child, parent types.UID) bool {
	var childReady, parentReady bool
	for _, change := range l.server.History() {
		protected := slices.Contains(change.Object.GetFinalizers(), forestFinalizer)
		switch change.Object.GetUID() {
		case child:
			childReady = protected
		case parent:
			parentReady = protected && change.Object.GetDeletionTimestamp() == nil
		}
		if childReady && parentReady {
			return true
		}
	}
	return false
}

func ledgerProvision[C finalizer.Object](l *forestLedger, relation *finalizer.Relation[*forestBranch, C]) func(context.Context, C) error {
	return func(ctx context.Context, child C) error {
		uid := child.GetUID()
		l.checkProtected(child, "provisioning")
		if child.GetDeletionTimestamp() != nil || l.tornDown[uid] {
			l.breach("provisioning %s, whose cleanup is due or done", child.GetName())
		}
		l.provisioned[uid] = true

		parent, found, err := relation.Parent(ctx, child)
		if !found {
			return err
		}
		if held, ok := l.holds[uid]; ok && held != parent.UID {
			l.breach("%s has taken from %s, and now takes from %s", child.GetName(), held, parent.UID)
		}
		if l.tornDown[parent.UID] && !l.unordered(uid, parent.UID) {
			l.breach("%s takes from %s, which is torn down", child.GetName(), parent.Name)
		}
		if !l.couldAdmit(uid, parent.UID) {
			l.breach("%s takes from %s, which was never fit to admit it", child.GetName(), parent.Name)
		}
		l.holds[uid] = parent.UID
		return nil
	}
}

func ledgerTearDown[T finalizer.Object](l *forestLedger) finalizer.Option[T] {
	return finalizer.Step("tear-down", func(_ context.Context, obj T) error {
		uid := obj.GetUID()
		l.checkProtected(obj, "tearing down")
		if live, exists := l.latest(uid); exists && live.GetDeletionTimestamp() == nil {
			l.breach("tearing down %s, which is not being deleted", obj.GetName())
		}
		for _, child := range slices.Sorted(maps.Keys(l.holds)) {
			if l.holds[child] == uid && !l.unordered(child, uid) {
				l.breach("tearing down %s before its child %s", obj.GetName(), child)
			}
		}
		l.tornDown[uid] = true
		delete(l.provisioned, uid)
		return nil
	})
}

func ledgerRelease[C finalizer.Object](l *forestLedger, relation *finalizer.Relation[*forestBranch, C]) finalizer.Option[C] {
	return relation.Release(func(_ context.Context, parent *forestBranch, child C) error {
		if !l.tornDown[child.GetUID()] {
			l.breach("releasing %s before the step that comes first", child.GetName())
		}
		if held, ok := l.holds[child.GetUID()]; ok && held != parent.UID {
			l.breach("%s took from %s, and gives back to %s", child.GetName(), held, parent.UID)
		}
		delete(l.holds, child.GetUID())
		return nil
	})
}

func ledgerObserver[T finalizer.Object](l *forestLedger) finalizer.Option[T] {
	return finalizer.WithObserver(func(_ context.Context, event finalizer.Event[T]) {
		uid := event.Object.GetUID()
		l.blockers[uid] = event.Result.Blockers
		if event.Reason == finalizer.LostNameInUse {
			l.forgiven[uid] = true
		}
	})
}

func isForestOwner(parent, child metav1.Object) bool {
	return slices.ContainsFunc(child.GetOwnerReferences(), func(ref metav1.OwnerReference) bool { return ref.UID == parent.GetUID() })
}

// namesForestParent is the child's present word.
func namesForestParent(child, parent finalizer.Object) bool {
	if branch, isBranch := child.(*forestBranch); isBranch {
		return branch.Parent == parent.GetName()
	}
	return isForestOwner(parent, child)
}

// isForestChild reports whether parent has cause to wait for child.
func isForestChild(child, parent finalizer.Object) bool {
	admission, admitted := record.Read(child, "example.com/parent")
	return admitted && admission.ParentUID == parent.GetUID() ||
		namesForestParent(child, parent) && (!admitted || admission.ParentName == parent.GetName())
}

// checkDelete wants a parent that justifies deleting the very version named.
func (l *forestLedger) checkDelete(key types.NamespacedName, opts metav1.DeleteOptions, policy finalizer.Policy) {
	if opts.Preconditions == nil || opts.Preconditions.UID == nil || opts.Preconditions.ResourceVersion == nil {
		l.breach("deleting %s without both preconditions", key)
		return
	}
	history := l.server.History()
	version, _ := strconv.Atoi(*opts.Preconditions.ResourceVersion)
	child := history[version-1].Object
	for _, parent := range l.live() {
		allowed := policy == finalizer.DeleteAll || policy == finalizer.DeleteOwned && isForestOwner(parent, child)
		if allowed && parent.GetDeletionTimestamp() != nil && namesForestParent(child, parent) && !l.orphaningThroughout(parent.GetUID()) {
			return
		}
	}
	l.breach("deleting %s, which no parent's policy calls for", key)
}

// orphaningThroughout is false if the wish to orphan came during this action,
// and so may have come after the last read that could show it.
func (l *forestLedger) orphaningThroughout(uid types.UID) bool {
	for at, change := range slices.Backward(l.server.History()) {
		if change.Object.GetUID() != uid {
			continue
		}
		if orphaning := slices.Contains(change.Object.GetFinalizers(), metav1.FinalizerOrphanDependents); !orphaning || at < l.mark {
			return orphaning
		}
	}
	return false
}
