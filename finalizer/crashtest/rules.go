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
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/jsonmergepatch"
)

var (
	// retains matches an edit that asks for something to outlive the object.
	retains = regexp.MustCompile(`(?i)set to (retain|orphan|keep|abandon)|(retain|orphan|keep|preserve)\w*: set to true`)
	// explained matches the paths that may depend on an object's past. They are history, or cannot be changed.
	explained = regexp.MustCompile(`^(persistentvolume|jobs/|controllerrevisions/|pods/.*\.spec\.)` +
		`|(?i:generation)$|kubernetes\.io/(restartedAt|revision)$` +
		`|^(deployments|daemonsets|statefulsets)/.*\.spec\.(selector|volumeClaimTemplates|serviceName|podManagementPolicy)` +
		`|^services/.*\.(clusterIPs?|nodePort|healthCheckNodePort)$`)
	// lacks matches a value in a status that says that another object does not exist.
	lacks = regexp.MustCompile(`(?i)=.*(missing|not ?found|does not exist)`)
	// problemInStatus matches a value in a status that shows a problem.
	problemInStatus = regexp.MustCompile(`(?i:fail|error|invalid|missing|not ?found|blocked|degraded)|\.(Ready|Available|Synced|Reconciled|Applied|Valid\w*)\.status=False`)
)

const storesNothing = " nothing. Write only if something differs. A field that the server defaults differs each time if the controller clears it."

// begin starts the controller, and plays the stages of WithSetup.
func (v *variation) begin(r *run) {
	r.start()
	r.compareUpTo(len(v.setup))
}

func (v *variation) sampleState() *expectation { return v.expected[len(v.setup)+1] }

// inSpec reports whether a path lies in the sample's own spec, which a controller may save in another spelling.
func (v *variation) inSpec(path string) bool {
	return strings.HasPrefix(path, v.sample.label()+".spec.")
}

func (v *variation) excuses(path string) bool { return v.inSpec(path) || explained.MatchString(path) }

// awaitFinished waits for the controller to finish its work when there is no known state to wait for.
func (r *run) awaitFinished() {
	if r.quick {
		r.awaitIdle(r.reaction()/2 + 2*r.longestPause)
	} else {
		r.awaitIdle(2 * r.settle)
	}
}

// tryFresh creates the variant, keeps the state that it leads to, and deletes it.
func (v *variation) tryFresh(x *variant, quick bool) {
	x.fresh = v.play(func(r *run) {
		r.quick = quick
		v.begin(r)
		r.perform(Create(x.object))
		if r.awaitFinished(); r.err != nil {
			return
		}
		state := *v.sampleState() // The copy knows which values are identifiers.
		state.facts = state.read(r.state)
		x.showsProblem = v.showsProblem(r)
		lacksStatus := v.status(v.sampleState().facts) != nil && v.status(state.facts) == nil
		if x.showsProblem || !lacksStatus && r.rejected.all() == nil {
			x.state = &state
		}
		v.staysAtRest(r, x)
		if lacksStatus && !x.showsProblem {
			r.fail(errors.New("the object shows no problem, but never gets a status, so its reconcile seems to fail for ever; see the controller's log"))
		}
		mayStay := func(path string) bool {
			// Kubernetes itself keeps claims when their user is deleted.
			return strings.HasPrefix(path, "persistentvolume") || retains.MatchString(x.name) && !marksDeletion(path)
		}
		r.step(Delete(x.object), comparison{v.expected[len(v.setup)], true, mayStay, "the deletion must leave nothing, but does (+left"})
		r.stage = len(v.stages) - 1
		r.awaitState(r.check)
	})
}

// tryEdited creates the sample, makes the variant's edit, and takes it back.
func (v *variation) tryEdited(x *variant, quick bool) {
	if x.state == nil {
		return // The fresh object has led to no state that could be compared.
	}
	x.edited = v.play(func(r *run) {
		r.quick = quick
		sample := v.sample.Unstructured
		v.begin(r)
		r.step(Create(sample), comparison{want: v.sampleState(), heading: "the sample does not always lead to the same state (-before +now"})
		if r.err != nil {
			return
		}
		r.step(change(sample, x.object), comparison{want: x.state, excused: v.excuses,
			heading: "an edited object must equal a fresh one, but differs (-fresh +edited"})
		if errors.As(r.err, new(*mismatch)) && (x.showsProblem || v.showsProblem(r)) {
			r.err = nil
		}
		if r.rejected.all() != nil {
			v.staysAtRest(r, x)
		}
		r.step(change(x.object, sample), comparison{want: v.sampleState(), excused: v.excuses,
			heading: "undoing an edit must leave nothing, but the state differs (-sample +undone"})
		if rejects(r.err) {
			r.err = nil // The field is immutable, or can change only one way.
		}
	})
}

