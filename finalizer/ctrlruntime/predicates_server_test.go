//go:build apiserver

package ctrlruntime_test

import (
	"context"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/ctrlruntime"
)

// A placement gives a builder for obj's kind a predicate, in one of the possible places.
type placement func(b *ctrl.Builder, obj client.Object, p predicate.Predicate) *ctrl.Builder

func inFor(b *ctrl.Builder, obj client.Object, p predicate.Predicate) *ctrl.Builder {
	return b.For(obj, builder.WithPredicates(p))
}

func inFilter(b *ctrl.Builder, obj client.Object, p predicate.Predicate) *ctrl.Builder {
	return b.For(obj).WithEventFilter(p)
}

func inWatches(b *ctrl.Builder, obj client.Object, p predicate.Predicate) *ctrl.Builder {
	return b.Named("watches").Watches(obj, &handler.EnqueueRequestForObject{}, builder.WithPredicates(p))
}

type generationChanged = predicate.GenerationChangedPredicate

// ownPauseType has the fields of controller-runtime's change predicates and of its And,
// and pauses all the same.
type ownPauseType struct {
	predicate.Funcs
	predicates []predicate.Predicate
}

func (p ownPauseType) Update(e event.UpdateEvent) bool {
	return !isPaused(e.ObjectNew) && predicate.And(p.predicates...).Update(e)
}

func TestServerPredicateThatPausesIsHonoured(t *testing.T) {
	paused := predicate.NewPredicateFuncs(isPaused[client.Object])
	notPaused := predicate.NewPredicateFuncs(func(obj client.Object) bool { return !isPaused(obj) })
	changed := predicate.Or[client.Object](generationChanged{}, predicate.AnnotationChangedPredicate{})
	for name, tc := range map[string]struct {
		place     placement
		predicate predicate.Predicate
	}{
		"WithEventFilter":    {inFilter, notPaused},
		"For":                {inFor, notPaused},
		"Watches":            {inWatches, notPaused},
		"Not":                {inFor, predicate.Not[client.Object](paused)},
		"And":                {inFilter, predicate.And[client.Object](changed, notPaused)},
		"only an UpdateFunc": {inFilter, predicate.Funcs{UpdateFunc: notPaused.UpdateFunc}},
		"a type of its own":  {inFor, ownPauseType{}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			b := tc.place(ctrl.NewControllerManagedBy(s.mgr), &policyv1.PodDisruptionBudget{}, tc.predicate)
			check(ctrlruntime.Complete(b, s.finalizer(s.holdSecrets(), finalizer.Step("destroy", s.destroy)), s.provision))
			s.start()
			s.secret("key")
			onlyDeleted := s.move("secret", "key")
			s.unpause(onlyDeleted)
			s.awaitGone(onlyDeleted)
			s.awaitDid("destroyed "+onlyDeleted.Name, 1)
		})
	}
}

// A ConfigMap has no generation, so these predicates drop all of its updates.
func TestServerPredicateThatDetectsChangesHidesNoDeletionAndNoLostFinalizer(t *testing.T) {
	const onlyStrip, replace = `{"metadata":{"finalizers":null}}`, `{"metadata":{"finalizers":null,"annotations":{"replaced":"true"}}}`
	for name, tc := range map[string]struct {
		place     placement
		predicate predicate.Predicate
		strip     string
	}{
		"WithEventFilter":    {inFilter, generationChanged{}, replace},
		"For":                {inFor, &generationChanged{}, replace},
		"Or":                 {inFor, predicate.Or[client.Object](generationChanged{}, predicate.LabelChangedPredicate{}), replace},
		"only an UpdateFunc": {inFilter, predicate.Funcs{UpdateFunc: generationChanged{}.Update}, onlyStrip},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			destroy := finalizer.Step("destroy", func(_ context.Context, obj configMap) error {
				s.did.add("destroyed " + obj.Name)
				return nil
			})
			check(ctrlruntime.Complete(tc.place(ctrl.NewControllerManagedBy(s.mgr), &corev1.ConfigMap{}, tc.predicate),
				must(finalizer.New(ours, ctrlruntime.Store(s.mgr, &corev1.ConfigMap{}), destroy)), provisioning[configMap](&s.did)))
			s.start()
			deleted, stripped := &corev1.ConfigMap{ObjectMeta: s.meta("deleted")}, &corev1.ConfigMap{ObjectMeta: s.meta("stripped")}
			for _, obj := range []configMap{deleted, stripped} {
				check(s.Create(background, obj))
				s.awaitDid(obj.Name, 1)
			}

			s.patch(stripped, tc.strip)
			s.await("the finalizer to be added again", func() bool { return s.exists(stripped) && slices.Contains(stripped.Finalizers, ours) })
			for _, obj := range []configMap{deleted, stripped} {
				s.delete(obj)
				s.awaitGone(obj)
				s.awaitDid("destroyed "+obj.Name, 1)
			}
		})
	}
}
