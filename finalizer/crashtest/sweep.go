package crashtest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"github.com/safereconcile/safereconcile/internal/nilness"
)

const maxWrites = 200

// A Controller runs the code under test until ctx ends, and returns once that has
// stopped. It is called for each run and again after each crash, never twice at once
// unless you add [WithParallel], and must build all its clients and caches anew from cfg.
//
// The scenario's objects are in namespace. The controller may watch only that, or all.
type Controller func(ctx context.Context, cfg *rest.Config, namespace string) error

// Sweep runs the scenario without faults and then with each fault, and fails the test if a run
// comes to a different state. It reports each distinct failure once. With Ginkgo, pass GinkgoTB().
//
// cfg needs an administrator's rights. No other copy of the controller may be running
// against that server. The scenario may take at most 200 writes.
//
// # What is tried
//
// Each write, and each call through [Calls], is in turn
//
//   - refused;
//   - applied, with its reply lost;
//   - preceded by a crash, and followed by one: nothing more gets through, the
//     controller's context ends, and it is started again;
//   - preceded by a crash that lasts until the scenario's next [Delete]. A step that fails
//     meanwhile, as when the controller's webhook is down, is postponed.
//
// In each stage, the watch of each kind that changes is held back while the others
// flow, and into later stages for as long as nothing is missing. Then its events arrive
// late, or the watch breaks and the controller sees only their sum.
//
// If a stage creates something after an earlier one has deleted, the controller is then restarted
// with caches that show the time of that deletion, as behind a lagging API server.
//
// To save time, a run may have a fault in each stage; a failure is shown with one fault alone if that is enough.
// Writes after a stage's last change, such as a heartbeat, get no faults. A write that depends on
// timing may not recur. The log names its fault, and the test fails if no fault of that kind arose.
//
// # What is compared
//
// Runs are compared by the objects in their namespace, of the kinds that the
// scenario or the controller writes; by the objects that those create anywhere
// else; and by [WithOutside]. All these objects are removed after each run. A fault must also
// not cause more creates, apart from the retry of one whose reply was lost.
//
// Left out are times, the order of lists, values that only trade places between objects, and
// identifiers, which are new in every run. The number of such values still counts. Any other
// difference between runs without faults is a race, and fails the test.
//
// A run in which the scenario went on without the controller may have skipped work, so it
// must only end with nothing extra. The scenario must not end with an object that waits for a finalizer.
func Sweep(t testing.TB, cfg *rest.Config, controller Controller, scenario []Stage, opts ...Option) {
	t.Helper()
	s := newSweep(t, controller, opts)
	s.stages = scenario
	err := s.connect(cfg)
	for again := err == nil; again; again = err == nil && s.expected == nil {
		err = s.sweep()
	}
	s.finish(err)
}

// sweep is a series of runs of one controller.
type sweep struct {
	settings
	*server
	t          testing.TB
	controller Controller
	stages     []Stage
	findings   map[string]*finding // By their causes.
	varying    bool                // The runs are those of Vary.
	loggedAt   time.Time

	// The runs without faults teach the rest.
	clean        []*run
	expected     []*expectation
	settle       time.Duration                        // How long nothing must change before a stage counts as finished.
	longestPause time.Duration                        // That the controller has made in its work.
	pristine     []fact                               // The outside state before the first run.
	present      map[schema.GroupVersionResource]bool // The kinds that turn up in the namespace.
}

func newSweep(t testing.TB, controller Controller, opts []Option) *sweep {
	s := &sweep{t: t, controller: controller, findings: map[string]*finding{}, present: map[schema.GroupVersionResource]bool{},
		settings: settings{scheme: scheme.Scheme, quiet: time.Second, timeout: 30 * time.Second,
			patience: 11 * time.Second, parallel: 1, maxEdits: 100, values: map[string][]any{}}}
	for _, opt := range opts {
		if opt.apply != nil {
			opt.apply(&s.settings)
		}
	}
	s.settle = s.quiet
	return s
}

// connect checks the arguments, and then the server.
func (s *sweep) connect(cfg *rest.Config) (err error) {
	switch invalid := slices.IndexFunc(s.stages, Stage.invalid); {
	case cfg == nil || s.controller == nil || len(s.stages) == 0:
		return errors.New("cfg, controller and scenario are all required")
	case invalid >= 0:
		return fmt.Errorf("stage %d is empty, or was given a nil object or function", invalid+1)
	case slices.ContainsFunc(s.outside, func(o outside) bool { return o.snapshot == nil || o.reset == nil }):
		return errors.New("WithOutside needs both a snapshot and a reset function")
	case s.scheme == nil || slices.ContainsFunc(s.checks, nilness.IsNil):
		return errors.New("WithScheme or WithCheck was given nil")
	case s.quiet <= 0 || s.timeout <= 0:
		return errors.New("WithQuiet and WithTimeout need a positive duration")
	case s.maxEdits < 1:
		return errors.New("WithMaxEdits needs a positive number")
	case !s.varying && len(s.setup)+len(s.values) > 0:
		return errors.New("WithSetup and WithValues are only for Vary")
	case s.parallel < 1 || s.parallel > 1 && len(s.outside) > 0:
		return errors.New("WithParallel needs a positive number, and cannot stand beside WithOutside, whose state the runs would share")
	}
	s.server, err = newServer(cfg, s.remote)
	return err
}

