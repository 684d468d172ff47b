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
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"
)

// theSample names the sample without any edit, in failures and in options.
const theSample = "the sample"

// Vary finds the bugs that need no fault. It derives edits from the schema of the sample's kind. It changes, sets
// and unsets each field; grows, shrinks and empties each list and map; and tries each enum value and the bounds of
// each number. In an embedded Kubernetes type, such as a pod template, it edits only a few fields.
// It keeps the edits that the server accepts in a dry run, and checks these rules for each:
//
//  1. Edited equals fresh. The sample, created and then edited, leads to the same state as an object created with the edit.
//  2. Undoing leaves nothing. After the edit is taken back, the state is the sample's again.
//  3. The controller comes to rest. If it is restarted with nothing left to do, it writes nothing. It may repeat
//     a status update or an apply that stores nothing. Those repeats must be four seconds apart, unless the object shows a problem.
//  4. Nothing panics, even if the panic is recovered. No reconcile fails for ever, unless the object shows a problem.
//  5. Deletion finishes, and leaves nothing in the cluster or in [WithOutside].
//
// Each distinct failure is reported once. The log names the fields whose edits changed nothing.
// Vary takes the same controller and options as [Sweep], and compares states in the same way.
//
//	crashtest.Vary(t, cfg, run, &v1.App{ObjectMeta: metav1.ObjectMeta{Name: "a"}, Spec: v1.AppSpec{Image: "web:1"}})
//
// # Differences that are right
//
// Rules 1 and 2 leave out generations, Jobs, PersistentVolumeClaims and the immutable fields of Kubernetes' workloads.
// Rule 1 does not apply if the object shows a problem, by a Warning Event or in its status, since a
// controller may keep its old children while the spec is wrong. A deletion may leave PersistentVolumeClaims. It may leave
// anything after an edit that sets a policy such as Retain or Orphan. Use an option for the other cases:
//
//	The sample needs a Secret, or another object     WithSetup
//	A field needs particular values                  WithValues
//	A field, such as a RawExtension, has no schema   WithValues
//	A field, such as paused, is not meant to apply   WithSkip("spec.paused")
//	A part of the state is history                   WithIgnore
//	The sample's own failure is already known        WithSkip("the sample")
//
// # Limits
//
//   - At most 100 edits are tried, which takes about three minutes; see [WithMaxEdits].
//   - Only one field is edited at a time.
//   - A panic that nothing recovers ends the test binary. A panic that a [Binary] recovers is not seen.
//   - Vary does not see the errors that a reconcile returns. It notices a failing reconcile
//     only by a write that the server rejects, by a missing status, or by rule 1.
//   - On envtest no child ever becomes ready.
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
	// repeated has the writes that the controller repeats for the sample itself. They are reported
	// only for the sample, since they would hide what else is wrong after each edit.
	repeated sets.Set[string]
}

// variant is the sample with an edit, and the latest runs that tried it.
type variant struct {
	name          string
	object        *unstructured.Unstructured
	fresh, edited *run
	state         *expectation     // The state that the fresh object has led to.
	showsProblem  bool             // The fresh object has shown a problem.
	repeated      sets.Set[string] // The writes that the controller has repeated without need.
}

func (v *variation) vary(sample runtime.Object) (err error) {
	if v.sample, err = (&run{journal: &journal{sweep: v.sweep, namespace: Namespace}}).encode(sample); err != nil {
		return err
	}
	edits, err := v.candidates()
	if err != nil {
		return err
	}
	if v.sweep, err = v.baselineOf(sample); err != nil {
		return err
	}
	if v.sampleWaits() && !v.skipped.match(theSample) {
		return fmt.Errorf("the sample shows a problem and nothing is made for it, so its edits would show nothing; "+
			"create what it needs with WithSetup, or add WithSkip(%q)\n%s", theSample, v.baselineStory())
	}
	var variants []*variant
	if r := v.play(func(r *run) { variants = v.keepValid(r, edits) }); r.err != nil {
		return r.err
	}
	// The sample gets the long waits, to find writes that recur only after a while.
	unedited := &variant{name: theSample, object: v.sample.Unstructured}
	v.tryFresh(unedited, false)
	v.repeated = unedited.repeated
	if !v.skipped.match(theSample) {
		if err := v.judge(unedited); err != nil {
			return err
		}
	}

	tried, effective, left := sets.New[string](), sets.New[string](), len(variants)
	for some := range slices.Chunk(variants, v.parallel) {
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
			tried.Insert(field)
			if v.hasEffect(x) {
				effective.Insert(field)
			}
		}
	}
	v.t.Logf("crashtest: tried %d edits; those of these fields changed nothing: %v", len(variants), sets.List(tried.Difference(effective)))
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
	edits = slices.DeleteFunc(edits, func(e edit) bool { return v.excludes(e.name) })
	rank := func(e edit) string { return fmt.Sprint(!v.given(e), sha256.Sum256(fmt.Append(nil, v.seed, e.name))) }
	slices.SortStableFunc(edits, func(a, b edit) int { return cmp.Compare(rank(a), rank(b)) })
	return edits, err
}

