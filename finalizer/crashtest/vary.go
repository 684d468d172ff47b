package crashtest

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"
)

// Vary finds the bugs that need no fault. From the schema of the sample's kind it derives edits: each field
// changed, set and unset, each list and map grown, shrunk and emptied, each enum value, and the bounds. Of an
// embedded Kubernetes type, such as a pod template, it takes a few fields. It keeps the edits that the server
// accepts in a dry run, and checks these rules for each:
//
//  1. Edited equals fresh. The sample, created and then edited, leads to the same state as an object created that way.
//  2. Undoing leaves nothing. After the edit is taken back, the state is the sample's.
//  3. It comes to rest. A controller that is restarted at rest writes nothing. It may repeat a status update or an
//     apply that stores nothing, but only once.
//  4. Nothing panics, even if that is recovered. No reconcile fails for ever, unless the object shows a problem.
//  5. Deletion drains, and leaves nothing in the cluster or in [WithOutside].
//
// Each distinct failure is reported once. The log names the fields whose edits changed nothing.
// Vary takes the arguments of [Sweep], and compares states as Sweep does.
//
//	crashtest.Vary(t, cfg, run, &v1.App{ObjectMeta: metav1.ObjectMeta{Name: "a"}, Spec: v1.AppSpec{Image: "web:1"}})
//
// # Differences that are right
//
// Rules 1 and 2 leave out generations, Jobs, claims and the immutable fields of Kubernetes' workloads.
// Rule 1 does not apply if the object shows a problem, by a Warning Event or in its status, since a
// controller may keep what it has while the spec is wrong. A deletion may leave claims, and may leave
// anything after an edit that sets a policy such as Retain or Orphan. For the rest:
//
//	The sample needs a Secret, or another object    WithSetup
//	A field needs particular values                 WithValues
//	A field, such as paused, is not meant to apply  WithSkip
//	A part of the state is history                  WithIgnore
//
// # Limits
//
// At most 100 edits are tried, which takes about three minutes; see [WithMaxEdits]. Only one field is edited at a time.
// A panic that nothing recovers ends the test binary, and one that a [Binary] recovers is not seen. A failing reconcile
// shows only by a write that the server rejects, a missing status, or rule 1. On envtest no child ever becomes ready.
func Vary(t testing.TB, cfg *rest.Config, run Controller, sample runtime.Object, opts ...Option) {
	t.Helper()
	s := newSweep(t, run, opts)
	s.stages, s.varying = append(s.setup, Create(sample)), true
	err := s.connect(cfg)
	if err == nil {
		err = (&variation{sweep: s}).vary(sample)
	}
	s.finish(err)
}

// variation is a sweep whose stages are those of WithSetup, an empty one, and the creation of the sample.
type variation struct {
	*sweep
	sample object
}

// variant is the sample with an edit, and the latest runs that tried it.
type variant struct {
	name          string
	object        *unstructured.Unstructured
	fresh, edited *run
	state         *expectation // What the fresh object has led to.
	complains     bool         // The fresh object has shown a problem.
}

func (v *variation) vary(sample runtime.Object) (err error) {
	v.t.Helper()
	if v.sample, err = (&run{journal: &journal{sweep: v.sweep, namespace: Namespace}}).encode(sample); err != nil {
		return err
	}
	edits, err := v.candidates()
	if err != nil {
		return err
	}
	if v.sweep, err = v.learnFrom(sample); err != nil {
		return err
	}
	variants := []*variant{{name: "the sample", object: v.sample.Unstructured}}
	if r := v.play(func(r *run) error { return v.keepValid(r, edits, &variants) }); r.err != nil {
		return r.err
	}
	// The sample gets a long look, for writes that recur only after a while.
	v.tryFresh(variants[0], false)
	if err := v.judge(variants[0]); err != nil {
		return err
	}

	tried, effective, left := sets.New[string](), sets.New[string](), len(variants)-1
	for some := range slices.Chunk(variants[1:], v.parallel) {
		v.progress(left, some[0].name)
		left -= len(some)
		for _, x := range together(some, func(x *variant) *variant {
			v.tryFresh(x, true)
			v.tryEdited(x, true)
			return x
		}) {
			if err := v.judge(x); err != nil {
				return err
			}
			field, _, _ := strings.Cut(x.name, ":")
			if tried.Insert(field); v.hasEffect(x) {
				effective.Insert(field)
			}
		}
	}
	v.t.Logf("crashtest: tried %d edits; those of these fields changed nothing: %v", len(variants)-1, sets.List(tried.Difference(effective)))
	return nil
}

