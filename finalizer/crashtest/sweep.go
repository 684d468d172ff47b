package crashtest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"github.com/safereconcile/safereconcile/internal/nilness"
)

const maxWrites = 200

// A Controller runs the code under test until ctx ends, and returns once that code has
// stopped. It is called for each run, and again after each crash. Two calls never overlap,
// unless you add [WithParallel]. It must build all its clients and caches anew from cfg.
//
// The scenario's objects are in namespace. The controller may watch only that namespace, or all.
type Controller func(ctx context.Context, cfg *rest.Config, namespace string) error

// Sweep runs the scenario without faults, and then again with each fault. It fails the test if a run
// ends a stage in a different state. It reports each distinct failure once. With Ginkgo, pass GinkgoTB().
//
// cfg needs an administrator's rights. No other copy of the controller may be running
// against that server. The controller may make at most 200 writes in each stage.
//
// # What is tried
//
// Each write, and each call through [Calls], is in turn
//
//   - refused;
//   - applied, with its reply lost;
//   - preceded by a crash, and followed by one. In a crash no more requests get through, the
//     controller's context ends, and the controller is started again;
//   - preceded by a crash that lasts until the scenario's next [Delete]. A step of the scenario that
//     fails meanwhile, for example because the controller's webhook is down, is postponed.
//
// The controller is also restarted after each stage.
//
// In each stage, the watch events of one kind at a time are held back. They stay held back in later
// stages for as long as the state is right without them. Then they arrive late, or the watch
// breaks and the controller sees only the final state.
//
// If one stage deletes something and a later stage creates something, the controller is then restarted
// with caches that show the time of that deletion. A lagging API server has this effect.
//
// To save time, a run may have a fault in each stage. A failure is shown with a single fault if that is enough to cause it.
// Writes after a stage's last change, such as a heartbeat, get no faults. A write that depends on timing may not be
// made again, so that its fault does not arise. The log names such faults. The test fails if no fault of some kind arose.
//
// # What is compared
//
// The state of a run consists of
//
//   - the objects in its namespace, of the kinds that the scenario or the controller writes;
//   - the objects that the scenario or the controller creates anywhere else;
//   - the snapshots of [WithOutside].
//
// All these objects are removed after each run. A fault must also not cause more
// creates than a run without faults has, apart from the retry of a create whose reply was lost.
//
// The comparison leaves out times, the order of lists, values that only trade places between objects, and
// identifiers. An identifier is a value that is new in every run, such as a generated name. The number of
// such values still counts. Any other difference between runs without faults is a race, and fails the test.
//
// If the scenario continued while the controller was down or behind, the controller may rightly have skipped work.
// Such a run must only end with nothing extra. No scenario may end with an object that waits for a finalizer.
func Sweep(t testing.TB, cfg *rest.Config, controller Controller, scenario []Stage, opts ...Option) {
	t.Helper()
	s := newSweep(t, controller, opts)
	s.stages = scenario
	err := s.connect(cfg)
	if err == nil {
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
	findings   map[string]*finding // The keys are their causes.
	varying    bool                // The runs are those of Vary.
	loggedAt   time.Time

	// These come from the baseline runs.
	expected     []*expectation // There is one for each stage.
	settle       time.Duration  // How long nothing must change before a stage counts as finished.
	longestPause time.Duration  // The longest pause that the controller has made in its work.
	pristine     []fact         // The outside state before the first run.
}

func newSweep(t testing.TB, controller Controller, opts []Option) *sweep {
	s := &sweep{t: t, controller: controller, findings: map[string]*finding{},
		settings: settings{scheme: scheme.Scheme, quiet: time.Second, timeout: 30 * time.Second, patience: 11 * time.Second,
			restartPatience: 3 * time.Second, parallel: 1, maxEdits: 100, values: map[string][]any{}}}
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
		return errors.New("WithParallel needs a positive number, and cannot be used with WithOutside, whose state the runs would share")
	}
	s.server, err = newServer(cfg, s.remote)
	return err
}

// sweep records the baseline, and tries every fault.
func (s *sweep) sweep() error {
	if err := s.recordBaseline(); err != nil {
		return err
	}
	faults := slices.DeleteFunc(s.plan(), func(f fault) bool { return s.excludes(f.String()) })
	if len(faults) == 0 {
		return fmt.Errorf("WithSkip leaves no fault, or WithReplay names %q, which is not a fault of these writes:\n%s", s.replay, s.baselineStory())
	}
	s.t.Logf("crashtest: %d faults; left out of the comparison: times, UIDs and [%s]", len(faults), s.leftOut())
	s.logLeftovers()

	arose := map[fault]bool{} // A fault that has been tried and did not arise maps to false.
	for queue := pack(faults); len(queue) > 0; {
		s.progress(len(queue), queue[0])
		now := queue[:min(s.parallel, len(queue))]
		queue = queue[len(now):]
		for _, r := range together(now, s.try) {
			again, err := s.judge(r, arose)
			if errors.Is(err, errStartAgain) {
				clear(s.findings)
				return s.sweep()
			} else if err != nil || errors.Is(r.err, errHangs) {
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
	// The last fault is blamed for a failure, since the stages before it have passed.
	blamed, injected := r.trials[0], 0
	for _, f := range r.trials {
		if f.injected.Load() {
			blamed = f
			injected++
		}
	}
	for _, f := range r.trials {
		_, triedBefore := arose[f.fault]
		arose[f.fault] = arose[f.fault] || f.injected.Load()
		// A failure cuts the trial of the other faults short. A write that depends on timing gets a second chance.
		if r.err != nil && f != blamed || r.err == nil && !arose[f.fault] && !triedBefore {
			again = append(again, f.fault)
		}
	}
	if r.err == nil {
		return again, nil
	}

	cause := r.cause(r.err)
	isNew := s.findings[cause] == nil && !errors.Is(r.err, errHangs)
	if isNew && r.differs() != nil {
		if err := s.confirm(r.stage); err != nil || r.differs() == nil {
			return append(again, blamed.fault), err
		}
	}
	// The story is clearer without the earlier faults, if the failure does not need them.
	if isNew && injected > 1 {
		s.findings[cause] = &finding{} // A known failure needs no long wait.
		alone := s.try([]fault{blamed.fault})
		delete(s.findings, cause)
		if errors.Is(alone.err, errHangs) {
			return nil, alone.err
		} else if alone.err != nil && alone.cause(alone.err) == cause {
			r, injected = alone, 1
		}
	}
	advice := "If that is harmless, use WithIgnore; if the controller fixes it later, WithTimeout.\n"
	switch {
	case injected == 0:
		advice = "This came before the fault, so the controller's runs without faults do not always behave alike.\n"
	case injected > 1:
		advice += "This depends on the earlier faults or on timing, so it may not recur alone.\n"
	case r.terminating != "" && r.inLastStage():
		advice = "The cleanup of " + r.terminating + " never finishes. Does it fail when its work is already done?\n" + advice
	case strings.Contains(cause, outsideRoot):
		advice += "If something has leaked, see \"Creating things exactly once\" in safereconcile's docs/exactly-once.md.\n"
	}
	r.report(blamed.String(), fmt.Sprintf("in stage %d, ", r.stage+1), advice)
	return again, nil
}
