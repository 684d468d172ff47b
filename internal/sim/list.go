package sim

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
)

// list is always consistent, and its pages come from one snapshot.
func (t *table) list(namespace string, opts metav1.ListOptions) (runtime.Object, error) {
	rows, err := t.snapshot(namespace, opts)
	if err != nil {
		return nil, err
	}
	page := &metav1.List{}
	if limit := min(opts.Limit, cmp.Or(t.pageSize, opts.Limit)); limit > 0 && int64(len(rows)) > limit {
		page.Continue = strconv.Itoa(len(t.snapshots))
		t.snapshots = append(t.snapshots, rows[limit:])
		rows = rows[:limit]
	}
	page.Items = make([]runtime.RawExtension, len(rows))
	for i, row := range rows {
		page.Items[i].Object = row.obj.DeepCopyObject()
	}
	return page, nil
}

func (t *table) snapshot(namespace string, opts metav1.ListOptions) ([]row, error) {
	if opts.Continue != "" {
		at, err := strconv.Atoi(opts.Continue)
		switch {
		case err != nil || at < 0 || at >= len(t.snapshots):
			return nil, apierrors.NewBadRequest("the continue token is not one that this server gave")
		case t.snapshots[at] == nil:
			return nil, apierrors.NewResourceExpired("the continue token is too old")
		}
		return t.snapshots[at], nil
	}
	byField, err := fields.ParseSelector(opts.FieldSelector)
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	selector, err := labels.Parse(opts.LabelSelector)
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	return slices.DeleteFunc(slices.Clone(t.rows), func(r row) bool {
		elsewhere := namespace != metav1.NamespaceAll && !t.clusterScoped && r.key.Namespace != namespace
		return elsewhere || !selector.Matches(labels.Set(r.obj.GetLabels())) || !matchesFields(r.obj, byField)
	}), nil
}

// matchesFields takes every field for selectable, where a real server knows only some.
func matchesFields(obj Object, selector fields.Selector) bool {
	if selector.Empty() {
		return true
	}
	content, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(obj) // What cannot be converted has no fields.
	values := fields.Set{}
	for _, term := range selector.Requirements() {
		if value, found, _ := unstructured.NestedFieldNoCopy(content, strings.Split(term.Field, ".")...); found {
			values[term.Field] = fmt.Sprint(value)
		}
	}
	return selector.Matches(values)
}

// Compact expires the continue token of every list that is under way.
func (s *Server) Compact() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range s.tables {
		clear(t.snapshots)
	}
}
