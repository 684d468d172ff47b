package finalizer

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

func (r *Relation[P, C]) mayDelete(child member, parent ref) bool {
	if child.terminating || !child.blocks(parent) {
		return false
	}
	if r.link.Policy == DeleteAll && r.link.ParentName != nil {
		return true
	}
	// A child that only its record ties to an owner may be an adopted orphan.
	return r.link.Policy != Block && slices.Contains(child.owners, parent.uid)
}

// deleteChildren applies the policy. settled is false if a delete was put off.
func (r *Relation[P, C]) deleteChildren(ctx context.Context, p *pass[P], children []member) (settled bool, err error) {
	var doomed []member
	for _, child := range children {
		if r.mayDelete(child, p.id) {
			doomed = append(doomed, child)
		}
	}
	if len(doomed) == 0 {
		return true, nil
	}
	slices.SortFunc(doomed, func(a, b member) int { return compareRefs(a.ref, b.ref) })

	// Read even if this pass has: a second DELETE can turn to orphaning at any time.
	if err := p.readLive(ctx); err != nil {
		return false, err
	}
	if slices.Contains(p.obj.GetFinalizers(), metav1.FinalizerOrphanDependents) {
		return false, nil
	}

	settled = true
	var firstErr error
	for _, child := range doomed {
		done, err := r.deleteChild(ctx, child, p.id)
		if err != nil && firstErr == nil {
			firstErr = fmt.Errorf("deleting child %s: %w", child.ref, err)
		}
		// One child that a webhook protects must not shield its siblings, but a
		// server in trouble should not be asked again for each of them.
		if err != nil && !isDenial(err) {
			break
		}
		settled = settled && done
	}
	return settled, firstErr
}

func isDenial(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err)
}

// deleteChild deletes only the exact version that was judged, since a cached
// child may still show an ownerReference that orphaning has stripped. After a
// conflict it judges the live child, once.
func (r *Relation[P, C]) deleteChild(ctx context.Context, child member, parent ref) (done bool, err error) {
	err = r.deleteVersion(ctx, child)
	if !apierrors.IsConflict(err) {
		return err == nil, err
	}
	live, err := reread(ctx, r.children, child.ref)
	if isFinished(err) {
		return true, nil
	}
	if err != nil {
		return false, err
	}
	if child = r.link.member(live); !r.mayDelete(child, parent) {
		return true, nil
	}
	if err = r.deleteVersion(ctx, child); apierrors.IsConflict(err) {
		return false, nil
	}
	return err == nil, err
}

func (r *Relation[P, C]) deleteVersion(ctx context.Context, child member) error {
	err := r.children.Delete(ctx, child.key, metav1.DeleteOptions{
		Preconditions: &metav1.Preconditions{UID: &child.uid, ResourceVersion: &child.resourceVersion},
		// Some kinds, such as Jobs, orphan their own dependents by default.
		PropagationPolicy: ptr.To(metav1.DeletePropagationBackground),
	})
	if err != nil && !isObjectGone(err, child.key.Name) {
		return err
	}
	r.cached.markTerminating(child.ref)
	return nil
}
