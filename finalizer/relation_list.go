package finalizer

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/safereconcile/safereconcile/finalizer/internal/backend"
)

func (r *Relation[P, C]) listNamespace(parent ref) string {
	if r.link.ParentNamespace != nil {
		return metav1.NamespaceAll
	}
	return parent.key.Namespace
}

// childrenOf returns what a consistent list shows of a terminating parent's
// children. fresh is true if the list was made during this call.
func (r *Relation[P, C]) childrenOf(ctx context.Context, parent P) (children []member, fresh bool, err error) {
	id := refTo(parent)
	selector := r.link.selectorFor(parent)
	if selector.empty() {
		return r.census.ask(ctx, r.listNamespace(id), id)
	}
	found, _, err := r.list(ctx, r.listNamespace(id), selector.listOptions(), []ref{id})
	return found[id], true, err
}

func (r *Relation[P, C]) listAll(ctx context.Context, namespace string, asked []ref) (map[ref][]member, listCost, error) {
	return r.list(ctx, namespace, metav1.ListOptions{}, asked)
}

// list answers for the parents in asked and, when parents and children are of one
// kind, for those that the list itself shows to be terminating and childless.
func (r *Relation[P, C]) list(ctx context.Context, namespace string, opts metav1.ListOptions, asked []ref) (map[ref][]member, listCost, error) {
	var cost listCost
	var terminating []ref
	byParent := map[ref][]member{} // A parent that is named by a field has no UID here.
	note := func(obj Object, child member) error {
		if r.link.ParentNamespace == nil && obj.GetNamespace() != namespace {
			return errParentNamespace
		}
		cost.add(obj)
		for _, parent := range child.waiters() {
			byParent[parent] = append(byParent[parent], child)
		}
		if r.sameKind && child.terminating {
			terminating = append(terminating, child.ref)
		}
		return nil
	}

	var err error
	if r.link.inMetadata() && r.children.ListMetadata != nil {
		err = backend.Each(ctx, r.children.ListMetadata, namespace, opts, func(obj *metav1.PartialObjectMetadata) error {
			return note(obj, r.link.member(obj, r.link.owners(obj, obj.Namespace)))
		})
	} else {
		err = backend.Each(ctx, r.children.List, namespace, opts, func(obj C) error {
			child, err := r.memberOf(ctx, obj)
			if err != nil {
				return err
			}
			return note(obj, child)
		})
	}
	switch kindUnknown := (apierrors.IsNotFound(err) || meta.IsNoMatchError(err)) && !errors.Is(err, backend.ErrLaterPage); {
	case kindUnknown && !r.link.Optional:
		return nil, cost, fmt.Errorf("%w (if the kind may be removed, set Link.Optional)", err)
	case err != nil && !kindUnknown:
		return nil, cost, err
	}

	answers := map[ref][]member{}
	for _, parent := range terminating {
		if len(byParent[parent])+len(byParent[ref{key: parent.key}]) == 0 {
			answers[parent] = nil
		}
	}
	for _, parent := range asked {
		if answers[parent] = byParent[parent]; parent.uid != "" {
			answers[parent] = append(answers[parent], byParent[ref{key: parent.key}]...)
		}
	}
	return answers, cost, nil
}

// memberOf contains a panic in the Link's functions, so that the error names the
// child that caused it and not the object being reconciled.
func (r *Relation[P, C]) memberOf(ctx context.Context, child C) (m member, err error) {
	err = contain(ctx, refTo(child), func(context.Context) error {
		m = r.link.member(child, r.link.named(child))
		return nil
	})
	return m, err
}
