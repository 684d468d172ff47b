package sim

import (
	"cmp"
	"errors"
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

// List returns one page, and the token for the next. All pages of a list come from
// one snapshot.
func (k *Kind[T]) List(namespace string, opts metav1.ListOptions) (items []T, next string, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	rows, err := k.snapshot(namespace, opts)
	if err != nil {
		return nil, "", apierrors.NewBadRequest(err.Error())
	}
	if limit := min(int(opts.Limit), cmp.Or(k.pageSize, len(rows))); limit > 0 && len(rows) > limit {
		next = strconv.Itoa(len(k.laterPages))
		k.laterPages[next], rows = rows[limit:], rows[:limit]
	}
	for _, row := range rows {
		items = append(items, row.obj.DeepCopyObject().(T))
	}
	return items, next, nil
}

func (t *table) snapshot(namespace string, opts metav1.ListOptions) ([]row, error) {
	if rows := t.laterPages[opts.Continue]; rows != nil {
		return rows, nil
	}
	if opts.Continue != "" {
		return nil, errors.New("the continue token is not one that this server gave")
	}
	byField, fieldErr := fields.ParseSelector(opts.FieldSelector)
	byLabel, labelErr := labels.Parse(opts.LabelSelector)
	if err := cmp.Or(fieldErr, labelErr); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(slices.Clone(t.rows), func(r row) bool {
		elsewhere := namespace != "" && !t.clusterScoped && r.key.Namespace != namespace
		return elsewhere || !byLabel.Matches(labels.Set(r.obj.GetLabels())) || !matchesFields(r.obj, byField)
	}), nil
}

// matchesFields lets a selector name any field. A real server allows only some.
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