// sweep tries every fault. It returns early, with nothing expected, if it has to start again.
func (s *sweep) sweep() error {
	s.t.Helper()
	clear(s.findings)
	if err := s.learn(); err != nil {
		return err
	}
	clean := s.clean[1]
	faults := slices.DeleteFunc(s.plan(s.clean[0], clean), func(f fault) bool {
		return s.replay != "" && s.replay != f.String() || s.skipped.match(f.String())
	})
	if len(faults) == 0 {
		return fmt.Errorf("WithSkip leaves no fault, or WithReplay names %q, which is not a fault of these writes:\n%s", s.replay, clean.numberedStory())
	}
	s.t.Logf("crashtest: %d writes, %d faults; left out of the comparison: times, UIDs and [%s]", clean.planned, len(faults), s.leftOut())

	arose := map[fault]bool{} // A fault that was due and did not arise is false.
	for queue := pack(faults); len(queue) > 0; {
		s.progress(len(queue), queue[0])
		now := queue[:min(s.parallel, len(queue))]
		queue = queue[len(now):]
		for _, r := range together(now, s.try) {
			again, err := s.judge(r, arose)
			if err != nil || s.expected == nil {
				return err
			}
			queue = append(queue, pack(again)...)
		}
	}

	missed := slices.DeleteFunc(slices.Clone(faults), func(f fault) bool { return arose[f] })
	for _, f := range missed {
		if !slices.ContainsFunc(faults, func(o fault) bool { return o.kind == f.kind && arose[o] }) && len(s.findings) == 0 {
			return fmt.Errorf("no fault like %q arose, so that kind was not tested; the controller does not repeat what it did without faults", f)
		}
	}
	s.t.Logf("crashtest: %d of %d faults arose; those that did not: %q", len(faults)-len(missed), len(faults), missed)
	return nil
}

// judge reports a run's failure, and returns those of its faults that need another run.
func (s *sweep) judge(r *run, arose map[fault]bool) (again []fault, err error) {
	s.t.Helper()
	struck := r.struck()
	var blamed *trial
	if r.err != nil && r.trials == nil {
		return nil, r.err // It has not even begun.
	} else if r.err != nil {
		blamed = append(r.trials[:1:1], struck...)[len(struck)] // The stages before the last fault ended well.
	}
	for _, f := range r.trials {
		// A write that depends on timing gets a second chance.
		if _, second := arose[f.fault]; f != blamed && (r.err != nil || !f.struck.Load() && !second) {
			again = append(again, f.fault)
		}
		arose[f.fault] = arose[f.fault] || f.struck.Load()
	}
	if r.err == nil {
		return again, nil
	}

	cause := r.cause(r.err)
	isNew := s.findings[cause] == nil && !errors.Is(r.err, errHangs)
	if isNew && r.differs() != nil {
		if err := s.confirm(int(r.stage.Load())); err != nil || s.expected == nil {
			return nil, err
		} else if r.differs() == nil {
			return append(again, blamed.fault), nil
		}
	}
	r.reportFault(blamed)
	if errors.Is(r.err, errHangs) {
		return nil, errStillRunning
	}
	// The story is clearer without the earlier faults, if the failure does not need them.
	if isNew && len(struck) > 1 {
		if alone := s.try([]fault{blamed.fault}); alone.err != nil && alone.cause(alone.err) == cause {
			delete(s.findings, cause)
			alone.reportFault(blamed)
		}
	}
	return again, nil
}

func (r *run) reportFault(f *trial) {
	advice := "If that is harmless, use WithIgnore; if the controller fixes it later, WithTimeout.\n"
	switch struck := len(r.struck()); {
	case struck == 0:
		advice = "This came before the fault, so the controller does not always behave alike without one.\n"
	case struck > 1:
		advice += "This depends on the earlier faults or on timing, so it may not recur alone.\n"
	case strings.Contains(r.cause(r.err), outsideRoot):
		advice += "If something has leaked, see \"Creating things exactly once\" in safereconcile's docs/exactly-once.md.\n"
	}
	r.report(f.String(), fmt.Sprintf("in stage %d, ", r.stage.Load()+1), advice)
}