// candidates returns the edits of the whole sample, in an order that the seed decides.
func (v *variation) candidates() ([]edit, error) {
	root, err := v.schemaOf(v.sample.resource)
	edits := root.objectEdits("", v.sample.Object)
	if err == nil && len(edits) == 0 {
		err = fmt.Errorf("no CRD gives a schema for the fields of %s; name the edits by hand, as in "+
			`crashtest.WithValues("spec.size", 1, 2)`, v.sample.GetKind())
	}
	edits = slices.DeleteFunc(edits, func(e edit) bool { return v.replay != "" && v.replay != e.name || v.skipped.match(e.name) })
	rank := func(e edit) string { return fmt.Sprint(!v.given(e), sha256.Sum256(fmt.Append(nil, v.seed, e.name))) }
	slices.SortStableFunc(edits, func(a, b edit) int { return cmp.Compare(rank(a), rank(b)) })
	return edits, err
}

func (v *variation) given(e edit) bool {
	field, how, _ := strings.Cut(e.name, ": ")
	return v.values[field] != nil && how != "unset"
}

// learnFrom returns a copy of the sweep that knows the states before and after obj is created.
func (v *variation) learnFrom(obj runtime.Object) (*sweep, error) {
	s := *v.sweep
	s.stages, s.checks, s.clean, s.expected = slices.Concat(s.setup, []Stage{{}, Create(obj)}), nil, nil, nil
	err := s.learn()
	s.checks = v.checks // They hold only after the deletion.
	return &s, err
}

// keepValid adds a variant for each edit that the server accepts, and that differs from the others once it has its defaults.
func (v *variation) keepValid(r *run, edits []edit, variants *[]*variant) error {
	seen := sets.New[string]() // The names of the edits, and their results.
	dryRun := func(given runtime.Object) (isNew bool, err error) {
		obj, _ := r.encode(given)
		stored, err := r.resource(obj.ref).Create(r.ctx, obj.Unstructured, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}, FieldValidation: "Strict"})
		if err != nil {
			return !rejects(err), err // A webhook that fails may have panicked, which the edit's own run will show.
		}
		stored.SetUID("")
		result := fmt.Sprint(content(stored))
		defer seen.Insert(result)
		return !seen.Has(result), nil
	}
	if err := cmp.Or(v.begin(r), r.retry(func() error { _, err := dryRun(v.sample.Unstructured); return err })); err != nil {
		return err
	}
	for _, e := range edits {
		if len(*variants) > v.maxEdits {
			v.t.Logf("crashtest: there are more than %d edits, so seed %d picks that many; see WithMaxEdits", v.maxEdits, v.seed)
			break
		} else if seen.Has(e.name) {
			continue
		}
		x := &variant{name: e.name, object: &unstructured.Unstructured{}}
		data, err := json.Marshal(e.value)
		if err := cmp.Or(err, x.object.UnmarshalJSON(data)); err != nil {
			return fmt.Errorf("%s: %w", e.name, err)
		}
		if isNew, err := dryRun(x.object); isNew {
			seen.Insert(e.name)
			*variants = append(*variants, x)
		} else if err != nil && v.given(e) {
			return fmt.Errorf("the server rejects %q, which comes from WithValues: %w", e.name, err)
		}
	}
	if len(*variants) == 1 && v.replay != (*variants)[0].name {
		return errors.New("the server accepts no edit, or WithReplay or WithSkip leaves none; give values with WithValues")
	}
	return nil
}

// judge reports the failures of a variant. One that is new and was found in haste is first tried again, with all patience.
func (v *variation) judge(x *variant) error {
	isNew := func(r *run) bool { return r != nil && r.err != nil && r.tentative && v.findings[r.cause(r.err)] == nil }
	if isNew(x.fresh) {
		if v.tryFresh(x, false); x.edited == nil {
			v.tryEdited(x, true)
		}
	}
	if isNew(x.edited) {
		// The fresh object may have been cut short, or have identifiers that the sample lacks.
		s, err := v.learnFrom(x.object)
		if err != nil {
			return fmt.Errorf("%s: %w", x.name, err)
		}
		x.state = s.expected[len(s.stages)-1]
		v.tryEdited(x, false)
	}
	for _, r := range []*run{x.fresh, x.edited} {
		if r != nil && r.err != nil {
			r.report(x.name, "", "If that is right, use WithIgnore or WithValues; if the controller needs longer, WithTimeout.\n")
			if errors.Is(r.err, errHangs) {
				return errStillRunning
			}
		}
	}
	return nil
}
