package crashtest

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/jsonmergepatch"
)

var (
	// retains matches an edit that asks for something to outlive the object.
	retains = regexp.MustCompile(`(?i)set to (retain|orphan|keep|abandon)|(retain|orphan|keep|preserve)\w*: set to true`)
	// explained matches the paths that may depend on an object's past: history, and what cannot be changed.
	explained = regexp.MustCompile(`^(persistentvolume|jobs/|controllerrevisions/|pods/.*\.spec\.)` +
		`|(?i:generation)$|kubernetes\.io/(restartedAt|revision)$` +
		`|^(deployments|daemonsets|statefulsets)/.*\.spec\.(selector|volumeClaimTemplates|serviceName|podManagementPolicy)` +
		`|^services/.*\.(clusterIPs?|nodePort|healthCheckNodePort)$`)
	// complaint matches a value in a status that shows a problem.
	complaint = regexp.MustCompile(`(?i:fail|error|invalid|missing|not ?found|blocked|degraded)|\.(Ready|Available|Synced|Reconciled|Applied|Valid\w*)\.status=False`)
)

// begin starts the controller, and plays the stages of WithSetup.
func (v *variation) begin(r *run) error {
	r.start()
	return r.compareUpTo(len(v.setup))
}

func (v *variation) sampleState() *expectation { return v.expected[len(v.setup)+1] }

// inSpec reports whether a path lies in the sample's own spec, which a controller may save in another spelling.
func (v *variation) inSpec(path string) bool {
	return strings.HasPrefix(path, v.sample.label(Namespace)+".spec.")
}

func (v *variation) excuses(path string) bool { return v.inSpec(path) || explained.MatchString(path) }

// wait is how long the controller must be idle to count as finished, where no state is known to wait for.
func (r *run) wait() time.Duration {
	if r.tentative {
		return r.reaction()/2 + 2*r.longestPause
	}
	return 2 * r.settle
}

// tryFresh creates the variant, notes what it leads to, and deletes it.
func (v *variation) tryFresh(x *variant, tentative bool) {
	x.fresh = v.play(func(r *run) error {
		r.tentative = tentative
		if err := v.begin(r); err != nil {
			return err
		}
		if err := r.perform(Create(x.object)); err != nil {
			return err
		}
		if err := r.rest(r.wait()); err != nil {
			return err
		}
		state := *v.sampleState() // For its knowledge of identifiers.
		state.facts = state.read(r.view.state)
		x.complains = v.complains(r)
		unfinished := v.status(v.sampleState().facts) != nil && v.status(state.facts) == nil
		if x.complains || !unfinished && r.rejected.all() == nil {
			x.state = &state
		}
		if err := v.staysAtRest(r); err != nil {
			return err
		} else if unfinished && !x.complains {
			return errors.New("the object shows no problem, but never gets a status, so its reconcile seems to fail for ever; see the controller's log")
		}
		empty := mismatch{want: v.expected[len(v.setup)], onlyExtra: true, heading: "the deletion must leave nothing, but does (+left"}
		empty.excused = func(path string) bool {
			// Kubernetes itself keeps claims when their user is deleted.
			return strings.HasPrefix(path, "persistentvolume") || retains.MatchString(x.name) && !strings.HasSuffix(path, ".metadata.deletionTimestamp")
		}
		if err := r.step(Delete(x.object), empty); err != nil {
			return err
		}
		return r.reach(func() error { return r.check(len(v.stages) - 1) })
	})
}