// given reports whether an edit comes from WithValues.
func (v *variation) given(e edit) bool {
	field, how, _ := strings.Cut(e.name, ": ")
	return v.values[field] != nil && how != "unset"
}

// baselineOf returns a copy of the sweep that knows the states before and after obj is created.
func (v *variation) baselineOf(obj runtime.Object) (*sweep, error) {
	s := *v.sweep
	s.stages, s.checks, s.expected = slices.Concat(s.setup, []Stage{{}, Create(obj)}), nil, nil
	err := s.recordBaseline()
	s.checks = v.checks // They hold only after the deletion.
	return &s, err
}

// keepValid returns a variant for each edit that the server accepts, and that differs from the others once it has its defaults.
func (v *variation) keepValid(r *run, edits []edit) (variants []*variant) {
	seen := sets.New[string]() // This has the names of the edits, and their results.
	dryRun := func(given runtime.Object) (isNew bool, err error) {
		obj, err := r.encode(given)
		if err != nil {
			return false, err
		}
		stored, err := r.resource(obj.ref).Create(r.ctx, obj.Unstructured, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}, FieldValidation: "Strict"})
		if err != nil {
			return !rejects(err), err // A webhook that fails may have panicked, which the edit's own run will show.
		}
		stored.SetUID("")
		result := fmt.Sprint(content(stored))
		defer seen.Insert(result)
		return !seen.Has(result), nil
	}
	v.begin(r) // The controller may serve a webhook.
	r.fail(r.retry(func() error { _, err := dryRun(v.sample.Unstructured); return err }))
	for _, e := range edits {
		if len(variants) == v.maxEdits {
			v.t.Logf("crashtest: there are more than %d edits, so seed %d picks that many; see WithMaxEdits", v.maxEdits, v.seed)
			break
		} else if seen.Has(e.name) {
			continue
		}
		obj := &unstructured.Unstructured{Object: e.value.(map[string]any)}
		if isNew, err := dryRun(obj); isNew {
			seen.Insert(e.name)
			variants = append(variants, &variant{name: e.name, object: obj})
		} else if err != nil && v.given(e) {
			r.fail(fmt.Errorf("the server rejects %q, which comes from WithValues: %w", e.name, err))
		}
	}
	if variants == nil && v.replay != theSample {
		r.fail(errors.New("the server accepts no edit, or WithReplay or WithSkip leaves none; give values with WithValues"))
	}
	return variants
}

// judge reports the failures of a variant. A new failure of a quick run is first tried again with the long waits.
func (v *variation) judge(x *variant) error {
	isNew := func(r *run) bool {
		return r != nil && r.err != nil && r.quick && v.findings[r.cause(r.err)] == nil && !errors.Is(r.err, errHangs)
	}
	if isNew(x.fresh) {
		if v.tryFresh(x, false); x.edited == nil {
			v.tryEdited(x, true)
		}
	}
	if isNew(x.edited) {
		// The fresh object's run may have been cut short, or may have identifiers that the sample lacks.
		s, err := v.baselineOf(x.object)
		if err != nil {
			return fmt.Errorf("%s: %w", x.name, err)
		}
		x.state = s.expected[len(s.stages)-1]
		v.tryEdited(x, false)
	}
	for _, r := range []*run{x.fresh, x.edited} {
		if r != nil && errors.Is(r.err, errHangs) {
			return fmt.Errorf("%s: %w", x.name, r.err)
		} else if r != nil && r.err != nil {
			r.report(x.name, "", "If that is right, use WithIgnore or WithValues; if the controller needs longer, WithTimeout.\n")
		}
	}
	return nil
}