// change returns a stage that turns the stored object from one form into another.
func change(from, to *unstructured.Unstructured) Stage {
	return Stage{verb: "edits", objects: []runtime.Object{from}, onEach: func(r *run, at object) (*unstructured.Unstructured, error) {
		before, _ := from.MarshalJSON()
		after, _ := to.MarshalJSON()
		patch, _ := jsonmergepatch.CreateThreeWayJSONMergePatch(before, after, before) // Both are JSON objects.
		r.reacting.Store(true)
		return r.resource(at.ref).Patch(r.ctx, at.name, types.MergePatchType, bytes.ReplaceAll(patch, []byte(Namespace), []byte(r.namespace)), metav1.PatchOptions{})
	}}
}

// step performs a stage, and waits until c finds no difference.
func (r *run) step(stage Stage, c comparison) {
	r.perform(stage)
	r.awaitState(func() error { return c.check(r.state) })
}

// staysAtRest restarts the controller and checks its writes. A restart makes it reconcile every object, whatever its predicates.
func (v *variation) staysAtRest(r *run, x *variant) {
	r.crash("The controller is stopped, with nothing left to do.")
	r.writes.take()
	r.rejected.take()
	x.repeated = v.repeated.Clone()
	var lastWrite time.Time
	for range 2 {
		r.awaitFinished()
		if rejected := r.rejected.take(); rejected != nil && !v.showsProblem(r) {
			r.fail(fmt.Errorf("the object shows no problem, but the server keeps rejecting %s", rejected[0]))
		}
		writes := r.writes.take()
		// A routine write is allowed in the first round, in the retries of a reconcile that shows its failure, and
		// in a slow periodic requeue. The clock decides what is slow, since the rounds last longer on a busy machine.
		soonAgain := writes != nil && writes[0].at.Sub(lastWrite) < 4*r.quiet && !v.showsProblem(r)
		var errs []error
		for _, w := range writes {
			lastWrite = w.at
			counts := func(change string) bool { return !r.ignored.match(w.label() + "." + change[1:]) }
			needless := slices.ContainsFunc(w.changes, counts) || w.changes == nil && (soonAgain || !w.routine)
			if needless && w.verb != calls && w.verb != reads && !r.ignored.match(w.label()) && !x.repeated.Has(w.String()) {
				x.repeated.Insert(w.String())
				errs = append(errs, fmt.Errorf("the controller must come to rest, but repeats %s\nThat stores:%s", w, cmp.Or(summary(w.changes), storesNothing)))
			}
		}
		r.fail(errors.Join(errs...))
		if r.err != nil || r.quick && len(writes) < 5 {
			break // The sample's run has had both rounds.
		}
	}
}

// status returns the values in the status of the sample's object, each with its path.
func (v *variation) status(facts []fact) (values []string) {
	for _, f := range facts {
		if path, found := strings.CutPrefix(f.path, v.sample.label()+".status"); found {
			values = append(values, path+"="+f.value)
		}
	}
	return values
}

// showsProblem reports whether the object shows a problem that the sample does not.
func (v *variation) showsProblem(r *run) bool {
	sample := v.sampleState()
	isNewProblem := func(value string) bool {
		return problemInStatus.MatchString(value) && !slices.Contains(v.status(sample.facts), value)
	}
	return slices.ContainsFunc(v.status(sample.read(r.state)), isNewProblem) || r.warned.Load() && !sample.runs[0].warned
}

// sampleWaits reports whether the controller has only said that the sample lacks something. Ready=False
// alone is no sign of that, since no child becomes ready on envtest.
func (v *variation) sampleWaits() bool {
	before, after := v.expected[len(v.setup)], v.sampleState()
	madeSomething := slices.ContainsFunc(differences(before.facts, after.facts, true), func(path string) bool {
		return !strings.HasPrefix(path, v.sample.label()+".")
	})
	return !madeSomething && (after.runs[0].warned && !before.runs[0].warned || slices.ContainsFunc(v.status(after.facts), lacks.MatchString))
}

// hasEffect reports whether the variant has led to another state than the sample does.
func (v *variation) hasEffect(x *variant) bool {
	return x.state == nil || x.showsProblem || comparison{want: x.state, excused: v.inSpec}.check(v.sampleState().runs[0].state) != nil
}