// tryEdited creates the sample, makes the variant's edit, and takes it back.
func (v *variation) tryEdited(x *variant, tentative bool) {
	if x.state == nil {
		return // The fresh object has come to nothing that this could be compared with.
	}
	x.edited = v.play(func(r *run) error {
		r.tentative = tentative
		sample := v.sample.Unstructured
		if err := v.begin(r); err != nil {
			return err
		}
		if err := r.step(Create(sample), mismatch{want: v.sampleState(), heading: "the sample does not always lead to the same state (-before +now"}); err != nil {
			return err
		}
		err := r.step(patch(sample, x.object), mismatch{want: x.state, excused: v.excuses,
			heading: "an edited object must equal a fresh one, but differs (-fresh +edited"})
		if _, differs := err.(*mismatch); differs && (x.complains || v.complains(r)) { //nolint:errorlint // step does not wrap.
			err = nil
		}
		if err == nil && r.rejected.all() != nil {
			err = v.staysAtRest(r)
		}
		if err == nil {
			err = r.step(patch(x.object, sample), mismatch{want: v.sampleState(), excused: v.excuses,
				heading: "undoing an edit must leave nothing, but the state differs (-sample +undone"})
		}
		if rejects(err) {
			return nil // The field is immutable, or can change only one way.
		}
		return err
	})
}

// patch returns a stage that turns the stored object from one form into another.
func patch(from, to *unstructured.Unstructured) Stage {
	stage := Create(from)
	stage.verb, stage.onEach = "edits", func(r *run, at object) (*unstructured.Unstructured, error) {
		before, _ := from.MarshalJSON()
		after, _ := to.MarshalJSON()
		data, _ := jsonmergepatch.CreateThreeWayJSONMergePatch(before, after, before) // Both are JSON objects.
		r.reacting.Store(true)
		return r.resource(at.ref).Patch(r.ctx, at.name, types.MergePatchType, bytes.ReplaceAll(data, []byte(Namespace), []byte(r.namespace)), metav1.PatchOptions{})
	}
	return stage
}

// step performs a stage, and waits until m finds no difference.
func (r *run) step(stage Stage, m mismatch) error {
	if err := r.perform(stage); err != nil {
		return err
	}
	return r.reach(func() error {
		m.got = r.view.state
		return m.orNil()
	})
}

// staysAtRest restarts the controller, which makes it reconcile everything whatever its predicates.
func (v *variation) staysAtRest(r *run) error {
	r.tell("The controller is stopped, with nothing left to do.")
	r.process.crash()
	r.writes.take()
	r.rejected.take()
	// A routine write is allowed in the first round, and then must not come again.
	for _, first := range []bool{true, false} {
		if err := r.rest(r.wait()); err != nil {
			return err
		}
		if rejected := r.rejected.take(); rejected != nil && !v.complains(r) {
			return fmt.Errorf("the object shows no problem, but the server keeps rejecting %s", rejected[0])
		}
		writes := r.writes.take()
		for _, w := range writes {
			label := w.label(r.namespace)
			counts := func(change string) bool { return !r.ignored.match(label + "." + change[1:]) }
			if w.verb != calls && w.verb != reads && !r.ignored.match(label) &&
				(slices.ContainsFunc(w.changes, counts) || w.changes == nil && (!first || !w.routine)) {
				return fmt.Errorf("the controller must come to rest, but repeats %s\nThat stores:%s", w.text(r.namespace), cmp.Or(summary(w.changes), " nothing"))
			}
		}
		if r.tentative && len(writes) < 5 {
			break // The sample has had the longer look.
		}
	}
	return nil
}

// status returns the values in the status of the sample's object, each with its path.
func (v *variation) status(facts []fact) (values []string) {
	for _, f := range facts {
		if path, found := strings.CutPrefix(f.path, v.sample.label(Namespace)+".status"); found {
			values = append(values, path+"="+f.value)
		}
	}
	return values
}

// complains reports whether the object shows a problem that the sample does not.
func (v *variation) complains(r *run) bool {
	sample := v.sampleState()
	isNewComplaint := func(value string) bool {
		return complaint.MatchString(value) && !slices.Contains(v.status(sample.facts), value)
	}
	return slices.ContainsFunc(v.status(sample.read(r.view.state)), isNewComplaint) || r.warned.Load() && !v.clean[0].warned.Load()
}

// hasEffect reports whether the variant has led to anything else than the sample does.
func (v *variation) hasEffect(x *variant) bool {
	return x.state == nil || x.complains || (&mismatch{want: x.state, got: v.sampleState().runs[0].state, excused: v.inSpec}).orNil() != nil
}
