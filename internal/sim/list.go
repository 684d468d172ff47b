package sim

import (
	"cmp"
	"slices"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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
	if opts.FieldSelector != "" {
		return nil, apierrors.NewBadRequest("the in-memory server has no field selectors")
	}
	selector, err := labels.Parse(opts.LabelSelector)
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	return slices.DeleteFunc(slices.Clone(t.rows), func(r row) bool {
		elsewhere := namespace != metav1.NamespaceAll && !t.clusterScoped && r.key.Namespace != namespace
		return elsewhere || !selector.Matches(labels.Set(r.obj.GetLabels()))
	}), nil
}

// Compact expires the continue token of every list that is under way.
func (s *Server) Compact() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range s.tables {
		clear(t.snapshots)
	}
}
